"""Keeps the manual's results: stores a study's summary, and writes the pages that show them.

    python tools/results_page.py                  # write the pages again; `make docs` does this
    python tools/results_page.py record DIR --command "outrange run mode --out DIR" --commit COMMIT

A summary is docs/explanation/results/NAME.json. It holds tables, and says what made them:
`command`, `machine`, `versions`, `time`, `release` and `commit`. One that was `transcribed` from
the manual's text has the commit that first recorded its figures, not the one that measured them.
The results page shows each summary once, between the lines <!-- results: NAME --> and <!-- end -->.

The summary of a study with claims lies beside them in the package, since the ledger is computed
from it. It holds its scores as `groups` and `differences`, from which their tables are made. The
ledger's page shows it, so it needs no place on the results page.
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from statistics import fmean

from atlas_page import atlas_text
from ledger_page import ledger_text
from markdown_text import table

import outrange
from outrange.cli.claims import print_own_claims
from outrange.studies.atlas.stored import stored_atlas
from outrange.studies.ledger.results import Result, measure, verdict_in_words
from outrange.studies.ledger.statuses import CLAIMS, ClaimFile
from outrange.verdicts.summary import read_summary

PAGE = Path(__file__).parents[1] / "docs" / "explanation" / "results.md"
PLACE = re.compile(r"^<!-- results: (\S+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
OF_A_GROUP = {"Task", "Model", "Compared with", "Family", "Verdict"}


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def pages(page=PAGE, claims=CLAIMS):
    """Give the text of the results page, the ledger and the atlas's cells, by their paths."""
    origins = {path.stem: describe_origin(path, page) for path in claims.glob("*.json")}
    return {
        page: with_current_tables(page, claims),
        page.with_name("ledger.md"): ledger_text(claims, origins),
        page.with_name("atlas-cells.md"): atlas_text(stored_atlas()),
    }


def with_current_tables(page, claims=CLAIMS):
    """Give the page's text, with each stored summary's tables in their place."""
    text = page.read_text(encoding="utf-8")
    own = {path.stem: path for path in sorted(page.with_suffix("").glob("*.json"))}
    stored = own | {path.stem: path for path in claims.glob("*.json")}
    placed = PLACE.findall(text)
    for name in [*own, *placed]:
        if name not in stored or placed.count(name) != 1:
            raise ValueError(
                f"{name} needs the file {page.stem}/{name}.json, and exactly one place in "
                f"{page.name}: the line <!-- results: {name} -->, and then the line <!-- end -->."
            )

    def fill(place):
        path = stored[place[1]]
        tables = [f"{one['caption']}\n\n{lay_out(one)}" for one in tables_of(read(path))]
        origin = f"> {describe_origin(path, page)}"
        return "\n\n".join([f"<!-- results: {place[1]} -->", *tables, origin, "<!-- end -->"])

    return PLACE.sub(fill, text)


def tables_of(summary):
    """Give a summary's tables, with those that are made from its groups and their differences."""
    result = Result.model_validate({"groups": []} | summary)
    scores = score_tables(result.groups)
    tables = [*scores, *summary.get("tables", []), difference_table(result.differences)]
    return [one for one in tables if one["rows"]]


def lay_out(stored):
    """Where a group has a row for each split, only its first row has its labels and verdict."""
    columns, rows, before = stored["columns"], [], None
    labels = [i for i, name in enumerate(columns) if name in OF_A_GROUP and "Split" in columns]
    for row in stored["rows"]:
        group = [row[i] for i in labels]
        rows.append(["" if i in labels and group == before else c for i, c in enumerate(row)])
        before = group
    return table(columns, rows)


def describe_origin(path, page):
    summary = read(path)
    time = f" It took {summary['time']}." if summary["time"] else ""
    made = f"`{summary['command']}` ran on {summary['machine']}, with {summary['versions']}.{time}"
    release = f"These figures are from release {summary['release']}"
    if summary["release"] != outrange.__version__:
        release = f"**These figures are from an older release, {summary['release']}**"
    commit = f"They were measured at commit {summary['commit']}"
    if summary["transcribed"]:
        commit = f"commit {summary['commit']} recorded them, and the one that ran is not known"
        commit = f"They are transcribed: {commit}"
    link = Path(os.path.relpath(path, page.parent)).as_posix()
    return f"{made} {release}. {commit}. [Stored summary]({link})."


def summarize(folder, result, command, commit, machine=None):
    """Make the stored summary of a finished study's folder, from the figures measured in it."""
    groups = read_summary(folder).groups
    runs = [run for group in groups for run in group.runs]
    if any(run.verdict in ("failed", "unfinished") for run in runs):
        raise ValueError("A run failed or is unfinished. Run the study again, then record it.")
    places = [read(folder / "runs" / run.run / "environment.json") for run in runs]
    made_by = {(json.dumps(p["versions"], sort_keys=True), p["hardware"]) for p in places}
    if len(made_by) > 1:
        raise ValueError("The runs come from several machines or versions. Use a new folder.")
    versions = places[0]["versions"]
    # The variants of a model share its runs, and so its training.
    seconds = sum({run.run: run.train_seconds or 0 for run in runs}.values())
    seconds += sum(run.test_seconds for run in runs)
    return {
        "command": command,
        "machine": machine or places[0]["hardware"],
        "versions": f"Python {versions['python']} and torch {versions['torch']}",
        "time": f"{seconds / 60:.1f} minutes over all seeds, not counting the trials of tuning",
        "release": versions["outrange"],
        "commit": commit,
        "transcribed": False,
        "groups": [group.model_dump(exclude_defaults=True) for group in result.groups],
        "differences": [difference.model_dump() for difference in result.differences],
        "tables": [one for one in (family_table(groups), cause_table(groups)) if one["rows"]],
    }


def number(value, metric=""):
    """Write a share as a percentage, and an error as it is."""
    if value is None:
        return ""
    return (f"{value:.3g}" if metric.endswith("_error") else f"{100 * value:z.1f}").replace(
        "-", "−"
    )


def labels_of(group):
    return [f"`{label.replace('`', '')}`" for label in (group.task, group.model)]


def score_tables(groups):
    """Make a table for each metric, with a row for each task, model and split."""
    seeds = sorted({seed for group in groups for seed in group.seeds})
    columns = ["Task", "Model", "Split", *(f"Seed {seed}" for seed in seeds)]
    columns += ["Mean", "Baseline", "Published", "Verdict"]
    tables = {}
    for group in groups:
        for one in filter(lambda figure: figure.split, group.figures):
            by_seed = dict(zip(group.seeds, one.seeds, strict=True))
            scores = [score for score in one.seeds if score is not None]
            mean = fmean(scores) if scores else None
            figures = [*map(by_seed.get, seeds), mean, one.baseline, one.published]
            row = [*labels_of(group), f"`{one.split}`", *(number(f, one.metric) for f in figures)]
            tables.setdefault(one.metric, []).append([*row, group.verdict])
    for metric, rows in tables.items():
        unit = "" if metric.endswith("_error") else ", in percent"
        kept = [i for i in range(len(columns)) if any(row[i] for row in rows)]
        header, *cells = ([row[i] for i in kept] for row in [columns, *rows])
        yield {"caption": f"The scores are `{metric}`{unit}.", "columns": header, "rows": cells}


def family_table(groups):
    return {
        "caption": "A family's skill is 100 if it is exact, and 0 if it ties the better baseline.",
        "columns": ["Task", "Model", "Family", "Split", "Skill", "Verdict"],
        "rows": [
            [*labels_of(group), name, f"`{split}`", number(scores.skill), verdict]
            for group in groups
            for name, family in group.families.items()
            for verdict in [verdict_in_words(family, len(group.runs))]
            for split, scores in family.splits.items()
        ],
    }


def cause_table(groups):
    """Tabulate the causes that occur. If the content is all that is wrong, the scores say so."""
    causes = sorted({cause for g in groups for cause, share in g.outside_causes.items() if share})
    return {
        "caption": "These percentages of the answers outside the range are wrong by each cause.",
        "columns": ["Task", "Model", *(f"`{cause}`" for cause in causes)],
        "rows": [
            [*labels_of(group), *(number(group.outside_causes.get(cause)) for cause in causes)]
            for group in groups
            if group.outside_causes and set(causes) - {"wrong-content"}
        ],
    }


def difference_table(differences):
    def row(one):
        ends = [number(end, one.metric) for end in one.interval or ()]
        figures = [number(one.mean, one.metric), " to ".join(ends)]
        return [*labels_of(one), f"`{one.reference}`", f"`{one.split}`", *figures]

    return {
        "caption": "A gain is a model's score less that of the other, paired by seed.",
        "columns": ["Task", "Model", "Compared with", "Split", "Gain", "95% interval"],
        "rows": list(map(row, differences)),
    }


def store(summary, path):
    """Write a summary with one line for each row or figure, so that a diff shows what changed."""

    def spell(value, indent):
        inner = value.values() if isinstance(value, dict) else value
        is_nested = isinstance(value, dict | list) and any(
            isinstance(v, dict | list) for v in inner
        )
        if not is_nested or (isinstance(value, dict) and "metric" in value):
            return json.dumps(value, ensure_ascii=False)
        keys = [f'"{key}": ' for key in value] if isinstance(value, dict) else [""] * len(value)
        lines = [f"{indent} {k}{spell(v, indent + ' ')}" for k, v in zip(keys, inner, strict=True)]
        start, end = "{}" if isinstance(value, dict) else "[]"
        return f"{start}\n" + ",\n".join(lines) + f"\n{indent}{end}"

    path.write_text(spell(summary, "") + "\n", encoding="utf-8")


def record(given, page, claims):
    """Store a study's summary: beside its claims if it has any, and otherwise as tables alone."""
    name = given.name or read(given.folder / "summary.json")["name"].replace(" ", "-")
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"{name!r} cannot name a file. Give another with --name.")
    path, declared = page.with_suffix("") / f"{name}.json", claims / f"{name}.toml"
    file = ClaimFile.read(declared) if declared.exists() else None
    result = file.measure(given.folder) if file else measure(given.folder)
    summary = summarize(given.folder, result, given.command, given.commit, given.machine)
    if file:
        print_own_claims(file.judge(result))
        store(summary, declared.with_suffix(".json"))
        path.unlink(missing_ok=True)
    else:
        tables = tables_of(summary)
        del summary["groups"], summary["differences"]
        store(summary | {"tables": tables}, path)
    print(f"Stored {name}. Check that the text around its figures holds.", file=sys.stderr)


def main(arguments, page=PAGE, claims=CLAIMS):
    parser = argparse.ArgumentParser(description="Write the results page and the ledger.")
    first = parser.add_subparsers(dest="action").add_parser("record", help="Store a study first.")
    first.add_argument("folder", type=Path, help="The folder of a finished study.")
    first.add_argument("--command", required=True, help="The command that made the folder.")
    first.add_argument("--commit", required=True, help="The commit at which it ran.")
    first.add_argument("--machine", help="By default, the hardware that the runs name.")
    first.add_argument("--name", help="The summary's name. By default, the study's.")
    given = parser.parse_args(arguments)
    try:
        if given.action:
            record(given, page, claims)
        for path, text in pages(page, claims).items():
            path.write_text(text, encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
