"""Where each file of a study and of a run lies."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from numpy.typing import NDArray
from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

from outrange.core.errors import InputError
from outrange.store.attention import HeadAttention, HeadScores
from outrange.store.files import check_writable, replacing, write_file
from outrange.store.records import (
    Environment,
    Failure,
    FitRecord,
    RunConfig,
    SplitRecord,
    StudyRecord,
)

REPORT_FILES = ("report.html", "results.csv", "summary.json", "figures")


def fingerprint(values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    def lock(self) -> FileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def config(self) -> RunConfig | None:
        return RunConfig.read(self.path / "config.json")

    def environment(self) -> Environment | None:
        return Environment.read(self.path / "environment.json")

    def fit(self) -> FitRecord | None:
        return FitRecord.read(self.path / "fit.json")

    def failure(self) -> Failure | None:
        return Failure.read(self.path / "failure.json")

    def save(self, record: RunConfig | Environment | FitRecord | Failure) -> None:
        names = {
            RunConfig: "config.json",
            Environment: "environment.json",
            FitRecord: "fit.json",
            Failure: "failure.json",
        }
        record.write(self.path / names[type(record)])

    def clear_failure(self) -> None:
        (self.path / "failure.json").unlink(missing_ok=True)

    def curves(self) -> pd.DataFrame | None:
        path = self.path / "curves.csv"
        return pd.read_csv(path) if path.exists() else None

    def save_curves(self, points: list[tuple[int, str, float]]) -> None:
        table = pd.DataFrame(points, columns=["step", "split", "loss"])
        write_file(self.path / "curves.csv", table.to_csv(index=False))

    def test(self, name: str) -> SplitRecord | None:
        return SplitRecord.read(self.path / "tests" / f"{name}.json")

    def examples(self, name: str) -> pd.DataFrame:
        with self._reading_examples(name) as path:
            return pd.read_parquet(path)

    def numbers(self, name: str, columns: list[str]) -> NDArray[np.float64]:
        """examples × columns. Over thousands of tests, it is much quicker than `examples`."""
        with self._reading_examples(name) as path, ParquetFile(path) as file:
            table = file.read(columns, use_threads=False)
            return np.array([table[column].to_numpy() for column in columns], np.float64).T

    @contextmanager
    def _reading_examples(self, name: str) -> Iterator[Path]:
        path = self.path / "tests" / f"{name}.parquet"
        try:
            yield path
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{path} is missing or damaged. Delete {name}.json beside it, "
                "and run the study again."
            ) from error

    def attention(self, name: str) -> HeadAttention | None:
        return HeadAttention.read(self.path / "tests" / f"{name}.attention.npz")

    def head_scores(self, name: str) -> HeadScores | None:
        return HeadScores.read(self.path / "tests" / f"{name}.attention.npz")

    def save_attention(self, name: str, attention: HeadAttention) -> None:
        attention.write(self.path / "tests" / f"{name}.attention.npz")

    def save_test(self, name: str, record: SplitRecord, examples: pd.DataFrame) -> None:
        with replacing(self.path / "tests" / f"{name}.parquet") as partial:
            examples.to_parquet(partial, index=False)
        record.write(self.path / "tests" / f"{name}.json")


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.path / "runs" / name)

    def record(self) -> StudyRecord | None:
        return StudyRecord.read(self.path / "study.json")

    def save(self, record: StudyRecord) -> None:
        record.write(self.path / "study.json")

    def check_usable(self) -> None:
        """Refuse a folder that cannot be written, or where a report would replace others' files."""
        check_writable(self.path)
        if (self.path / "runs").exists():
            check_writable(self.path / "runs")
        taken = [name for name in REPORT_FILES if (self.path / name).exists()]
        if self.record() is None and taken and not any(self.path.glob("runs/*/.lock")):
            raise InputError(
                f"{self.path} is not a study folder, and its {taken[0]} would be replaced. "
                "Choose another folder with --out."
            )
