"""Checkpoints on the Hugging Face hub or in a folder: their names, digests and embedding rows."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from outrange.core.errors import InputError, first_line, import_extra

TOKENIZER, WEIGHTS, INDEX = "tokenizer.json", "model.safetensors", "model.safetensors.index.json"
_TABLE_NAMES = (
    *("embed_tokens.weight", "wte.weight", "word_embeddings.weight", "embed_in.weight"),
    *("tok_embeddings.weight", "embeddings.weight", "shared.weight"),
)
COMMIT = "[0-9a-f]{40}"
FindFile = Callable[[str], Path]


def resolve_checkpoint(name: str, base: Path) -> str | None:
    """A folder as an absolute path, the hub's owner/name as it is, and None for anything else."""
    folder = base / Path(name).expanduser()
    if name.startswith((".", "~", "/")) or (name and folder.is_dir()):
        return str(folder.resolve())
    return name if re.fullmatch(r"[\w.-]+/[\w.-]+(@\S+)?", name) else None


def pretrained_rows(checkpoint: str, symbols: tuple[str, ...]) -> Tensor:
    """One row for each symbol. Only those rows are read from the file."""
    with _explained(checkpoint):
        tokenizers = import_extra("tokenizers", "hf")
        find = _in_folder(checkpoint) if Path(checkpoint).is_absolute() else _on_hub(checkpoint)
        tokenizer = tokenizers.Tokenizer.from_file(str(find(TOKENIZER)))
        # One symbol at a time: in a string, neighbors such as "=-" can merge into one token.
        ids = [tokenizer.token_to_id(symbol) for symbol in symbols]
        if None in ids:
            raise InputError(f"it has no single token for {symbols[ids.index(None)]!r}")
        with safe_open(_file_with_table(find), "pt") as file:
            table = file.get_slice(_table_name(file.keys()))
            return torch.stack([table[row].float() for row in ids])


def is_changeable(checkpoint: str) -> bool:
    """Tell whether this is a name on the hub that may come to stand for other files."""
    return not (Path(checkpoint).is_absolute() or re.search(f"@{COMMIT}$", checkpoint))


def fetch_rows(checkpoint: str) -> Path:
    """Give the folder of the hub's cache that has a checkpoint's tokenizer and embedding rows."""
    with _explained(checkpoint):
        import_extra("tokenizers", "hf")  # before the download
        find = _on_hub(checkpoint)
        _file_with_table(find)
        return find(TOKENIZER).parent


def digest_of(folder: str) -> str:
    find = _in_folder(folder)
    with _explained(folder):
        files = find(TOKENIZER), _file_with_table(find)
        return "".join(_file_digest(file, file.stat().st_mtime_ns) for file in files)


def files_digest(files: Iterable[Path]) -> str:
    each = [(file.name, _file_digest(file, file.stat().st_mtime_ns)) for file in sorted(files)]
    return hashlib.sha256(json.dumps(each).encode()).hexdigest()[:16]


@lru_cache
def _file_digest(path: Path, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _file_with_table(find: FindFile) -> Path:
    try:
        return find(WEIGHTS)
    except FileNotFoundError as missing:
        try:
            files = json.loads(find(INDEX).read_bytes())["weight_map"]
        except FileNotFoundError:
            raise missing from None
    return find(files[_table_name(files)])


def _table_name(names: Iterable[str]) -> str:
    tables = (name for end in _TABLE_NAMES for name in names if f".{name}".endswith(f".{end}"))
    if (name := next(tables, None)) is None:
        raise InputError(f"none of its tensors has a name that ends in {', '.join(_TABLE_NAMES)}")
    return name


def _in_folder(folder: str) -> FindFile:
    def find(name: str) -> Path:
        if not Path(folder, name).is_file():
            is_folder = Path(folder).is_dir()
            raise FileNotFoundError(f"it has no {name}" if is_folder else "there is no such folder")
        return Path(folder, name)

    return find


def _on_hub(checkpoint: str) -> FindFile:
    hub = import_extra("huggingface_hub", "hf")
    repository, _, revision = checkpoint.partition("@")

    def find(name: str) -> Path:
        try:
            return Path(hub.hf_hub_download(repository, name, revision=revision or None))
        except hub.errors.EntryNotFoundError as error:
            raise FileNotFoundError(f"{name}: {error}") from error

    return find


def _explained(checkpoint: str) -> AbstractContextManager[None]:
    return explained(
        f"cannot take embedding rows from {checkpoint}",
        "Set embedding to learned, to frozen-random, or to another checkpoint or folder with "
        f"{TOKENIZER} and safetensors weights.",
    )


@contextmanager
def explained(failure: str, mend: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hugging Face libraries share no kind of error
        raise InputError(f"{failure}: {first_line(error)}. {mend}") from error
