"""The commands for a task's examples and answers: `sample`, `score`, `predict` and others."""

import json
import sys
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import outrange
from outrange.cli.arguments import Device, Json, TaskName, TaskOptions
from outrange.cli.terminal import print_json, results_alone
from outrange.core import formatting
from outrange.core.escaping import printable
from outrange.core.formatting import count, percent
from outrange.readers.toml import parse_assignments
from outrange.report.printing import print_table

TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run code of the run's that you did not train.")
]


def sample(
    task: TaskName,
    split: Annotated[str, typer.Option(help="train, val, id, or an outside split.")] = "train",
    n: Annotated[int, typer.Option("-n", help="How many examples.")] = 10,
    seed: Annotated[int, typer.Option(help="A run with this seed gets the same examples.")] = 0,
    assignments: TaskOptions = None,
) -> None:
    """Print examples of a split as JSON Lines."""
    with results_alone() as output:
        rule = outrange.make_task(task, parse_assignments(assignments or []))
        for example in rule.example_source.stream(split, n, seed):
            print(json.dumps(example.as_row()), file=output)


if TYPE_CHECKING:
    from outrange import ScoredFile


def score(
    task: TaskName,
    file: Annotated[Path, typer.Argument(help="A table with input, target and pred.")],
    assignments: TaskOptions = None,
    force: Annotated[
        bool, typer.Option("--force", help="Count answers that cannot be read as wrong.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score predictions made elsewhere, and give a verdict."""
    with results_alone():
        scored = outrange.score(task, file, parse_assignments(assignments or []), force=force)
    for warning in scored.warnings:
        print(f"outrange: warning: {warning}", file=sys.stderr)
    return print_json(scored) if as_json else _print_scores(scored)


def _print_scores(scored: "ScoredFile") -> None:
    from outrange.verdicts.wording import reach_phrase

    metrics = dict.fromkeys(metric for best in scored.baselines.values() for metric in best)
    rows = [["examples", *(count(int(split["n"])) for split in scored.splits.values())]]
    for metric in metrics:
        cells = [
            f"{formatting.score(scores.get(metric), metric)} "
            f"[{formatting.score(scored.baselines[split].get(metric), metric)}]"
            for split, scores in scored.splits.items()
        ]
        rows.append([metric, *cells])
    print_table(["% [best baseline]", *scored.splits], rows)
    if causes := dict.fromkeys(cause for shares in scored.causes.values() for cause in shares):
        print()
        rows = [[c, *(percent(shares.get(c)) for shares in scored.causes.values())] for c in causes]
        print_table(["wrong, % of all answers", *scored.causes], rows)
    far = f"; on far: {scored.far_verdict}" if scored.far_verdict else ""
    holds = reach_phrase(scored.holds_to, scored.fails_at, "length ")
    reach = holds and f"; {holds}"
    print(f"\nVerdict, by {scored.headline}: {scored.verdict}{reach}{far}")
    for note in scored.notes:
        print(note)


if TYPE_CHECKING:
    from outrange import Answer


def predict(
    run_dir: Annotated[Path, typer.Argument(help="A folder in a study's runs/.")],
    text: Annotated[str, typer.Argument(metavar="INPUT", help="As in 123+12=")],
    device: Device = "auto",
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Print a trained model's answer beside the right one."""
    with results_alone():
        answer = outrange.predict(run_dir, text, device=device, trust_code=trust_code)
    return print_json(answer) if as_json else _print_answer(answer)


def _print_answer(answer: "Answer") -> None:
    from outrange.verdicts.splits import ERROR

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


def challenge(
    run_dir: Annotated[Path, typer.Argument(help="A folder in a study's runs/.")],
    seconds: Annotated[float, typer.Option(help="Search for at least so long.")] = 60.0,
    device: Device = "auto",
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Search a trained model for its smallest wrong input, for longer than its study did."""
    with results_alone():
        found = outrange.challenge(run_dir, seconds, device=device, trust_code=trust_code)
    return print(found.model_dump_json(indent=1)) if as_json else _print_challenge(found)


def _print_challenge(found: "outrange.Challenge") -> None:
    rows = [
        [name, count(family.n), f"{percent(family.score)} [{percent(family.baseline)}]"]
        for name, family in found.families.items()
    ]
    print_table(["family", "inputs", "% [best baseline]"], rows)
    if (wrong := found.counterexample) is None:
        print(f"\nIt gave no wrong answer in {count(found.tries)} tries.")
        return
    print(
        f"\nThe smallest wrong input in {count(found.tries)} tries, from {printable(wrong.split)}:"
    )
    for name in "input", "target", "answer":
        print(f"{name:8}{printable(getattr(wrong, name))}")


def export(
    task: TaskName,
    out: Annotated[Path, typer.Option(help="The folder for the files.", metavar="DIR")],
    format: Annotated[str, typer.Option(help="jsonl, parquet or lm-eval.")] = "jsonl",
    splits: Annotated[
        list[str] | None,
        typer.Option("--split", help="A split to export; repeat it. By default, all but far."),
    ] = None,
    n: Annotated[
        int | None,
        typer.Option("-n", help="Examples in each split. By default 1,000, and all of train."),
    ] = None,
    seed: Annotated[int, typer.Option(help="A run with this seed gets the same examples.")] = 0,
    assignments: TaskOptions = None,
    shots: Annotated[
        int | None, typer.Option(help="For lm-eval: worked examples in each prompt. By default 8.")
    ] = None,
    instruction: Annotated[
        str | None, typer.Option(help="For lm-eval: text before the worked examples.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="For lm-eval: its name there. By default outrange_TASK.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that hold something else.")
    ] = False,
) -> None:
    """Write a task's splits for other tools, and print the files' paths."""
    with results_alone():
        paths = outrange.export(
            task,
            out,
            format,
            options=parse_assignments(assignments or []),
            splits=splits or (),
            n=n,
            seed=seed,
            shots=shots,
            instruction=instruction,
            name=name,
            overwrite=overwrite,
        )
    print(*paths, sep="\n")
