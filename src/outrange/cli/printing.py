"""Results as they appear in a terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from outrange.core.formatting import count, duration, metric_name, percent, score, seed_count

if TYPE_CHECKING:
    from outrange import Answer, CatalogEntry, Enumeration, Listed, Plan, Report, ScoredFile

_TONES = {"generalizes": "green", "partial": "yellow", "unstable": "yellow", "memorized": "red"}


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for number, name in enumerate(header):
        table.add_column(Text(name), justify="left" if number < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell, _TONES.get(cell.split("\n")[0], "")) for cell in row))
    # In a file or a pipe there is no width to wrap to.
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_report(report: "Report", as_json: bool) -> None:
    from outrange.report.summary import by_task, splits_of

    for failure in report.failures:
        print(f"failed: {failure}", file=sys.stderr)
    if as_json:
        print(report.summary.model_dump_json(indent=1))
        return
    for task, groups in by_task(report.summary.groups).items():
        splits, metric = splits_of(groups), groups[0].headline
        print(f"\n{task}: {metric_name(metric)} in %, with the best trivial baseline in brackets")
        rows = []
        for group in groups:
            verdict = f"{group.verdict}\n{seed_count(group.verdict_count, len(group.seeds))}"
            if group.far_verdict:
                verdict += f"\nfar: {group.far_verdict}"
            scores = [
                f"{percent(group.splits[split][metric])}\n[{percent(group.baselines[split][metric])}]"
                if split in group.splits
                else percent(None)
                for split in splits
            ]
            size = f"{count(group.parameters)}\n{count(group.examples_seen)}"
            rows.append([group.model, verdict, *scores, size, duration(group.train_seconds)])
        _print_table(["model", "verdict", *splits, "parameters\nexamples", "time"], rows, left=2)
    print()
    # Variants of one model often share their note, which is then given once.
    for note, model in {g.built_in: g.model for g in reversed(report.summary.groups)}.items():
        if note:
            print(f"Built into {model}: {note}")
    for warning in report.summary.warnings:
        print(f"Note: {warning}")
    print(f"Report: {report.page}")


def print_plan(plan: "Plan") -> None:
    print(f"{plan.name}: seeds {list(plan.seeds)}, on {plan.device}. Every run passed its checks.")
    rows = [
        [
            *(group.task, group.model, ", ".join(group.splits)),
            *map(count, (group.runs, group.to_train, group.parameters, group.examples)),
            duration(group.seconds),
        ]
        for group in plan.groups
    ]
    header = ["task", "model", "tests", "runs", "to train", "parameters", "examples", "time"]
    _print_table(header, rows, left=3)
    if plan.checkpoints:
        print(f"Checkpoints needed, not checked here: {', '.join(plan.checkpoints)}")
    total = duration(sum(group.seconds for group in plan.groups))
    print(f"Training will take about {total} on this machine; testing comes on top.")


def print_catalog(entries: Sequence["Listed"]) -> None:
    _print_table(["name", "description"], ([e.name, e.description] for e in entries), left=2)


def print_scores(scored: "ScoredFile") -> None:
    metrics = dict.fromkeys(metric for best in scored.baselines.values() for metric in best)
    rows = [["examples", *(count(int(split["n"])) for split in scored.splits.values())]]
    for metric in metrics:
        cells = [
            f"{score(scores.get(metric), metric)} "
            f"[{score(scored.baselines[split].get(metric), metric)}]"
            for split, scores in scored.splits.items()
        ]
        rows.append([metric, *cells])
    _print_table(["% [best baseline]", *scored.splits], rows)
    far = f"; on far: {scored.far_verdict}" if scored.far_verdict else ""
    print(f"\nVerdict, by {scored.headline}: {scored.verdict}{far}")
    for split, skill in scored.skill.items():
        if skill is None:
            print(f"{split} is left out of the verdict: a trivial baseline solves it.")
    if scored.verdict == "uninformative":
        print("A verdict needs rows of id and of an outside split that no baseline solves.")


def print_enumeration(found: "Enumeration", with_programs: bool, as_json: bool) -> None:
    if as_json:
        keys = ("by", "semantics", "probe_length", "long_probes", "seed", "counts")
        programs = {"programs": list(map(str, found.programs))} if with_programs else {}
        print(json.dumps({key: getattr(found, key) for key in keys} | programs))
    elif with_programs:
        print(*found.programs, sep="\n")
    else:
        rows = [[str(level), count(new)] for level, new in enumerate(found.counts, 1)]
        _print_table([found.by, "new programs"], [*rows, ["all", count(sum(found.counts))]])


def print_selection(entries: Sequence["CatalogEntry"]) -> None:
    rows = [
        [
            *(e.program, str(e.depth), str(e.size), f"{e.entropy:.2f}"),
            *("yes" if holds else "no" for holds in (e.needs_unseen, e.distinct, e.length_only)),
        ]
        for e in entries
    ]
    header = ["program", "depth", "size", "entropy", "needs unseen", "distinct", "length only"]
    _print_table(header, rows)


def print_answer(answer: "Answer") -> None:
    print(f"input   {answer.input}  (split: {answer.split or 'none'})")
    print(f"target  {answer.target}\nanswer  {answer.answer}")
    marks = "".join(" " if a == b else "^" for a, b in zip_longest(answer.answer, answer.target))
    print("        right" if answer.correct else f"wrong   {marks.rstrip()}")
