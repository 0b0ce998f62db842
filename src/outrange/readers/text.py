"""Reading a user's file, up to a limit on its size."""

import bz2
import gzip
import json
import lzma
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from outrange.core.errors import InputError, first_line


def _open_zstandard(file: IO[bytes]) -> Any:
    import pyarrow  # slow to import

    return pyarrow.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


def read_text(path: Path, max_bytes: int) -> str:
    return decode(read_bytes(path, max_bytes), str(path))


def split_lines(text: str) -> list[str]:
    """Split at any system's line ends. `str.splitlines` would also split at marks within a cell."""
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Read a file, unpacked if its name says it is compressed. Both sizes keep the limit."""
    unpack = _UNPACKERS.get(path.suffix.lower())
    try:
        with path.open("rb") as file:
            check_size(os.fstat(file.fileno()).st_size, str(path), max_bytes)
            return read_stream(unpack(file) if unpack else file, str(path), max_bytes)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"cannot read {path}: {cause}. Check the path.") from error
        raise InputError(f"cannot unpack {path}: {first_line(error)}. Save it again.") from error


def read_stream(stream: IO[bytes], name: str, max_bytes: int) -> bytes:
    content = stream.read(max_bytes + 1)
    check_size(len(content), name, max_bytes)
    return content


def check_size(size: int, name: str, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(f"{name} is larger than the limit of {max_bytes // 2**20} MiB.")


def decode(content: bytes, name: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, whichever the first bytes show."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
