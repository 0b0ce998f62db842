"""The manual builds with no broken link, and its generated pages agree with their sources."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import reference_pages
import results_page
from markdown_it import MarkdownIt
from markdown_text import plain, table

import outrange

ROOT = Path(__file__).parents[1]
PLACE = "<!-- results: tiny -->\n<!-- end -->\n"


def build_site(source, out):
    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-c", ROOT / "docs", source, out]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_site_builds_and_loads_nothing_from_the_network(tmp_path):
    built = build_site(ROOT, tmp_path)
    assert built.returncode == 0, built.stderr
    assert "deltaproduct" in (tmp_path / "searchindex.js").read_text(encoding="utf-8")
    home = (tmp_path / "docs" / "index.html").read_text(encoding="utf-8")
    parts = re.findall(r'class="caption-text">(.*?)<', home)
    assert parts == ["Tutorial", "How-to", "Explanation", "Reference"]
    for page in tmp_path.rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]*="(https?:)?//', page.read_text("utf-8"))


def test_a_broken_link_or_anchor_or_an_unlisted_page_fails_the_build(tmp_path):
    pages = {
        "index": "# Home\n\n## Part\n\n- [A](a.md)\n",
        "a": "# A\n\n[1](lost.md) [2](index.md#gone) [3](#absent) [4](../missing.py)\n",
        "unlisted": "# Unlisted\n",
    }
    (tmp_path / "docs").mkdir()
    for name, text in pages.items():
        (tmp_path / "docs" / f"{name}.md").write_text(text)
    built = build_site(tmp_path, tmp_path / "build")
    assert built.returncode != 0
    for fault in ("lost", "gone", "absent", "missing.py", "unlisted.md"):
        assert fault in built.stderr


def test_the_reference_is_current_and_complete():
    made = reference_pages.pages()
    stale = [path.name for path, text in made.items() if path.read_text("utf-8") != text]
    assert stale == [], "Run: make docs"
    text = {path.stem: text for path, text in made.items()}
    named = re.findall(r"^### (?:class )?(\w+)$", text["python"], re.MULTILINE)
    assert sorted(named) == sorted(outrange.__all__)
    for name in ("coper", "mqar", "addition"):
        for key in type(outrange.make_task(name).options).model_fields:
            assert f"| `{key}` |" in text["task-options"]


def test_the_reference_describes_every_member_argument_and_study_key():
    text = {path.stem: text for path, text in reference_pages.pages().items()}
    assert re.findall(r"^- `.*`$(?!\n\n  \S)", text["python"], re.MULTILINE) == []
    assert re.findall(r"^\| `.*\|  \|$", text["study-file"], re.MULTILINE) == []
    assert not re.search(r"^ *(Args|Attributes):$", text["python"], re.MULTILINE)
    assert "| `out` | The folder to write to. |" in text["python"]


def test_a_docstring_stays_text_in_a_table():
    words = "An <end> token, a*b*c, x[0](y), |x| and `<kept> * 2`"
    html = MarkdownIt().enable("table").render(table(["Meaning"], [[plain(words)]]))
    assert "An &lt;end&gt; token, a*b*c, x[0](y), |x| and <code>&lt;kept&gt; * 2</code>" in html


def test_the_results_page_and_the_ledger_are_current():
    for page, text in results_page.pages().items():
        assert page.read_text("utf-8") == text, "Run: make docs"


def test_the_readme_quotes_the_stored_quickstart():
    stored, *_ = results_page.read(ROOT / "docs" / "explanation" / "results" / "quickstart.json")[
        "tables"
    ]
    scores = {float(cell) for row in stored["rows"] for cell in row if cell[:1].isdigit()}
    quoted = re.findall(r"([\d.]+)%", (ROOT / "README.md").read_text("utf-8"))
    assert quoted
    assert set(map(float, quoted)) <= scores


def test_the_citation_names_this_version():
    assert f"\nversion: {outrange.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


@pytest.fixture
def page(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results.md").write_text(PLACE)
    return tmp_path / "results.md"


def record(folder, page):
    given = ["--command", "outrange run tiny.toml", "--commit", "abc1234", "--name", "tiny"]
    results_page.main(["record", str(folder), *given], page, page.parent / "claims")
    return page.read_text("utf-8")


def test_a_recorded_study_shows_each_seeds_score_and_what_made_it(page, tmp_path, no_figures):
    study = {
        "tasks": [{"name": "periodic", "train_examples": 16}],
        "models": [{"name": "lstm", "width": 8, "layers": 1, "label": "a|b"}],
        "seeds": [0, 3],
        "train": {"steps": 2, "batch_size": 4},
        "eval": {"examples": 10, "curve_points": 1},
        "published": [{"source": "A paper", "scores": {"a|b": {"hollow": 0.123}}}],
    }
    outrange.run_study(study, tmp_path / "out", workers=0)
    text = record(tmp_path / "out", page)

    (stored,) = results_page.read(tmp_path / "results" / "tiny.json")["tables"]
    rows = {row[2]: dict(zip(stored["columns"], row, strict=True)) for row in stored["rows"]}
    scores = outrange.results_frame(tmp_path / "out").query("metric == 'token_accuracy'")
    assert len(scores) == 6
    for one in scores.itertuples():
        assert rows[f"`{one.split}`"][f"Seed {one.seed}"] == f"{100 * one.value:.1f}"
    assert rows["`hollow`"]["Published"] == "12.3"
    assert text.count(r"`a\|b`") == 1
    assert "`outrange run tiny.toml` ran on" in text
    assert "measured at commit abc1234" in text
    assert "older release" not in text


def test_causes_are_shown_only_where_they_say_more_than_the_scores():
    def table(**shares):
        causes = {"did-not-stop": 0, "stopped-early": 0, "wrong-content": 0.5} | shares
        return results_page.cause_table(
            [SimpleNamespace(task="t", model="m", outside_causes=causes)]
        )

    assert table()["rows"] == []
    shown = table(**{"stopped-early": 0.25})
    assert shown["columns"][2:] == ["`stopped-early`", "`wrong-content`"]
    assert shown["rows"] == [["`t`", "`m`", "25.0", "50.0"]]


def test_a_recorded_claim_has_its_figures_stored_once_and_its_status_computed(page, old_study):
    (claims := page.parent / "claims").mkdir()
    claim = """[[claims]]
        claim = "An LSTM finds the <mode>"
        source = "A paper"
        scaled_down = false
        departures = "None."
        checks = [{ model = "lstm", task = "mode", split = "12-14", at_least = %s }]
        """
    (claims / "tiny.toml").write_text(claim % 0.9 + claim % 0.99)
    assert "| `12-14` | 97.5 | 97.5 | 75.0 |" in record(old_study, page)
    assert list(page.with_suffix("").iterdir()) == []
    assert (claims / "tiny.json").read_text().count("97.5") == 0
    ledger = page.with_name("ledger.md").read_text("utf-8")
    assert re.findall(r"finds the \\<mode>]\S+ \(A paper\) \| \*\*(.*?)\*", ledger) == [
        "repeats",
        "past our budget",
    ]
    assert "| 97.5 (1 seed) | holds |" in ledger


@pytest.fixture
def old_study(tmp_path):
    """A folder of release 0.1.0, cut to two groups, since a later one is unfinished."""
    old = shutil.copytree(ROOT / "tests" / "fixtures" / "verdicts" / "format-1", tmp_path / "old")
    summary = results_page.read(old / "summary.json")
    summary["groups"] = summary["groups"][:2]
    (old / "summary.json").write_text(json.dumps(summary))
    return old


def test_a_study_of_an_older_release_is_recorded_and_marked(page, old_study):
    text = record(old_study, page)
    assert "| `mode` | `lstm` | `id` | 100.0 | 100.0 | 70.0 | generalizes |" in text
    assert "|  |  | `12-14` | 97.5 | 97.5 | 75.0 |  |" in text
    assert "| Task | Model | `stopped-early` | `wrong-content` |" in text
    assert "| `mode` | `lstm` | 0.0 | 2.5 |" in text
    assert "from an older release, 0.1.0" in text


@pytest.mark.parametrize(
    ("file", "before", "after", "cause"),
    [
        ("summary.json", '"verdict": "generalizes"', '"verdict": "failed"', "A run failed"),
        ("runs/79ccb175a0cccdc4/environment.json", "AMD EPYC", "Another", "several machines"),
    ],
)
def test_a_failed_or_mixed_study_is_not_recorded(
    page, old_study, capsys, file, before, after, cause
):
    (old_study / file).write_text((old_study / file).read_text().replace(before, after))
    with pytest.raises(SystemExit):
        record(old_study, page)
    assert cause in capsys.readouterr().err
    assert list(page.with_suffix("").iterdir()) == []


@pytest.mark.parametrize("text", ["", PLACE * 2, PLACE + PLACE.replace("tiny", "other")])
def test_a_summary_stands_exactly_once(page, text):
    page.write_text(text)
    (page.with_suffix("") / "tiny.json").write_text(json.dumps({}))
    with pytest.raises(ValueError, match="exactly one place"):
        results_page.with_current_tables(page)
