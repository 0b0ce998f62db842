import tomllib

import pytest

import outrange
from helpers import SMALL_STUDY_TOML, SMALL_TRANSFORMER, USER_CODE, small_study
from outrange.readers.toml import parse_assignments, parse_toml
from outrange.studies.plan import check_study


def groups(study, size="small", **overrides):
    return check_study(study, size, overrides, "cpu", None, False).groups


def transformer(**options):
    return {"name": "transformer", **SMALL_TRANSFORMER, **options}


def steps(found):
    return [group.trials[0].setup.train.steps for group in found]


def test_names_and_seeds_are_enough():
    study = {"name": "x", "seeds": [0], "tasks": [{"name": "coper"}]}
    (group,) = groups({**study, "models": [{"name": "transformer"}]})
    setup = group.trials[0].setup
    assert setup.train.learning_rate == setup.model_part.kind.train_defaults["learning_rate"]
    assert group.eval.counts(setup.task) == {"id": 1000, "hollow": 1000, "extrapolation": 1000}


def test_a_model_overrides_the_study_and_set_overrides_both():
    study = small_study(models=[transformer(), transformer(layers=2, train={"steps": 9})])
    assert steps(groups(study)) == [6, 9]
    assert steps(groups(study, **{"train.steps": 3})) == [3, 3]
    assert steps(groups(study, **{"models.0.train.steps": 3})) == [3, 9]


def test_a_grid_reaches_the_models_that_have_the_key():
    models = [transformer(), {"name": "user_code:Recurrent"}]
    study = small_study(models=models, grid={"model.layers": [1, 3], "task": {"cycles": [1, 2]}})
    assert [(group.task_label, group.model_label) for group in groups(study)] == [
        ("coper (cycles=1)", "transformer (layers=1)"),
        ("coper (cycles=2)", "transformer (layers=1)"),
        ("coper (cycles=1)", "transformer (layers=3)"),
        ("coper (cycles=2)", "transformer (layers=3)"),
        ("coper (cycles=1)", "user_code:Recurrent"),
        ("coper (cycles=2)", "user_code:Recurrent"),
    ]
    assert len(groups(study, **{"models.layers": 2})) == 4


def test_labels_differ_where_options_differ():
    changes = [{}, {"dropout": 0.1}, {"position": "none"}, {"final_norm": False}]
    models = [transformer(**change) for change in [*changes, {"label": "wide", "width": 32}]]
    assert [group.model_label for group in groups(small_study(models=models))] == [
        "transformer",
        "transformer (dropout=0.1)",
        "transformer (position=none)",
        "transformer (final_norm=false)",
        "wide",
    ]


def test_labels_differ_under_a_grid_over_training():
    models = [transformer(), transformer(dropout=0.1), transformer(position="none")]
    found = groups(small_study(models=models, grid={"train.steps": [6, 7]}))
    assert len({group.model_label for group in found}) == 6


def test_set_is_never_undone_by_a_grid_in_another_spelling():
    study = small_study(grid={"model.train.steps": [1, 2]})
    assert steps(groups(study, **{"models.transformer.train.steps": 3})) == [3]
    assert steps(groups(study, train={"steps": 3})) == [3]
    study["models"].append(transformer(layers=2))
    with pytest.raises(outrange.InputError, match="would undo"):
        groups(study, **{"models.0.train.steps": 3})


def test_each_model_can_tune_its_own_values():
    models = [transformer(), {"name": "user_code:Recurrent"}]
    tune = {"models.0.layers": [1, 2], "models.1.train.steps": [3, 4]}
    found = groups(small_study(models=models, tune=tune))
    assert [[trial.values for trial in group.trials] for group in found] == [
        [{key: value} for value in values] for key, values in tune.items()
    ]


def test_a_size_is_a_table_of_overrides():
    study = small_study(sizes={"paper": {"train": {"steps": 99}}})
    assert steps(groups(study) + groups(study, "paper")) == [6, 99]


def test_eval_settings_choose_splits_and_counts():
    study = small_study(eval={"splits": ["far"], "examples": 5, "examples_by_split": {"far": 2}})
    study["tasks"][0]["eval"] = {"examples": 7}
    (group,) = groups(study)
    assert group.eval.counts(group.trials[0].setup.task) == {"id": 7, "far": 2}


def test_paths_start_at_the_study_file(tmp_path):
    (tmp_path / "rules.py").write_text("def first(a, b, cycle):\n    return a\n")
    text = SMALL_STUDY_TOML.replace("cycles = 1", 'cycles = 1\nrule = "rules.py:first"')
    (tmp_path / "study.toml").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    (group,) = groups(tmp_path / "study.toml")
    assert group.trials[0].setup.task.solve("12+5=").target == "12"


def test_values_after_set():
    typed = ["a=1", "b=1e-3", "c=rope", "d=[0,1]", "e=[id, far]", "f = true", "g={square=[1,2]}"]
    assert list(parse_assignments(typed).values()) == [
        *(1, 0.001, "rope", [0, 1], ["id", "far"], True, {"square": [1, 2]})
    ]


def test_a_shown_study_is_the_built_in_one(tmp_path):
    (tmp_path / "copy.toml").write_text(outrange.show("quickstart"))
    assert groups(tmp_path / "copy.toml") == groups("quickstart")


def two_tasks(*only_for):
    tasks = [{"name": "periodic"}, {"name": "doubling", "label": "twice"}]
    models = [transformer(label=str(n), only_for=names) for n, names in enumerate(only_for)]
    return small_study(tasks=tasks, models=models)


def test_a_model_can_be_for_some_tasks_only():
    found = groups(two_tasks(["twice"], ["periodic", "doubling"]))
    assert [(group.task_label, group.model_label) for group in found] == [
        ("periodic", "1"),
        ("twice", "0"),
        ("twice", "1"),
    ]


def test_a_model_can_leave_some_tasks_out():
    study = two_tasks(["periodic", "twice"], ["periodic", "twice"])
    study["models"][0]["not_for"] = ["twice"]
    study["models"][1] = transformer(label="1", not_for=["periodic"])
    assert [group.label for group in groups(study)] == ["0 on periodic", "1 on twice"]
    for wrong, message in (["twise"], "not_for: .*twice"), (["periodic", "twice"], "no task"):
        study["models"][0]["not_for"] = wrong
        with pytest.raises(outrange.InputError, match=message):
            groups(study)


@pytest.mark.parametrize(
    ("only_for", "message"),
    [(["twise"], "twice"), ("twice", "needs names"), (["twice"], "no model runs on the task")],
)
def test_only_for_leaves_nothing_out_silently(only_for, message):
    with pytest.raises(outrange.InputError, match=message):
        groups(two_tasks(only_for))


@pytest.mark.parametrize("model", [entry.name for entry in outrange.catalog("models")])
def test_shown_options_are_the_defaults(model):
    task = "numeric" if model == "hybrid" else "coper"
    shown = tomllib.loads(outrange.show(f"tasks.{task}") + outrange.show(f"models.{model}"))
    required = {"checkpoint": "owner/name"} if model == "hf" else {}
    shown["models"][0] |= required
    bare = {"tasks": [{"name": task}], "models": [{"name": model, **required}]}
    first, second = (groups({"name": "x", "seeds": [0], **tables}) for tables in (shown, bare))
    assert first == second


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["train.stesp=5"], "[train]: unknown key 'stesp'. Did you mean 'steps'?"),
        (["models.0.widht=5"], "unknown key 'widht'. Did you mean 'width'?"),
        (["tasks.rules=add"], "unknown key 'rules'. Did you mean 'rule'?"),
        (["models.7.width=8"], "unknown model '7'"),
        (["seed=[1]"], "unknown key 'seed'. Did you mean 'seeds'?"),
        (["eval.exampels=5"], "[eval]: unknown key 'exampels'"),
        (["models.heads=3"], "heads = 3 do not divide width = 16. Make width a multiple of 6"),
        (["models.heads=16"], "cannot each take pairs (for rope)"),
        (["tasks.hollow=[]"], "the split 'hollow' is empty: it has no pair of periods. Name some"),
        (["tasks.whole_range=[2,4]"], "'extrapolation' is empty"),
        (["tasks.hollow={square=[2,4]}"], "'id' is empty: it has no pair of periods. Widen"),
        (["tasks.hollow=[[9,9]]"], "[9, 9] lies outside train_range [2, 4]"),
        (["tasks.train_range=[4,2]"], "[4, 2] is empty. Put the lower bound first"),
        (["tasks.rule=conv"], "unknown rule 'conv'"),
        (
            ["models.position=learned", "models.max_positions=25"],
            "split 'extrapolation': it needs 30 positions, and only 25 are learned. Set max_pos",
        ),
        (["models.random_offset=true"], 'Set position = "learned"'),
        (["models.width=16384", "models.layers=200"], "past the limit"),
        (["eval.splits=[near]"], "unknown split 'near'"),
        (["eval.splits=[val]"], "'val' is not a test split"),
        (["eval.examples=0"], "examples cannot hold 0"),
        (["train.steps=true"], "steps cannot hold True"),
        (["train.learning_rate=nan"], "learning_rate cannot hold nan"),
        (["seeds=[1,1]"], "repeated seed"),
        (["seeds=[]"], "seeds cannot hold []"),
        (["verdict.memorized=0.95"], "memorized is above generalizes"),
        (["steps"], "not of the form KEY=VALUE"),
        (["train.steps=" + "[" * 20 + "]" * 20], "nested deeper than the limit"),
        (["steps=5"], "as in train.steps"),
        (["tasks.train_examples=20000000"], "train_examples cannot hold 20000000"),
        (["grid.models.width=[8,16]", "tune.models.0.width=[8,16]"], "overlap. Remove one"),
        (["tune.models.name=[orbit,transformer]"], "Add a [[models]] for each"),
        (["models=[{name='orbit'}]", "tune.models.prune=[0,1]"], "does not change training"),
        (["models=[{name='user_code:NoGradient'}]"], "no gradient reaches"),
        (["models.position=none", "models.mixer=user_code:PeekingFromZero"], "it sees the future"),
        (["grid.train.steps=5"], "needs a list of values"),
        (["tune.task.cycles=[1,2]"], "[tune] cannot vary task.cycles"),
        (
            [
                "models=[{name='transformer'},{name='user_code:Recurrent'}]",
                "tune.model.layers=[1,2]",
            ],
            "some models 1 trials and others 2",
        ),
        ([f"grid.train.{key}={list(range(1, 400))}" for key in ("steps", "batch_size")], "limit"),
        (["models=[{name='transformr'}]"], "Did you mean 'transformer'?"),
        (["models=[{width=8}]"], "entry 1 has no name"),
        (["models=[{name='absent.py:Model'}]"], "absent.py: No such file"),
        (["models=[{name='user_code:Absent'}]"], "unknown class or function 'Absent'"),
        (["models=[{name='user_code:Line'}]"], "is not a model"),
        (["models=[{name='user_code:LinearRegressor'}]"], "is for regression tasks"),
        (["models=[{name='user_code:WrongShape'}]"], "its output has the shape"),
        (["models=[{name='user_code:UndeclaredPromptReader'}]"], "it sees the future"),
        (["models.position=none", f"models.mixer={USER_CODE}:Peeking"], "it sees the future"),
        (
            ["models=[{name='user_code:PromptReader'}]", "train.loss_on=all"],
            "reads the whole prompt",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_studies_are_refused_before_anything_is_written(cli, tmp_path, settings, message):
    (tmp_path / "study.toml").write_text(SMALL_STUDY_TOML)
    options = [f"--set={setting}" for setting in settings]
    code, out, error = cli("run", tmp_path / "study.toml", "--out", tmp_path / "out", *options)
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name = "x"\nseeds = [0\n[[tasks]]', "study.toml is not valid TOML.*line 3"),
        (SMALL_STUDY_TOML.replace("seeds = [0]", ""), "study.toml: the key 'seeds' is missing"),
        ("a = " + "[" * 5000, "nested deeper than the limit"),
        ("#" * 2**21, "larger than the limit of 1 MiB"),
    ],
    ids=range(4),
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(outrange.InputError, match=message):
        groups(tmp_path / "study.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a." * 30000 + "a = 1", "nested deeper than the limit"),
        ("[" + '"a" . ' * 30000 + "a]", "nested deeper than the limit"),
        ("x = {" + "a." * 30000 + "a = 1}", "nested deeper than the limit"),
        ('name = "caf\u00e9\u00a0"\nseeds\u00a0= [0]', "Line 2 has a no-break space"),
        ("name = \u201cmine\u201d", "Line 1 has a curly quote"),
        ('name = "mine\u201d', "not a curly one"),
    ],
    ids=range(6),
)
def test_toml_that_cannot_be_read_says_why(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text, encoding="utf-8")
    with pytest.raises(outrange.InputError, match=message):
        groups(tmp_path / "study.toml")


def test_dots_in_text_and_in_numbers_are_not_depth():
    dots = "a." * 99
    text = f"""a = '''{dots}\n"{dots}'''\nb = "\\"{dots}" # {dots}\nc = {[0.5] * 99}"""
    assert parse_toml(text) == tomllib.loads(text)
