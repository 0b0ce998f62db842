"""A report loses and leaks nothing, whatever became of its folder."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from shortcuts import few_examples, unrendered

import outrange
from helpers import small_study
from outrange.report.album import RECORD
from outrange.report.ownership import DIGESTS, OwnFiles, check_report_replaceable
from outrange.store.study_record import StudyRecord
from outrange.verdicts.results import load_results

DOCUMENTS = ["report.html", "summary.json", "results.csv", "results.tex"]
LOSS = "figures/1-copy-loss.png"
TASK = {"name": "copy", "train_lengths": [2, 3], "test_lengths": [[5, 6]], "train_examples": 64}
STUDY = small_study(seeds=[0, 1], tasks=[TASK], models=[{"name": "lstm", "width": 8, "layers": 1}])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with few_examples():
        return outrange.run_study(STUDY, tmp_path_factory.mktemp("study"), progress=False).folder


@pytest.fixture
def folder(original, tmp_path):
    with few_examples(), unrendered():
        yield shutil.copytree(original, tmp_path / "copy")


def contents(folder):
    paths = [*(folder / name for name in DOCUMENTS), *folder.glob("figures/*")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def append(path, text):
    path.write_bytes(path.read_bytes() + text.encode())


@pytest.mark.parametrize("lacking", ["*", "*/tests", "*/tests/*.parquet", "*/fit.json", "one"])
def test_a_folder_without_its_runs_keeps_its_report(original, folder, lacking, cli):
    runs = folder / "runs"
    for path in [next(runs.iterdir())] if lacking == "one" else list(runs.glob(lacking)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    code, terminal, errors = cli("report", folder)
    assert (code, contents(folder)) == (0, contents(original))
    assert ("did-not-fit" in terminal, "its report is kept" in errors) == (True, True)
    pd.testing.assert_frame_equal(outrange.results_frame(folder), outrange.results_frame(original))
    assert outrange.latex_table(folder) == outrange.latex_table(original)


def test_a_folder_without_its_runs_can_be_reported_elsewhere_and_compared(original, folder):
    shutil.rmtree(folder / "runs")
    report = outrange.build_report(folder, out=folder.with_name("elsewhere"))
    assert (report.folder / LOSS).read_bytes() == (original / LOSS).read_bytes()
    shared, whole = outrange.build_report(folder, original).summary.groups
    assert (shared.splits, shared.intervals) == (whole.splits, whole.intervals)
    with pytest.raises(outrange.InputError, match="use results_frame"):
        outrange.examples_frame(folder)


def test_a_figure_outlives_the_curves_that_it_was_drawn_from(original, folder):
    first, second = folder.glob("runs/*/curves.csv")
    first.unlink()
    second.write_text("step,split,loss\n1,train,oops\n")
    report = outrange.build_report(folder)
    assert (folder / LOSS).read_bytes() == (original / LOSS).read_bytes()
    assert "1-copy-loss.pdf" in report.page.read_text()
    assert "damaged, so they are set aside" in report.summary.groups[0].notes[-1]


def test_scores_of_other_tests_are_not_taken_for_lost_ones(folder):
    study = json.loads((folder / "study.json").read_text())
    for run in study["groups"][0]["runs"]:
        run["tests"] = dict.fromkeys(run["tests"], "others")
    (folder / "study.json").write_text(json.dumps(study))
    assert outrange.build_report(folder).summary.groups[0].verdict == "unfinished"


@pytest.mark.parametrize("has_digests", [True, False])
@pytest.mark.parametrize("name", [*DOCUMENTS[::2], "results.tex", LOSS])
@pytest.mark.parametrize("fault", ["edited", "read-only"])
def test_an_edited_or_read_only_file_is_kept(folder, cli, name, fault, has_digests):
    (folder / RECORD).unlink()  # so that the figures, and the page with them, would change
    if not has_digests:
        (folder / DIGESTS).unlink()
    append(folder / name, "% mine") if fault == "edited" else (folder / name).chmod(0o444)
    before = contents(folder)
    with pytest.raises(outrange.InputError, match=f"{name} .*{fault}"):
        check_report_replaceable(folder)
    if name in ("report.html", LOSS) or fault == "edited":  # the others would not change
        code, _, errors = cli("report", folder)
        assert (code, name in errors, contents(folder)) == (2, True, before)


@pytest.mark.parametrize("name", ["results.csv", "summary.json", LOSS])
def test_a_users_own_file_stops_a_study_before_it_trains(tmp_path, name):
    for path in tmp_path / name, tmp_path / "runs/exp1/fit.json":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"loss": 1}')
    before = set(tmp_path.rglob("*"))
    with pytest.raises(outrange.InputError, match=f"{name} was edited, or was not written"):
        outrange.run_study(STUDY, tmp_path, progress=False)
    assert set(tmp_path.rglob("*")) == before


def test_a_report_without_digests_is_rebuilt_and_a_copy_is_kept(folder):
    (folder / DIGESTS).unlink()
    edited = (folder / "results.tex").read_text().replace("lstm", "our model")
    (folder / "results.tex").write_text(edited)
    assert "earlier-report/" in outrange.build_report(folder).notices[0]
    assert (folder / "earlier-report/results.tex").read_text() == edited
    assert "lstm" in (folder / "results.tex").read_text()
    assert outrange.build_report(folder).notices == []


@pytest.mark.parametrize("was_copied_before", [False, True])
def test_an_earlier_report_is_shared_without_paths_and_kept_whole(folder, was_copied_before):
    place = folder / "earlier-report" if was_copied_before else folder
    earlier = {
        name: content.replace(b"lstm", f"our {folder}/my net/lstm.py:Net".encode())
        for name, content in contents(folder).items()
    }
    for name, content in earlier.items():
        (place / name).parent.mkdir(exist_ok=True)
        (place / name).write_bytes(content)
    if not was_copied_before:
        (folder / DIGESTS).unlink()
        (folder / RECORD).unlink()
    whole = Path(outrange.build_report(folder).notices[-1].partition("copy is in ")[2])
    stored = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    assert not [content for content in stored if bytes(folder.parent) in content]
    assert not list(folder.glob("earlier-report/figures/*"))
    assert "base64," not in (folder / "earlier-report/report.html").read_text()
    summary = json.loads((folder / "earlier-report/summary.json").read_text())
    assert summary["groups"][0]["model"] == "our lstm.py:Net"
    for name in *DOCUMENTS, LOSS:
        assert (whole / name).read_bytes() == earlier[name]
    assert outrange.build_report(folder).notices == []


@pytest.mark.usefixtures("no_figures")
def test_only_its_own_unedited_figures_are_deleted(folder):
    append(folder / LOSS, "mine")
    for name in "mine.png", "1-my-loss.png":
        (folder / "figures" / name).touch()
    outrange.build_report(folder, detail=["1"])
    assert {p.name for p in folder.glob("figures/*")} == {"mine.png", "1-my-loss.png", LOSS[8:]}


def test_a_kill_at_any_moment_leaves_every_file_ours(tmp_path, monkeypatch):
    rename = os.replace
    for limit in count():
        own, renames = OwnFiles(tmp_path / str(limit)), iter(range(limit))
        own.replace({"a": b"1", "b": b"1", "old": b"1"}, ())

        def dying(*paths, renames=renames):
            next(renames)
            rename(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                own.replace({"a": b"2", "b": b"2", "new": b"2"}, ["old"])
                break
            except (StopIteration, RuntimeError):
                pass
        own.replace({"a": b"3", "b": b"3", "new": b"3"}, ["old"])
        assert {p.name: p.read_bytes() for p in own.folder.glob("[!.]*")} == dict.fromkeys(
            ["a", "b", "new"], b"3"
        )
    assert limit == 5


@pytest.mark.usefixtures("no_figures")
def test_reports_at_once_do_not_refuse_each_other(folder):
    def report(number):
        check_report_replaceable(folder)
        return outrange.build_report(folder, detail=["1"] if number % 2 else []).notices

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(report, range(12))) == [[]] * 12


@pytest.mark.usefixtures("no_figures")
def test_no_path_or_control_character_is_shared(folder, tmp_path):
    study = json.loads((folder / "study.json").read_text())
    (group,) = study["groups"]
    study["name"] = "mine\x1b[2J\u202e"
    study["tasks"][0]["label"] = group["task"] = "/home/private/task.py:Copy\x07"
    group["model_options"]["embedding"] = group["grid"]["embedding"] = "/home/private/rows"
    failed = {"seed": 9, "run": "failed", "tests": {"id": "a"}}
    study["groups"] = [
        group | {"model": f"/home/private/{name}/model.py:Net", "runs": [*group["runs"], failed]}
        for name in "ab"
    ]
    (folder / "study.json").write_text(json.dumps(study))
    (folder / "runs/failed").mkdir()
    failure = {"format": 1, "cause": "no /home/private/x\x1b", "traceback": ""}
    (folder / "runs/failed/failure.json").write_text(json.dumps(failure))
    namesake = shutil.copytree(folder, tmp_path / "private" / folder.name)

    report = outrange.build_report(folder, namesake)
    assert len({group.model for group in report.summary.groups}) == 4
    texts = [content.decode() for content in contents(report.folder).values()]
    for text in *texts, StudyRecord.read(folder / "study.json").model_dump_json():
        assert not any(
            bad in text for bad in ("private", str(tmp_path), "\\u00", *"\x1b\x07\u202e")
        )


def test_the_frames_have_every_example_and_every_point(original):
    examples, curves = outrange.examples_frame(original), outrange.curves_frame(original)
    assert list(examples)[:5] == ["task", "model", "seed", "split", "input"]
    own = examples.query("seed == 1 and split == '5-6'")
    options = {key: value for key, value in TASK.items() if key != "name"}
    with few_examples():
        drawn = outrange.sample("copy", "5-6", 24, 1, options)
    assert own[["input", "length"]].to_numpy().tolist() == [
        [example.input, example.coordinates["length"]] for example in drawn
    ]
    means = outrange.results_frame(original).query("metric == 'token_accuracy'")["value"]
    by_split = examples.groupby(["seed", "split"], sort=False)["token_accuracy"].mean()
    assert by_split.tolist() == pytest.approx(means.tolist())

    assert list(curves) == ["task", "model", "seed", "split", "step", "loss", "headline"]
    stored = pd.read_csv(load_results([original]).groups[0].runs[1].folder.path / "curves.csv")
    assert curves.query("seed == 1")["loss"].tolist() == pytest.approx(stored["loss"].tolist())


@pytest.mark.usefixtures("no_figures")
def test_a_report_shows_itself_in_a_notebook(folder):
    report = outrange.build_report(folder)
    assert repr(report) == f"<Report 'small': lstm on copy: did-not-fit. See {report.page}>"
    assert "<b>did-not-fit</b>, 2 of 2 seeds" in report._repr_html_()
    assert [path.parent for path in report.runs] == [folder / "runs"] * 2
