from dataclasses import replace
from functools import cache

import pytest
import torch

import outrange
from outrange.engine.position_ids import check_split_fits
from outrange.models import MODELS
from outrange.models.mixers import MIXERS
from outrange.studies.atlas.card import ABILITIES
from outrange.studies.atlas.stored import BARE, COLUMNS, stored_atlas
from outrange.studies.budgets import possible_runs
from outrange.studies.spec.groups import expand
from outrange.studies.spec.published import published_by_task
from outrange.studies.spec.study_file import load_study
from outrange.tasks import TASKS

NAMES = [entry.name for entry in outrange.catalog("studies")]
PERIODICITY = [
    *(name for name in NAMES if name.startswith("coper-")),
    *("single-period", "doubling", "sine"),
]
THESIS = ["rasp-conjecture", "rasp-oracle", "rasp-mnemonics", "rasp-controlled", "mode"]


def overrides(name):
    """Few programs: choosing them all takes minutes at paper size."""
    return {"tasks.per_depth": 1} if name.startswith("rasp") else {}


@cache
def groups(name, size):
    file = load_study(name, size, overrides(name))
    return expand(file.study, file.base)


def setups(name, size):
    return [group.trials[0].setup for group in groups(name, size)]


def values(options, *keys):
    return tuple(getattr(options, key) for key in keys)


@pytest.mark.parametrize("name", NAMES)
def test_a_small_study_has_the_positions_for_its_tests_and_downloads_nothing(name):
    for group, setup in zip(groups(name, "small"), setups(name, "small"), strict=True):
        model = setup.new_model(0)
        for split in group.eval.counts(setup.task):
            check_split_fits(model, setup.task, split)
        assert bool(model.checkpoints) == (group.model_label in ("pretrained", "hf"))


def weightless(setup):
    with torch.device("meta"):
        return setup.new_model(0)


def in_blocks(setup, width):
    """The built network's parameters in matrices that are at least width × width."""
    shapes = (p.shape for p in weightless(setup).parameters() if p.dim() == 2)
    return sum(rows * columns for rows, columns in shapes if min(rows, columns) >= width)


@pytest.mark.parametrize("name", [*PERIODICITY, *THESIS, "classic-length"])
def test_paper_size_can_be_tested_and_keeps_its_published_figures(name):
    for group, setup in zip(groups(name, "paper"), setups(name, "paper"), strict=True):
        model = weightless(setup)
        for split in group.eval.counts(setup.task):
            check_split_fits(model, setup.task, split)
    file = load_study(name, "paper", overrides(name))
    found = published_by_task(file, load_study(name, "paper", {}), groups(name, "paper"))
    shown = {(table.note, str(table.scores)) for tables in found.values() for table in tables}
    assert shown == {(t.get("note", ""), str(t.get("scores", {}))) for t in file.study.published}


@pytest.mark.parametrize("name", PERIODICITY)
def test_paper_size_builds_the_periodicity_papers_transformer(name):
    """Three blocks, of four attention and two feed-forward matrices, all 896 wide."""
    setup = setups(name, "paper")[0]
    assert in_blocks(setup, 896) == 3 * 6 * 896**2
    epochs = setup.train.steps * setup.train.batch_size / setup.task.options.train_examples
    assert epochs == (100 if name in ("single-period", "doubling") else 450)
    for each in setups(name, "paper"):  # no model keeps a setting of the small size
        assert values(each.train, "optimizer", "learning_rate") == ("adamw", 1e-5)
        assert each.model_part.options.width == 896
        assert weightless(each).checkpoints or name == "coper-embeddings"


@pytest.mark.parametrize("name", THESIS)
def test_paper_size_builds_the_thesiss_model_and_draws_its_lengths(name):
    setup = setups(name, "paper")[0]
    shapes = [tuple(parameter.shape) for parameter in weightless(setup).parameters()]
    assert shapes.count((512, 3072)) == 6  # OPT keeps its own feed-forward width
    assert values(setup.model_part.options, "style", "heads") == ("opt", 8)
    assert setup.train.loss_on == "all"
    drawn = {example.coordinates["length"] for example in setup.task.sample("val", 200, 0)}
    assert drawn == set(range(21, 31))
    assert setup.train.steps * setup.train.batch_size == 30_000 * 64


@pytest.mark.parametrize("name", ["numeric", "numeric-report"])
def test_paper_size_builds_the_hybrid_reports_model(name):
    for group, setup in zip(groups(name, "paper"), setups(name, "paper"), strict=True):
        assert in_blocks(setup, 256) >= 6 * 6 * 256**2
        epochs = setup.train.steps * setup.train.batch_size // setup.task.options.train_examples
        assert epochs == (50 if "50 epochs" in group.model_label else 10)


@pytest.mark.parametrize("size", ["small", "paper"])
def test_studies_that_differ_in_testing_alone_share_their_runs(size):
    def names(study):
        return {setup.run_name(0) for setup in setups(study, size)}

    assert names("rasp-conjecture") < names("rasp-oracle")
    assert len(names("mode")) == 2


def test_paper_size_builds_each_classic_task_the_model_of_huang_et_al():
    layers_and_widths = [(1, 16), (2, 64), (4, 256), (1, 256), (4, 256)]
    for setup, (layers, width) in zip(
        setups("classic-length", "paper"), layers_and_widths, strict=True
    ):
        shapes = [tuple(parameter.shape) for parameter in weightless(setup).parameters()]
        assert shapes.count((width, 4 * width)) == layers
        assert setup.task.cells("101-150")[-1] == (150,)


def outdated(atlas, groups):
    """The groups whose stored runs or tests are not among those that the study can make today."""
    stored = {f"{result.model} on {result.task}": result.seeds for result in atlas.results}
    today = {group.label.replace(BARE, ""): group for group in groups}

    def is_current(seed, group):
        names = (setup.run_name(number) for setup, number in possible_runs(group, [seed.seed]))
        return seed.run in names and seed.tests == group.eval.test_names(group.trials[0].setup)

    both = stored.keys() & today.keys()
    current = {key for key in both if all(is_current(seed, today[key]) for seed in stored[key])}
    return sorted({*stored, *today} - current)


def test_the_stored_atlas_is_of_todays_tasks_and_models():
    """If not, make it again as CONTRIBUTING.md says."""
    atlas = stored_atlas()
    assert outdated(atlas, groups("atlas", "small")) == []
    assert {path.stem for path in COLUMNS.iterdir()} == set(atlas.models)


@pytest.mark.parametrize(
    ("kind", "moved"),
    [
        (TASKS.load("copy"), {"gru on copy", "orbit-machine on copy"}),
        (MIXERS.load("gru"), {"gru on copy", "gru on majority"}),
        (MODELS.load("orbit-machine"), {"orbit-machine on copy", "orbit-machine on majority"}),
    ],
)
def test_a_new_revision_outdates_its_part_of_the_atlas(kind, moved, monkeypatch):
    tasks, models, atlas = ("copy", "majority"), ("gru", "orbit-machine"), stored_atlas()
    results = [r for r in atlas.results if r.task in tasks and r.model in models]
    some = [
        g for g in groups("atlas", "small") if g.task_label in tasks and g.model_label in models
    ]
    monkeypatch.setattr(kind, "revision", kind.revision + 1)
    # A setup keeps its name, and a copy of it does not.
    fresh = [
        replace(g, trials=[replace(t, setup=replace(t.setup)) for t in g.trials]) for g in some
    ]
    assert set(outdated(atlas.model_copy(update={"results": results}), fresh)) == moved


def test_the_stored_atlas_has_every_mixer():
    assert set(stored_atlas().models) >= {*MIXERS.entries, "orbit", "orbit-machine"}


def test_ten_tasks_of_the_atlas_tell_mixers_apart_and_each_has_its_sentence():
    atlas = stored_atlas()
    assert {result.task for result in atlas.results} == set(ABILITIES)
    alike = set()
    for task in ABILITIES:
        mixers = [r for r in atlas.on(task) if r.model in MIXERS.entries and r.examples_needed]
        needs = [result.examples_needed for result in mixers]
        if len({result.verdict for result in mixers}) == 1 and max(needs) < 4 * min(needs):
            alike.add(task)
    assert alike <= {"binary-addition", "coper"}  # the manual names these two as weak
    sizes = [result.parameters for result in atlas.results]
    assert sizes == pytest.approx([60_000] * len(sizes), 0.02)


def test_the_atlas_agrees_with_what_is_well_established():
    results = stored_atlas().results
    learned = {(r.model, r.task) for r in results if r.verdict == "generalizes"}
    assert learned >= {("lstm", "parity-check"), ("deltanet-negative", "parity-check")}
    assert learned >= {("mamba", "induction"), ("mamba2", "mqar")}
    positive = "linear-attention", "gla", "mamba", "mamba2", "deltanet", "gated-deltanet", "kda"
    assert not learned & {(model, "parity-check") for model in positive}
    assert sum(result.verdict == "did-not-fit" for result in results) <= 0.15 * len(results)
