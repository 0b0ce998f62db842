"""The `predict` command."""

from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import outrange
from outrange.cli import printing
from outrange.cli.arguments import Device, Json
from outrange.cli.streams import results_alone
from outrange.core import formatting
from outrange.core.escaping import printable

if TYPE_CHECKING:
    from outrange import Answer


def predict(
    run_dir: Annotated[Path, typer.Argument(help="A folder in a study's runs/.")],
    text: Annotated[str, typer.Argument(metavar="INPUT", help="As in 123+12=")],
    device: Device = "auto",
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run code of the run's that you did not train.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print a trained model's answer beside the right one."""
    with results_alone():
        answer = outrange.predict(run_dir, text, device=device, trust_code=trust_code)
    return printing.print_json(answer) if as_json else _print_answer(answer)


def _print_answer(answer: "Answer") -> None:
    from outrange.verdicts.family_skill import ERROR

    lines = {
        "input": f"{answer.input}  (split: {answer.split or 'none'})",
        "steps": answer.scratchpad,
        "target": answer.target or "unknown: none of the files at hand has this input",
        "answer": answer.answer,
    }
    for name, text in lines.items():
        if text is not None:  # a dataset's symbols, or a stranger's run's, may be any text
            print(f"{name:8}{printable(text)}")
    if answer.correct is None:
        return
    if ERROR in answer.scores:  # an estimate is near or far, and never right digit by digit
        error = formatting.score(answer.scores[ERROR], ERROR)
        print(f"error   {error}  (squared, in deviations of the input)")
        return
    marks = "".join(" " if a == b else "^" for a, b in zip_longest(answer.answer, answer.target))
    print("        right" if answer.correct else f"wrong   {marks.rstrip()}")
