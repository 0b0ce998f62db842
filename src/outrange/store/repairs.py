"""Finds a run's files that were cut off, as by a broken copy, and takes away what rests on them.

It reads only small files and the ends of large ones, since every command does it for every run.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from zipfile import is_zipfile

from safetensors import SafetensorError, safe_open

from outrange.store.folders import RunFolder, StudyFolder

_TRAINING = ("fit.json", "weights.safetensors")
_TEST = (".json", ".parquet", ".attention.npz")
_CONSEQUENCES = {
    **dict.fromkeys(_TRAINING, "the run is trained again"),
    "curves.csv": "it is set aside as curves.damaged, and the report leaves out these curves",
    "checkpoint.safetensors": "training starts over",
    "config.json": "it is written again",
    "environment.json": "the record of the machine that trained the run is lost",
    "failure.json": "the cause of the last failure is lost",
}


def repair_study(folder: StudyFolder) -> list[str]:
    """A notice for each repair."""
    path = folder.path / "study.json"
    if not (folder.has_runs() and path.exists() and _is_cut(path, None)):
        return []
    path.unlink(missing_ok=True)
    return [f"{path} was damaged, so it is written again"]


def repair_run(folder: RunFolder) -> list[str]:
    """A notice for each repair. What is taken away then counts as not done yet."""
    if not any(_damaged(folder)):
        return []
    notices = []
    with folder.locked():
        while path := next(_damaged(folder), None):
            if path.name in _TRAINING:
                folder.forget_training()
            elif path.name == "curves.csv":  # not worth a training run
                path.replace(path.with_suffix(".damaged"))
            elif path.parent != folder.path:
                for end in _TEST:
                    path.with_name(path.name.partition(".")[0] + end).unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            consequence = _CONSEQUENCES.get(path.name, "that split is tested again")
            notices.append(f"{path} was damaged, so {consequence}")
    return notices


def _damaged(folder: RunFolder) -> Iterator[Path]:
    for name in _CONSEQUENCES:
        if (path := folder.path / name).exists() and _is_cut(path, folder):
            yield path
    for record in folder.path.glob("tests/*.json"):
        _, examples, attention = (record.with_name(record.stem + end) for end in _TEST)
        for path in record, examples, *[attention] * attention.exists():
            if _is_cut(path, folder) or (path == examples and not path.exists()):
                yield path


def _is_cut(path: Path, folder: RunFolder | None) -> bool:
    try:
        match path.suffix:
            case ".json":
                json.loads(path.read_bytes())
            case ".safetensors":
                with safe_open(path, "numpy"):  # which checks the header against the size
                    pass
            case ".parquet":
                return not _tail(path).endswith(b"PAR1")
            case ".npz":
                return not is_zipfile(path)
            case ".csv" if folder and not _is_cut(path.with_name("fit.json"), None):
                fit, rows = folder.fit(), _tail(path).split(b"\n")
                last = rows[-2] if len(rows) > 1 and not rows[-1] else b""
                return fit is not None and not last.startswith(b"%d,train," % fit.steps)
    except FileNotFoundError:  # another command has just taken it away
        return False
    except (ValueError, SafetensorError):
        return True
    return False


def _tail(path: Path, size: int = 256) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, 2) - size))
        return file.read()
