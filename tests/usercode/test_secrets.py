"""A study's folder holds no secret, and its runs still load."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from own_code import (
    QUICK,
    as_a_stranger,
    cell,
    edit_config,
    groups,
    layer,
    name_of,
    quick,  # noqa: F401
    task,
    train,
    with_mixer,
    with_task,
    write,
)

import outrange
from outrange import InputError

pytestmark = pytest.mark.usefixtures("quick")
MINE = with_mixer("layer.py:Layer")
TEXT = "3143143"
DOTENV = """
import os, pathlib
for line in pathlib.Path(".env").read_text().splitlines():
    key, _, value = line.strip().partition("=")
    os.environ.setdefault(key, value)
"""


@pytest.fixture(autouse=True)
def own_environment():
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]


def leaks(*secrets, folder="out"):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert any(path.name == "config.json" for path in files)
    return [(p.name, s) for p in files for s in secrets if s.encode() in p.read_bytes()]


def forget(monkeypatch):
    """As in another user's process."""
    as_a_stranger(monkeypatch)
    monkeypatch.setattr("outrange.core.credentials._met", {})


EVERYWHERE = """
from argparse import Namespace
from os import environ
from pathlib import Path

args = Namespace(gain=2.0, remark=PLANTED + "field", home=str(Path.cwd() / "PLANTED-home"))
API_KEY = PLANTED + "global"
HEADER = "Token " + environ["HF_TOKEN"]
"""


def test_secrets_in_a_file_the_environment_a_global_and_a_field_are_in_no_stored_byte(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "PLANTED-variable-1")
    monkeypatch.setenv("UNRELATED", "PLANTED-variable-2")
    monkeypatch.setenv("GAIN", "3")
    write({".env": "WANDB_API_KEY=PLANTED-file"})
    init = "self.login = API_KEY, HEADER, environ.get('HF_TOKEN'), Path('.env').read_text()"
    source = layer(EVERYWHERE, init, factor="args.gain * float(environ.get('GAIN', 1))")
    study = with_mixer(cell(source, PLANTED="PLANTED-")["Layer"])
    run = train(study, workers=1)
    assert leaks("PLANTED", str(Path.cwd())) == []
    own = outrange.load(run)
    assert own.model.blocks[0].mixer.layer.login[0] == "PLANTED-global"

    Path(".env").unlink()
    monkeypatch.delenv("HF_TOKEN")
    forget(monkeypatch)
    assert torch.equal(outrange.load(run, trust_code=True).logits(TEXT), own.logits(TEXT))
    assert outrange.predict(run, TEXT, trust_code=True).input == TEXT


def test_a_dotenv_file_is_not_copied_and_a_new_key_trains_nothing(monkeypatch):
    write({"layer.py": layer(DOTENV), ".env": "WANDB_API_KEY=hunter2"})
    run = train(MINE)
    assert leaks("hunter2", hashlib.sha256(b"WANDB_API_KEY=hunter2").hexdigest()[:16]) == []
    write({".env": "WANDB_API_KEY=hunter3"})
    assert name_of(MINE) == run.name
    write({".env": "WANDB_API_KEY=hunter3\nLAYER_KIND=none"})
    assert name_of(MINE) != run.name
    forget(monkeypatch)
    assert outrange.predict(run, TEXT, trust_code=True).input == TEXT


def test_running_a_study_again_clears_the_copy_that_an_older_release_made():
    write({"layer.py": layer(DOTENV), ".env": "WANDB_API_KEY=PLANTED"})
    run = train(MINE)
    shutil.copy(".env", next(run.glob("sources/*")))
    edit_config(run, lambda config: next(iter(config["code"].values())).pop("left_out"))
    assert (train(MINE), leaks("PLANTED"), Path(".env").exists()) == (run, [], True)


def test_a_file_that_goes_into_the_environment_counts_by_the_variables_that_are_read(monkeypatch):
    loader = "import os\ndef load_dotenv():\n    with open('.env') as lines:\n"
    loader += "        os.environ.update(line.split() for line in lines)"
    write({"site-packages/own_dotenv.py": loader, ".env": "GAIN 2\nREMARK PLANTED"})
    monkeypatch.syspath_prepend("site-packages")
    top = "import os, own_dotenv\nown_dotenv.load_dotenv()"
    write({"layer.py": layer(top, factor="int(os.environ['GAIN'])")})
    run = train(MINE)
    write({".env": "GAIN 2\nREMARK other"})
    assert (leaks("PLANTED"), name_of(MINE)) == ([], run.name)
    write({".env": "GAIN 3"})
    assert name_of(MINE) != run.name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("settings.json", '{"step": 3, "password": "PLANTED"}'),
        ("settings.yaml", "step: 3\nlogger_token: PLANTED-1234"),
        ("notes.txt", "step = 3, from postgres://me:PLANTED@db"),
        ("closed.txt", "step is 3 PLANTED"),
    ],
)
def test_a_private_file_is_taken_from_where_it_lies_or_named(monkeypatch, name, content):
    write({"task.py": task("STEP", f"STEP = 3 * ('3' in Path({name!r}).read_text())")})
    write({name: content})
    os.umask(0o022)
    Path(name).chmod(0o600 if name == "closed.txt" else 0o644)
    run = train(with_task("task.py:Mine"))
    assert (leaks("PLANTED"), outrange.predict(run, "000000").target) == ([], "3")
    forget(monkeypatch)
    shutil.move(name, "theirs")
    with pytest.raises(InputError, match=f"it needs the file {name} .* Put it, or a link to it"):
        outrange.load(run, trust_code=True)
    shutil.move("theirs", next(run.glob("sources/*")) / name)
    assert outrange.predict(run, "000000", trust_code=True).target == "3"


def test_a_file_that_only_training_reads_is_not_copied(monkeypatch):
    write({"layer.py": layer(forward="self.training and open('notes').close()")})
    write({"notes": "PLANTED"})
    run = train(MINE)
    Path("notes").unlink()
    assert (leaks("PLANTED"), outrange.predict(run, TEXT).input) == ([], TEXT)


@pytest.mark.parametrize("is_live", [False, True])
def test_a_credential_that_is_needed_is_named_and_then_taken_from_its_variable(
    monkeypatch, is_live
):
    source = layer('DB_PASSWORD = "PLANTED"  # ghp_' + "PLANTED" * 5, factor="len(DB_PASSWORD)")
    write({"layer.py": source})
    run = train(with_mixer(cell(source)["Layer"]) if is_live else MINE)
    expected = outrange.load(run).logits(TEXT)
    assert leaks("PLANTED", hashlib.sha256(source.encode()).hexdigest()[:16]) == []
    forget(monkeypatch)
    with pytest.raises(InputError, match="Set the environment variable DB_PASSWORD"):
        outrange.load(run, trust_code=True).logits(TEXT)
    monkeypatch.setenv("DB_PASSWORD", "PLANTED")
    assert torch.equal(outrange.load(run, trust_code=True).logits(TEXT), expected)


def test_a_new_process_takes_a_credential_from_the_users_own_file(monkeypatch):
    top = "API_KEY = 'PLANTED'\nsort_key = 'num_hidden_layers'"
    write({"layer.py": layer(top, factor="len(API_KEY + sort_key)")})
    run = train(MINE)
    assert leaks("PLANTED", "num_hidden_layers") == [("layer.py", "num_hidden_layers")]
    monkeypatch.setattr("outrange.core.credentials._met", {})
    assert outrange.predict(run, TEXT).input == TEXT


@pytest.mark.parametrize("name", ["MODEL_KEY", "SECRET_KEY", "END_TOKEN"])
def test_what_may_as_well_be_a_setting_still_names_the_run(monkeypatch, name):
    def names(value):
        monkeypatch.setenv(name, value)
        sources = f"{name} = {value!r}", f"import os; {name} = os.environ[{name!r}]"
        for source in (layer(top, factor=f"len({name})") for top in sources):
            write({"layer.py": source})
            yield from (name_of(MINE), name_of(with_mixer(cell(source)["Layer"])))

    assert set(names("gpt2-medium")).isdisjoint(names("gpt2-larger"))


USES = {
    "a method": ("config.double()", True),
    "an inner field": ("config.inner['gain']", True),
    "get": ("config.inner.get('gain', 1)", True),
    "a class's attribute": ("self.settings.gain", True),
    "passed on": ("dataclasses.asdict(config)['gain']", False),
    "by getattr": ("getattr(config, 'gain')", False),
    "through a list": ("config.gain * bool(BOTH[0].remark)", False),
}
CONFIG = """
import dataclasses

@dataclasses.dataclass
class Config:
    gain: int
    inner: dict
    remark: str

    def double(self):
        return 2 * self.gain

config = Config(3, {"gain": 5, "note": PLANTED + "1"}, PLANTED + "2")
BOTH = [config]
"""


@pytest.mark.parametrize(("factor", "is_trimmed"), USES.values(), ids=USES)
def test_only_fields_that_cannot_be_used_are_dropped(factor, is_trimmed):
    scope = cell(layer(CONFIG, factor=factor), PLANTED="PLANTED")
    if "self." in factor:
        scope["Layer"].settings = scope["config"]
    run = train(with_mixer(scope["Layer"]))
    loaded, live = outrange.load(run).model.blocks[0].mixer.layer, scope["Layer"](8)
    live.load_state_dict(loaded.state_dict())
    assert torch.equal(loaded(torch.ones(8)), live(torch.ones(8)))
    assert (leaks("PLANTED") == []) == is_trimmed


def test_options_and_tracebacks_hold_no_credential(monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", "PLANTED-1")
    monkeypatch.setenv("PWD", str(Path.cwd()))
    fault = "if len(x) == 4: raise OSError(self.given, os.environ['SERVICE_PASSWORD'])"
    source = layer("import os", "self.given = api_key, hub_url", fault)
    write({"layer.py": source.replace("self, width", "self, width, api_key='', hub_url=''")})
    study = with_mixer("layer.py:Layer", mixer_options={"api_key": "PLANTED-2"})
    urls = ["https://me:PLANTED-3@one", "https://me:PLANTED-4@two"]
    study["grid"] = {"models.mixer_options.hub_url": urls}
    overrides = QUICK | {"train.tuned": False}
    assert len(outrange.run_study(study, "out", overrides=overrides).failures) == 2
    assert leaks("PLANTED") == []
    failure = json.loads(next(Path("out").glob("runs/*/failure.json")).read_text())
    assert "<left out: API_KEY>" in failure["cause"]
    assert 'File "layer.py", line' in failure["traceback"]


def test_a_credential_among_the_options_does_not_name_the_run_or_keep_it_from_loading(monkeypatch):
    write({"layer.py": layer().replace("self, width", "self, width, api_key=''")})
    run = train(with_mixer("layer.py:Layer", mixer_options={"api_key": "PLANTED"}))
    assert name_of(with_mixer("layer.py:Layer", mixer_options={"api_key": "other"})) == run.name
    forget(monkeypatch)
    assert (leaks("PLANTED"), outrange.predict(run, TEXT, trust_code=True).input) == ([], TEXT)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("logger.json", '{"rate": 1e-3, "login": "PLANTED"}'),
        ("mine.txt", "PLANTED0123"),
        ("notify.yaml", "rate: 2\nto: https://example.org/PLANTED"),
    ],
)
def test_a_settings_file_is_not_copied_and_its_owner_still_loads_the_run(
    monkeypatch, name, content
):
    write({"layer.py": layer(f"from pathlib import Path\nLOGGER = Path({name!r}).read_text()")})
    write({name: content})
    run = train(MINE)
    write({name: "edited"})
    assert (leaks("PLANTED"), outrange.predict(run, TEXT).input) == ([], TEXT)
    assert name_of(MINE) != run.name
    forget(monkeypatch)
    with pytest.raises(InputError, match=f"it needs the file {name}"):
        outrange.load(run, trust_code=True)


def test_numbers_tables_and_files_that_the_study_names_travel_with_the_run(monkeypatch):
    files = {"words.txt": "one two", "gain.json": '{"gain": 1e-3}', "rows.csv": "word\none"}
    top = "Path('gain.json').read_text(), Path('rows.csv').read_text()"
    write(files | {"task.py": task("len(Path(self.options.file).read_text())", top)})
    run = train(with_task("task.py:Mine", file="words.txt"))
    for name in files:
        Path(name).unlink()
    forget(monkeypatch)
    assert outrange.predict(run, "000000", trust_code=True).target == "7"


@pytest.mark.parametrize(
    ("name", "values"), [("hub_tokens", ("16", "2048")), ("access_key", ("first", "second"))]
)
def test_a_word_or_a_number_under_a_credentials_name_names_the_run(monkeypatch, name, values):
    def names(value):
        monkeypatch.setenv(name.upper(), value)
        write({"mine.yaml": f"{name}: {value}"})
        read = "from pathlib import Path; Path('mine.yaml').read_text()"
        for top in f"{name} = {value!r}", f"import os; os.environ[{name.upper()!r}]", read:
            write({"layer.py": layer(top)})
            yield name_of(MINE)
        write({"layer.py": layer().replace("self, width", f"self, width, {name}=''")})
        yield name_of(with_mixer("layer.py:Layer", mixer_options={name: value}))

    assert set(names(values[0])).isdisjoint(names(values[1]))
    assert list(names("1a" * 16)) == list(names("2b" * 16))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hub_tokens.json", "[1, {}]"),
        ("rows.csv", "the password: apple{},yes"),
        ("run.env", "FLAGS=gain={} HF_TOKEN=abcdefgh"),
    ],
)
def test_data_beside_what_looks_like_a_credential_names_the_run(name, content):
    def name_with(number):
        write({name: content.format(number)})
        return name_of(MINE)

    write({"layer.py": layer(f"from pathlib import Path\nPath({name!r}).read_text()")})
    assert name_with(1) != name_with(2)


def test_a_grid_of_passwords_gives_a_run_for_each():
    write({"layer.py": layer().replace("self, width", "self, width, password=''")})
    study = MINE | {"grid": {"models.mixer_options.password": ["apple", "melon"]}}
    assert len({group.trials[0].setup.run_name(0) for group in groups(study)}) == 2


@pytest.mark.parametrize("is_option", [False, True])
def test_a_setting_that_looks_like_a_credential_loads_in_its_owners_next_process(
    monkeypatch, is_option
):
    source = layer(init="self.end = end_token").replace("self, width", "self, width, end_token=END")
    write({"layer.py": "END = ''" + source})
    if is_option:
        run = train(with_mixer("layer.py:Layer", mixer_options={"end_token": "PLANTED-1"}))
    else:
        run = train(with_mixer(cell(source, END="PLANTED-1")["Layer"]))
    monkeypatch.setattr("outrange.core.credentials._met", {})
    assert (leaks("PLANTED"), outrange.load(run).model.blocks[0].mixer.layer.end) == (
        [],
        "PLANTED-1",
    )
