"""Keeps the manual's results: stores a study's summary, and writes the results page's tables.

    python tools/results_page.py                  # write the tables again; `make docs` does this
    python tools/results_page.py record DIR --command "outrange run mode --out DIR" --commit COMMIT

A summary is docs/explanation/results/NAME.json. It holds tables, and says what made them:
`command`, `machine`, `versions`, `time`, `release` and `commit`. One that was `transcribed` from
the manual's text has the commit that first recorded its figures, not the one that measured them.
The page shows each summary once, between the lines <!-- results: NAME --> and <!-- end -->.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from markdown_text import table

import outrange

PAGE = Path(__file__).parents[1] / "docs" / "explanation" / "results.md"
PLACE = re.compile(r"^<!-- results: (\S+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
OF_A_GROUP = {"Task", "Model", "Family", "Verdict"}


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def with_current_tables(page):
    """Give the page's text, with each stored summary's tables in their place."""
    text = page.read_text(encoding="utf-8")
    stored = {path.stem: read(path) for path in sorted(page.with_suffix("").glob("*.json"))}
    placed = PLACE.findall(text)
    for name in [*stored, *placed]:
        if name not in stored or placed.count(name) != 1:
            raise ValueError(
                f"{name} needs the file {page.stem}/{name}.json, and exactly one place in "
                f"{page.name}: the line <!-- results: {name} -->, and then the line <!-- end -->."
            )

    def fill(place):
        name, summary = place[1], stored[place[1]]
        tables = [f"{one['caption']}\n\n{lay_out(one)}" for one in summary["tables"]]
        origin = f"> {describe_origin(summary)} [Stored summary]({page.stem}/{name}.json)."
        return "\n\n".join([f"<!-- results: {name} -->", *tables, origin, "<!-- end -->"])

    return PLACE.sub(fill, text)


def lay_out(stored):
    """Where a group has a row for each split, only its first row has its labels and verdict."""
    columns, rows, before = stored["columns"], [], None
    labels = [i for i, name in enumerate(columns) if name in OF_A_GROUP and "Split" in columns]
    for row in stored["rows"]:
        group = [row[i] for i in labels]
        rows.append(["" if i in labels and group == before else c for i, c in enumerate(row)])
        before = group
    return table(columns, rows)


def describe_origin(summary):
    time = f" It took {summary['time']}." if summary["time"] else ""
    made = f"`{summary['command']}` ran on {summary['machine']}, with {summary['versions']}.{time}"
    release = f"These figures are from release {summary['release']}"
    if summary["release"] != outrange.__version__:
        release = f"**These figures are from an older release, {summary['release']}**"
    if summary["transcribed"]:
        commit = f"commit {summary['commit']} recorded them, and the one that ran is not known"
        return f"{made} {release}. They are transcribed: {commit}."
    return f"{made} {release}. They were measured at commit {summary['commit']}."


def summarize(folder, command, commit, machine=None):
    """Make the stored summary of a finished study's folder."""
    groups = read(folder / "summary.json")["groups"]
    runs = [run for group in groups for run in group["runs"]]
    if any(run["verdict"] in ("failed", "unfinished") for run in runs):
        raise ValueError("A run failed or is unfinished. Run the study again, then record it.")
    places = [read(folder / "runs" / run["run"] / "environment.json") for run in runs]
    made_by = {(json.dumps(p["versions"], sort_keys=True), p["hardware"]) for p in places}
    if len(made_by) > 1:
        raise ValueError("The runs come from several machines or versions. Use a new folder.")
    versions = places[0]["versions"]
    seconds = sum((run["train_seconds"] or 0) + run["test_seconds"] for run in runs)
    tables = [*score_tables(folder, groups), family_table(groups), cause_table(groups)]
    tables.append(difference_table(folder))
    return {
        "command": command,
        "machine": machine or places[0]["hardware"],
        "versions": f"Python {versions['python']} and torch {versions['torch']}",
        "time": f"{seconds / 60:.1f} minutes over all seeds, not counting the trials of tuning",
        "release": versions["outrange"],
        "commit": commit,
        "transcribed": False,
        "tables": [one for one in tables if one["rows"]],
    }


def number(value, metric=""):
    """Write a share as a percentage, and an error as it is."""
    if value is None:
        return ""
    return (f"{value:.3g}" if metric.endswith("_error") else f"{100 * value:.1f}").replace("-", "−")


def labels_of(group):
    return [f"`{group[key].replace('`', '')}`" for key in ("task", "model")]


def verdict_of(judged, seeds):
    verdict, count = judged["verdict"] or "none", judged["verdict_count"]
    if verdict not in ("none", "unstable") and count < seeds:
        verdict += f" in {count} of {seeds} seeds"
    if judged.get("holds_to"):
        verdict += f", holds to length {judged['holds_to']:,}"
    if judged.get("far_verdict"):
        verdict += f"; on {', '.join(judged['apart'])}: {judged['far_verdict']}"
    return verdict


def score_tables(folder, groups):
    """Make a table for each headline metric, with a row for each task, model and split."""
    published = {task["label"]: task["published"] for task in read(folder / "study.json")["tasks"]}
    seeds = sorted({run["seed"] for group in groups for run in group["runs"]})
    columns = ["Task", "Model", "Split", *(f"Seed {seed}" for seed in seeds)]
    columns += ["Mean", "Baseline", "Published", "Verdict"]
    tables = {}
    for group in groups:
        for metric, split, by_seed, mean, baseline in scores_of(group):
            theirs = [
                source["scores"].get(group["model"], {}).get(split)
                for source in published[group["task"]]
                if source["metric"] == metric
            ]
            figures = [*map(by_seed.get, seeds), mean, baseline]
            figures.append(next((score for score in theirs if score is not None), None))
            row = [*labels_of(group), f"`{split}`", *(number(f, metric) for f in figures)]
            tables.setdefault(metric, []).append([*row, verdict_of(group, len(group["runs"]))])
    for metric, rows in tables.items():
        unit = "" if metric.endswith("_error") else ", in percent"
        yield {"caption": f"The scores are `{metric}`{unit}.", "columns": columns, "rows": rows}


def scores_of(group):
    """Give each split's headline, and the score that the task's paper reports if it has one."""
    metric = group["headline"]
    for split in group["splits"] or ["id"]:  # a group that diverged has no scores, and still a row
        by_seed = {run["seed"]: run["splits"].get(split, {}).get(metric) for run in group["runs"]}
        mean, baseline = (group[key].get(split, {}).get(metric) for key in ("splits", "baselines"))
        yield metric, split, by_seed, mean, baseline
    if paper := group.get("paper_score"):
        by_seed = {int(seed): score for seed, score in paper["seeds"].items()}
        yield paper["metric"], paper["name"], by_seed, paper["mean"], paper["baseline"]


def family_table(groups):
    return {
        "caption": "A family's skill is 100 if it is exact, and 0 if it ties the better baseline.",
        "columns": ["Task", "Model", "Family", "Split", "Skill", "Verdict"],
        "rows": [
            [*labels_of(group), name, f"`{split}`", number(scores["skill"]), verdict]
            for group in groups
            for name, family in group["families"].items()
            for verdict in [verdict_of(family, len(group["runs"]))]
            for split, scores in family["splits"].items()
        ],
    }


def cause_table(groups):
    causes = list(dict.fromkeys(cause for group in groups for cause in group["outside_causes"]))
    return {
        "caption": "These percentages of the answers outside the range are wrong by each cause.",
        "columns": ["Task", "Model", *(f"`{cause}`" for cause in causes)],
        "rows": [
            [*labels_of(group), *(number(group["outside_causes"].get(cause)) for cause in causes)]
            for group in groups
            if group["outside_causes"]
        ],
    }


def difference_table(folder):
    def row(one):
        ends = [number(end, one["metric"]) for end in one["interval"] or ()]
        figures = [number(one["mean"], one["metric"]), " to ".join(ends)]
        return [*labels_of(one), f"`{one['reference']}`", f"`{one['split']}`", *figures]

    return {
        "caption": "A gain is a model's score less that of the other, paired by seed.",
        "columns": ["Task", "Model", "Compared with", "Split", "Gain", "95% interval"],
        "rows": list(map(row, read(folder / "summary.json").get("differences", []))),
    }


def store(summary, path):
    """Write a summary with one line for each row, so that a diff shows what changed."""
    text = json.dumps(summary, ensure_ascii=False, indent=1)
    list_of_cells = re.compile(r'\[\n +(".*"(?:,\n +".*")*)\n +]')
    text = list_of_cells.sub(lambda found: "[" + re.sub(r"\n +", " ", found[1]) + "]", text)
    path.write_text(text + "\n", encoding="utf-8")


def main(arguments, page=PAGE):
    parser = argparse.ArgumentParser(description="Write the tables of the results page.")
    record = parser.add_subparsers(dest="action").add_parser("record", help="Store a study first.")
    record.add_argument("folder", type=Path, help="The folder of a finished study.")
    record.add_argument("--command", required=True, help="The command that made the folder.")
    record.add_argument("--commit", required=True, help="The commit at which it ran.")
    record.add_argument("--machine", help="By default, the hardware that the runs name.")
    record.add_argument("--name", help="The summary's name. By default, the study's.")
    given = parser.parse_args(arguments)
    try:
        if given.action:
            summary = summarize(given.folder, given.command, given.commit, given.machine)
            name = given.name or read(given.folder / "summary.json")["name"].replace(" ", "-")
            if not re.fullmatch(r"[\w-]+", name):
                raise ValueError(f"{name!r} cannot name a file. Give another with --name.")
            store(summary, page.with_suffix("") / f"{name}.json")
            print(f"Stored {name}. Check that the text around its tables holds.", file=sys.stderr)
        page.write_text(with_current_tables(page), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
