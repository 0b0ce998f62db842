"""Makes tiny Hugging Face checkpoints, and studies that use them."""

import json

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import save_file

from helpers import small_setup, small_study

PIECES = ["</s>", "?", *"0123456789+= \n", "12", "= "]
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
COPY = {"train_lengths": [2, 3], "test_lengths": [[4, 5]]}
SHAPE = {"vocab_size": len(PIECES), "hidden_size": 16, "num_hidden_layers": 2}
ATTENTION = {"intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
TOKENS = "x=+9876543210"
TABLE = "model.embed_tokens.weight"


def random_network(kind, **shape):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.5, eos_token_id=0, tie_word_embeddings=False, **SHAPE, **shape
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="module", name="checkpoint")
def checkpoint_fixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    random_network("llama", max_position_embeddings=256, **ATTENTION).save_pretrained(folder)
    ids = {piece: number for number, piece in enumerate(PIECES)}
    merges = [("1", "2"), ("=", " ")]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token="?"))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="</s>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    return folder


def study_of(checkpoint, task=COPY, **options):
    return {
        "name": "lm",
        "seeds": [0],
        "tasks": [{"name": "copy", **task}],
        "models": [{"name": "hf", "checkpoint": str(checkpoint), **options}],
        "eval": {"examples": 12},
    }


def change_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def write_checkpoint(folder, width=16, seed=0, tokens=TOKENS, file="model.safetensors"):
    """Gives the rows of Coper's symbols, in Coper's order."""
    folder.mkdir(exist_ok=True)
    words = tokenizers.models.WordLevel({token: n for n, token in enumerate(tokens)}, "x")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))
    table = torch.randn(len(tokens), width, generator=torch.manual_seed(seed)).bfloat16()
    save_file({"lm_head.weight": -table, TABLE: table}, folder / file)
    return table[[tokens.find(s) for s in small_setup().task.vocabulary.symbols]].float()


def study_with(embedding):
    study = small_study()
    study["models"][0]["embedding"] = str(embedding)
    return study
