"""The model `hf`, on tiny random checkpoints that are made here. The hub is a stand-in."""

import json
import pickle
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from small_checkpoints import (
    ATTENTION,
    COPY,
    PIECES,
    change_config,
    checkpoint_fixture,  # noqa: F401
    random_network,
    study_of,
)

import outrange
from helpers import SMALL_TASK
from outrange import InputError
from outrange.core.errors import import_extra
from outrange.models.hf import Decoder, HfOptions, Request
from outrange.models.pretrained import pretrained_rows
from outrange.runs.setups import Component, Setup


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "copy")


def setup_of(checkpoint, task="copy", **options):
    task_options = {"copy": COPY, "coper": SMALL_TASK}.get(task, {})
    return Setup(
        Component.resolve("task", task, task_options, Path.cwd()),
        Component.resolve("model", "hf", {"checkpoint": str(checkpoint), **options}, Path.cwd()),
        None,
    )


def loaded(setup, seed=0):
    model = setup.new_model(seed)
    model.load_pretrained()
    return model


@pytest.mark.parametrize(
    ("kind", "shape", "shares_the_start"),
    [
        ("llama", ATTENTION, True),
        ("mistral", {**ATTENTION, "sliding_window": 4}, True),
        ("mamba", {"state_size": 4}, False),
    ],
)
def test_batches_decode_as_each_row_alone_and_read_each_token_once(kind, shape, shares_the_start):
    network, read = random_network(kind, **shape), []
    expected = decoded_slowly(network)
    assert len({token for row in expected for token in row}) > 3

    network.get_input_embeddings().register_forward_hook(lambda _, x, __: read.append(x[0].shape))
    assert decoded(network) == expected
    assert max(rows for rows, _ in read) == 3
    each_once, start = sum(map(len, PROMPTS)) + sum(COUNTS) - len(PROMPTS), 6
    saved = (len(PROMPTS) - 1) * start if shares_the_start else -start
    assert sum(rows * time for rows, time in read) == each_once - saved


MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 4}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
HYBRID = {**ATTENTION, "layer_types": ["linear_attention", "full_attention"], "head_dim": 8}
ARCHITECTURES = {
    "bamba": {**ATTENTION, **MAMBA, "attn_layer_indices": [1]},
    "minimax": {**HYBRID, **EXPERTS, "block_size": 4},
    "falcon_h1": {**ATTENTION, **MAMBA, "mamba_d_ssm": 32},
    "jamba": {
        **ATTENTION,
        "attn_layer_offset": 1,
        "attn_layer_period": 2,
        "num_experts": 2,
        "use_mamba_kernels": False,
    },
    "lfm2": {**ATTENTION, "layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 4, "head_dim": 8, "n_groups": 1, "state_size": 4, "chunk_size": 4},
    "rwkv": {},
    "mixtral": {**ATTENTION, **EXPERTS},
    "gemma2": {**ATTENTION, "head_dim": 8, "sliding_window": 4},
    "qwen3": {**ATTENTION, "head_dim": 8},
    "gpt2": {"num_attention_heads": 2, "bos_token_id": 0},
    "gpt_neox": {"num_attention_heads": 2, "intermediate_size": 16},
    "opt": {"num_attention_heads": 2, "ffn_dim": 16, "word_embed_proj_dim": 16, "init_std": 0.5},
    "bloom": {"num_attention_heads": 2},
}
PROMPTS = [[3, 4, 5, 6, 7, 8, *rest] for rest in ([9, 2, 4, 11], [2], [5, 5], [7], [12, 3, 3])]
COUNTS = [2, 6, 1, 4, 5]


def decoded(network):
    requests = [
        Request(prompt, lambda written, count=count: len(written) == count)
        for prompt, count in zip(PROMPTS, COUNTS, strict=True)
    ]
    return Decoder(network).generate(requests, batch_size=3)


@torch.no_grad()
def decoded_slowly(network):
    rows = [list(prompt) for prompt in PROMPTS]
    for row, count in zip(rows, COUNTS, strict=True):
        for _ in range(count):
            row.append(int(network(torch.tensor([row])).logits[0, -1].argmax()))
    return [row[-count:] for row, count in zip(rows, COUNTS, strict=True)]


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_answers_are_those_of_generate(kind):
    network = random_network(kind, **ARCHITECTURES[kind])
    network.generation_config.eos_token_id = network.generation_config.pad_token_id = None
    expected = [
        network.generate(torch.tensor([prompt]), max_new_tokens=count)[0, -count:].tolist()
        for prompt, count in zip(PROMPTS, COUNTS, strict=True)
    ]
    assert len({token for row in expected for token in row}) > 2
    assert decoded(network) == expected


@pytest.mark.parametrize("switch", [6, 9])
def test_positions_that_change_past_a_length_are_computed_anew(switch):
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "factor": 4.0}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": switch, **factors}
    network = random_network(
        "llama", max_position_embeddings=4 * switch, rope_parameters=rope, **ATTENTION
    )
    assert decoded(network) == decoded_slowly(network)


@pytest.mark.parametrize(
    ("task", "question", "reply", "answer"),
    [
        ("copy", "1 2 =", " 1 2\n3", "1 2 <end>"),
        ("copy", "1 2 =", " 1 2</s>3", "1 2 <end>"),
        ("copy", "1 2 =", " 1\n", "1 <end>"),
        ("copy", "1 2 =", " 1 2 2 2 2 2 2 2 2", "1 2 2"),
        ("copy", "1 2 =", " 12\n", "12 <end>"),
        ("copy", "1 2 =", " 1 " + "2" * 20, "1 " + "2" * 10),
        ("coper", "01+11=", "1299999", "12"),
        ("coper", "01+11=", "1\n2", "1"),
    ],
)
def test_a_reply_is_read_as_text(checkpoint, task, question, reply, answer):
    setup = setup_of(checkpoint, task, shots=0)
    model, example = loaded(setup), setup.task.solve(question)
    script = iter([0, *model.tokenizer.encode(reply)])  # the first pass only reads the prompt
    model.network.lm_head.register_forward_hook(
        lambda _, __, logits: torch.eye(len(PIECES))[next(script)].expand_as(logits)
    )
    assert model.predict([example]) == [outrange.Prediction(answer, answer)]
    assert ("cut at the right length" in model.built_in) == (task == "coper")


def test_prompts_follow_the_seed_and_the_options(checkpoint):
    setup = setup_of(checkpoint, shots=2)
    question = setup.task.solve("7 7 =")
    for seed in 0, 1:
        a, b = (shot.input[:-2] for shot in outrange.sample("copy", "train", 2, seed, COPY))
        assert setup.new_model(seed).prompt(question) == f"{a} = {a}\n{b} = {b}\n7 7 ="
    told = setup_of(checkpoint, shots=0, instruction="Copy.").new_model(0)
    assert told.prompt(question) == "Copy.\n7 7 ="
    assert "instruction" in told.built_in
    chat = loaded(setup_of(checkpoint, shots=1, instruction="Copy.", chat=True), seed=1)
    assert (
        chat.prompt(question) == f"[system]Copy.\n[user]{a} =[assistant]{a}[user]7 7 =[assistant]"
    )


def test_dtype_and_batch_size_reach_the_network(checkpoint):
    setup = setup_of(checkpoint, dtype="bfloat16", batch_size=2)
    model, seen = loaded(setup), set()
    model.network.lm_head.register_forward_hook(lambda _, __, y: seen.add((len(y), y.dtype)))
    model.predict(setup.task.sample("id", 4, 0))
    assert seen == {(1, torch.bfloat16), (2, torch.bfloat16)}


def test_a_study_reports_its_parameters_and_counts_the_shots(checkpoint, tmp_path, no_figures):
    task = {**COPY, "symbols": 2}  # so few inputs that the splits share them
    study = study_of(checkpoint, task, shots=3)
    (group,) = outrange.run_study(study, tmp_path, progress=False).summary.groups
    weights = load_file(checkpoint / "model.safetensors")
    assert (group.parameters, group.examples_seen) == (sum(map(torch.numel, weights.values())), 3)
    shots = {shot.input for shot in outrange.sample("copy", "train", 3, 0, task)}
    repeats = sum(e.input in shots for e in outrange.sample("copy", "id", 12, 0, task))
    assert group.overlap == {"id": pytest.approx(repeats / 12), "4-5": 0}
    assert repeats
    run = tmp_path / "runs" / group.runs[0].run
    row = pd.read_parquet(next(run.glob("tests/*.parquet"))).iloc[0]
    assert outrange.predict(run, row["input"]).answer == row["pred"]


def test_a_folder_is_known_by_its_content(checkpoint, folder):
    name = setup_of(checkpoint).run_name(0)
    assert setup_of(folder, batch_size=5).run_name(0) == name
    change_config(folder, rms_norm_eps=0.1)
    assert setup_of(folder).run_name(0) != name


def test_the_hub_is_asked_only_by_a_run_and_for_no_code(checkpoint, monkeypatch):
    asked = []

    def download(name, **options):
        asked.append((name, options["revision"]))
        files = ["model.safetensors", "modeling.py", "pytorch_model.bin", "onnx/config.json"]
        patterns = {key: options[key] for key in ("allow_patterns", "ignore_patterns")}
        asked.extend(huggingface_hub.utils.filter_repo_objects(files, **patterns))
        return checkpoint

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert outrange.plan_study(study_of("owner/name@v2")).checkpoints == ["owner/name@v2"]
    assert asked == []
    loaded(setup_of("owner/name@v2"))
    assert asked == [("owner/name", "v2"), "model.safetensors"]


def test_code_that_a_checkpoint_names_is_not_run(folder):
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    kernels = ["attn_implementation", "_attn_implementation", "_attn_implementation_internal"]
    change_config(folder, auto_map=own, **dict.fromkeys(kernels, "eager"))
    network = loaded(setup_of(folder)).network
    assert type(network) is transformers.LlamaForCausalLM
    assert network.config._attn_implementation == "sdpa"  # the config could have named a kernel


def leaves_a_mark(folder):
    """Code, a pickle and a template, each of which would make the file `ran` if it were run."""
    mark = folder / "ran"

    class Marking:
        def __reduce__(self):
            return Path.touch, (mark,)

    (folder / "custom_generate").mkdir()
    for name in "own.py", "__init__.py", "custom_generate/generate.py":
        (folder / name).write_text(f"open({str(mark)!r}, 'w').close()")
    for name in "pytorch_model.bin", "training_args.bin", "tokenizer.pkl", "vocab.bin":
        (folder / name).write_bytes(pickle.dumps(Marking()))
    opening = f"cycler.__init__.__globals__.__builtins__.open({str(mark)!r}, 'w').close()"
    (folder / "chat_template.jinja").write_text("{{ " + opening + " }}")
    return mark


@pytest.mark.parametrize("tokenizer_class", ["TokenizersBackend", "Own"])
def test_no_tokenizer_pickle_or_generation_code_is_run(folder, tokenizer_class):
    mark, file = leaves_a_mark(folder), folder / "tokenizer_config.json"
    own = {"auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}, "trust_remote_code": True}
    named = {**own, "tokenizer_class": tokenizer_class}
    file.write_text(json.dumps(json.loads(file.read_text()) | named))
    change_config(folder, trust_remote_code=True, auto_map={"AutoModelForCausalLM": "own.Own"})
    setup = setup_of(folder, shots=1)
    refused = pytest.raises(InputError, match="custom code")
    with refused if tokenizer_class == "Own" else nullcontext():
        assert len(loaded(setup).predict(setup.task.sample("id", 2, 0))) == 2
    assert len(pretrained_rows(str(folder), ("1", "2"))) == 2
    assert not mark.exists()


def test_a_chat_template_cannot_reach_python_and_a_pickle_is_not_an_embedding(folder):
    mark = leaves_a_mark(folder)
    with pytest.raises(InputError, match=r"chat template failed.*unsafe"):
        loaded(setup_of(folder, chat=True))
    (folder / "model.safetensors").unlink()
    index = {"weight_map": {"model.embed_tokens.weight": "pytorch_model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="cannot take embedding rows"):
        pretrained_rows(str(folder), ("1", "2"))
    assert not mark.exists()


def without(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def configured(**changes):
    return lambda folder: change_config(folder, **changes)


def pickled(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def pickled_in_shards(folder):
    pickled(folder)
    index = {"weight_map": {"lm_head.weight": "pytorch_model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def headless(folder):
    weights = load_file(folder / "model.safetensors")
    body = {name: value.clone() for name, value in weights.items() if name != "lm_head.weight"}
    save_file(body, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "options", "cause"),
    [
        (shutil.rmtree, {}, "there is no such folder"),
        (pickled, {}, "it has no model.safetensors"),
        (pickled_in_shards, {}, "not a safetensors file"),
        (headless, {}, "its weights lack lm_head.weight"),
        (without("tokenizer.json", "tokenizer_config.json"), {}, "cannot load.*tokenizer"),
        (configured(model_type="own", auto_map={}), {}, "needs code of its own"),
        (configured(quantization_config={"quant_method": "fp8"}), {}, "it is quantized"),
        (configured(transformers_weights="adapter_model.bin"), {}, "names weights other than"),
        (configured(architectures=["BertForMaskedLM"]), {}, "masked language model"),
        (configured(model_type="xlnet"), {}, "not decoded as a causal language model"),
        (without("chat_template.jinja"), {"chat": True}, "Set chat = false"),
        (without(), {"shots": 100}, "context window of 256. Set fewer shots"),
        (without(), {"shots": 10_001}, "shots cannot hold"),
    ],
)
def test_what_cannot_run_is_refused_before_the_study(folder, tmp_path, spoil, options, cause):
    spoil(folder)
    with pytest.raises(InputError, match=cause):
        outrange.run_study(study_of(folder, **options), tmp_path / "out", progress=False)
    assert not (tmp_path / "out").exists()


def test_an_example_past_the_context_window_is_refused(checkpoint):
    setup = setup_of(checkpoint, shots=0)
    with pytest.raises(InputError, match="take 281 tokens, past the model's context window"):
        loaded(setup).predict([setup.task.solve("7 " * 70)] * 2)


def test_a_task_of_numbers_and_a_name_with_no_owner_are_refused(checkpoint):
    with pytest.raises(InputError, match="lines of symbols"):
        setup_of(checkpoint, "numeric").new_model(0)
    with pytest.raises(InputError, match="owner/name"):
        setup_of("gpt2")


def test_a_missing_extra_is_installed_by_its_own_requirements(monkeypatch):
    declared = ["numpy>=2", "transformers>=5.0; extra == 'hf'", 'dask; extra == "dask"']
    monkeypatch.setattr("importlib.metadata.requires", lambda name: declared)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r'pip install .*"transformers>=5.0"$') as refusal:
        import_extra("transformers", "hf")
    assert sys.executable in str(refusal.value)
    assert '"numpy' not in str(refusal.value)
    assert '"dask' not in str(refusal.value)


def test_a_released_run_keeps_its_name_and_is_tested_again():
    options = HfOptions.parse({"checkpoint": "owner/name"})
    released = {"shots": 8, "instruction": "", "checkpoint": "owner/name", "chat": False}
    released |= {"dtype": "float32"}
    assert options.values_in_run_name() == released
    assert options.values_in_test_name().items() > (released | {"batch_size": 32}).items()
