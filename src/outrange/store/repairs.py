"""Finds a run's damaged files, as after a broken copy, and takes away what rests on them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from zipfile import is_zipfile

from outrange.core.errors import InputError
from outrange.store.checksums import is_intact
from outrange.store.folders import RunFolder, StudyFolder
from outrange.store.records import DamagedError, SplitRecord

_TRAINING = ("fit.json", "weights.safetensors")
_TEST = (".json", ".parquet")
_CONSEQUENCES = {
    **dict.fromkeys(_TRAINING, "the run is trained again"),
    "curves.csv": "it is set aside as curves.damaged, and the report leaves out these curves",
    "checkpoint.safetensors": "training starts over",
    "config.json": "it is written again",
    "environment.json": "the record of the machine that trained the run is lost",
    "progress.json": "it is written again",
    "failure.json": "the cause of the last failure is lost",
    "hub.json": "the run is compared with its checkpoint on the hub",
}


def repair_study(folder: StudyFolder) -> list[str]:
    """A notice for each repair."""
    path = folder.path / "study.json"
    if not (folder.has_runs() and _cannot_be_read(folder.record)):
        return []
    path.replace(path.with_suffix(".damaged"))
    return [f"{path} was damaged, so it is written again"]


def repair_run(folder: RunFolder) -> list[str]:
    """A notice for each repair. What is taken away then counts as not done yet."""
    if (real := folder.path.resolve()).name != folder.path.name:
        raise InputError(
            f"{folder.path} is a link to {real}, which is not that run's folder. Its files would "
            "be replaced. Remove the link."
        )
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
    records = (
        folder.config,
        folder.environment,
        folder.progress,
        folder.fit,
        folder.failure,
        folder.hub,
    )
    yield from (folder.path / f"{read.__name__}.json" for read in records if _cannot_be_read(read))
    yield from filter(_is_garbled, [folder.weights, folder.checkpoint])
    if folder.has_damaged_curves() or _curves_end_early(folder):
        yield folder.path / "curves.csv"
    for record in folder.test_files("json"):
        files = [record.with_name(record.stem + end) for end in _TEST]
        archives = record.parent.glob(f"{record.stem}.*.npz")  # of other kinds of evidence
        yield from filter(_is_garbled, [*files, *archives])
        if not files[1].exists():
            yield files[1]


def _curves_end_early(folder: RunFolder) -> bool:
    fit = None if _cannot_be_read(folder.fit) else folder.fit()
    points = folder.curve_points()
    return bool(fit and points is not None and all(point.step != fit.steps for point in points))


def _cannot_be_read(read: Callable[[], object]) -> bool:
    try:
        read()
    except DamagedError:
        return True
    return False


def _is_garbled(path: Path) -> bool:
    try:
        match path.suffix:
            case ".json":
                return _cannot_be_read(lambda: SplitRecord.read(path))
            case ".safetensors":
                return not is_intact(path)
            case ".parquet":  # only its end, since every command does this for every test
                with path.open("rb") as file:
                    file.seek(max(0, file.seek(0, 2) - 4))
                    return file.read() != b"PAR1"
            case _:
                return path.exists() and not is_zipfile(path)
    except FileNotFoundError:  # never written, or another command has just taken it away
        return False
