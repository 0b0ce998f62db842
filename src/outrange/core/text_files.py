"""Reading a user's text."""

from pathlib import Path
from typing import BinaryIO

from outrange.core.errors import InputError


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path), max_bytes)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error


def read_stream(stream: BinaryIO, name: str, max_bytes: int) -> str:
    content = stream.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(f"{name} is larger than the limit of {max_bytes // 2**20} MiB.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
