"""Loads a causal language model from the hub or a folder, without running any code of its own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, import_extra
from outrange.models.pretrained.checkpoints import INDEX, WEIGHTS, explained, files_digest

# All that is downloaded, and all that a folder is known by: no Python file, and no pickle.
FILES = ("*.json", "*.jinja", "*.model", "merges.txt", "vocab.txt", "model*.safetensors")
# Their next token is not what `forward` gives at the last place.
_OTHER_DECODING = ("cpmant", "xlm", "xlnet")
_MEND = (
    "Set checkpoint to the owner/name or the folder of a causal language model with safetensors "
    "weights, a tokenizer, and an architecture that transformers has built in."
)


def model_digest(folder: str) -> str:
    with explained(f"cannot load {folder}", _MEND):
        weights = _weight_files(Path(folder))
        return files_digest({*weights, *(f for name in FILES for f in Path(folder).glob(name))})


def fetch_model(checkpoint: str) -> Path:
    """Give a model's folder. For a model on the hub, it is in the hub's cache."""
    if Path(checkpoint).is_absolute():
        return Path(checkpoint)
    hub, (name, _, revision) = import_extra("huggingface_hub", "hf"), checkpoint.partition("@")
    wanted = {"allow_patterns": list(FILES), "ignore_patterns": ["*/*"]}
    with _quiet(), explained(f"cannot load {checkpoint}", _MEND):
        return Path(hub.snapshot_download(name, revision=revision or None, **wanted))


def load_language_model(checkpoint: str, dtype: str) -> tuple[Any, Any]:
    """The network and its tokenizer."""
    transformers, folder = import_extra("transformers", "hf"), fetch_model(checkpoint)
    with explained(f"cannot load {checkpoint}", _MEND), _quiet():
        _weight_files(folder)
        _check_config(folder, transformers.CONFIG_MAPPING)
        local = {"trust_remote_code": False, "local_files_only": True}
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
        if not tokenizer.encode("0", add_special_tokens=False):  # one is made up where none is
            raise InputError("it has no tokenizer")
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            # Read apart, so that the settings below come after every key of its file.
            config=transformers.AutoConfig.from_pretrained(folder, **local),
            dtype=dtype,
            use_safetensors=True,
            # A config could name a kernel for these, which would be fetched and run.
            attn_implementation=None,
            experts_implementation=None,
            output_loading_info=True,
            **local,
        )
        if missing := report["missing_keys"]:  # they would be left random
            raise InputError(f"its weights lack {min(missing)}")
    return network, tokenizer


def _weight_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError("there is no such folder")
    names = {WEIGHTS}
    if not (folder / WEIGHTS).is_file() and (folder / INDEX).is_file():
        names = set(json.loads((folder / INDEX).read_bytes())["weight_map"].values())
    for name in sorted(names):
        if not name.endswith(".safetensors"):
            raise InputError(f"its weights lie in {name}, which is not a safetensors file")
        if not (folder / name).is_file():
            raise InputError(f"it has no {name}")
    return [folder / name for name in names]


def _check_config(folder: Path, known_types: Any) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    if config.get("model_type") not in known_types and "auto_map" in config:
        raise InputError("it needs code of its own, which is never run")
    if config.get("quantization_config"):
        raise InputError("it is quantized, and transformers may fetch and run kernels for that")
    if "transformers_weights" in config or (folder / "adapter_config.json").exists():
        raise InputError(f"it names weights other than {WEIGHTS}, as an adapter does")
    if any(name.endswith("MaskedLM") for name in config.get("architectures") or []):
        raise InputError("it is a masked language model")
    if config.get("model_type") in _OTHER_DECODING:
        raise InputError(f"{config['model_type']} is not decoded as a causal language model is")


@contextmanager
def _quiet() -> Iterator[None]:
    """Without a progress bar for each time that the weights are read."""
    logging = import_extra("transformers", "hf").logging
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()
