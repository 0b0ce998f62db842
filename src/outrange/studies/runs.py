"""One run: an optional fit, then predict, then score. Whatever is stored is not done again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout

from outrange.core.randomness import derive_seed
from outrange.engine.checkpoints import load_weights
from outrange.engine.checks import check_causal
from outrange.engine.hardware import available_devices, choose_code_path, running_on
from outrange.engine.tuning import choose_training_path
from outrange.models.base import Model
from outrange.store.files import remove_partial_files, write_file
from outrange.store.folders import RunFolder
from outrange.store.records import CodePath, FitRecord
from outrange.studies.eval_settings import EvalSettings
from outrange.studies.exposure import exposure_of
from outrange.studies.fitting import fit_alone
from outrange.studies.heads import record_attention
from outrange.studies.progress import Reporter
from outrange.studies.reading import record_reading
from outrange.studies.setups import Setup, copy_of
from outrange.studies.testing import predict_examples, score_split


@dataclass(frozen=True)
class Run:
    label: str
    setup: Setup
    seed: int
    folder: RunFolder
    eval: EvalSettings
    tested: bool = True
    """False for a trial of [tune]: it is judged on `val` alone."""

    def missing_tests(self) -> dict[str, str]:
        names = self.eval.test_names(self.setup) if self.tested else {}
        return {split: name for split, name in names.items() if not self.folder.test(name)}

    def is_done(self) -> bool:
        fit = self.folder.fit()
        return fit is not None and (fit.diverged or not self.missing_tests())

    def save_config(self) -> None:
        """Also for a finished run: options outside its name may have changed since."""
        if not self._config_is_stored():
            with suppress(Timeout), self.folder.locked(wait=False):  # or its holder does it
                self._write_config()

    def _copies(self) -> dict[Path, bytes]:
        parts = self.setup.task_part, self.setup.model_part
        sources = (source for part in parts for source in part.sources.values())
        return {self.folder.path / copy_of(source): source.code for source in sources}

    def _config_is_stored(self) -> bool:
        return self.folder.config() == self.setup.config(self.seed) and all(
            path.exists() and path.read_bytes() == code for path, code in self._copies().items()
        )

    def _write_config(self) -> None:
        for path, code in self._copies().items():
            write_file(path, code)
        self.folder.save(self.setup.config(self.seed))

    def prepare(self, reporter: Reporter) -> None:
        """Clear up after whatever stopped the last attempt. The caller holds the folder's lock."""
        folder = self.folder
        copies = [path.parent for path in self._copies()]
        remove_partial_files(folder.path, folder.path / "tests", *copies)
        if folder.config() is None:
            self._write_config()
        if self.setup.train and folder.fit() and not folder.weights.exists():
            reporter.note(f"{self.label}: a test needs its weights, so it is trained again")
            folder.forget_training()

    def finish(self, device: str, device_is_named: bool, reporter: Reporter) -> None:
        """Do what is left. The caller holds the folder's lock."""
        self.prepare(reporter)
        model = self.setup.new_model(self.seed)
        path = self.code_path(model, device, device_is_named, reporter)
        with running_on(path):
            if (fit := self.folder.fit()) is None:
                fit = fit_alone(self, model, path, reporter)
            elif self.setup.train:
                load_weights(self.folder.weights, model)
            else:
                model.load_pretrained()
            self.folder.checkpoint.unlink(missing_ok=True)
            if not fit.diverged and self.tested:
                self._test(model, path, fit, reporter)

    def path_so_far(self) -> CodePath | None:
        """None with nothing to go on from: it then takes this command's share of the machine."""
        has_begun = self.folder.checkpoint.exists() or self.folder.weights.exists()
        started = self.folder.environment() if has_begun else None
        return started.code_path if started else None

    def code_path(
        self, model: Model[Any], device: str, device_is_named: bool, reporter: Reporter
    ) -> CodePath:
        """It also moves the model to the path's device."""
        if before := self.path_so_far():
            if before.device in ([device] if device_is_named else available_devices()):
                model.to(before.device)
                return before
            reporter.note(
                f"{self.label}: it began on {before.device} and goes on on {device}, "
                "so it will not repeat bit for bit"
            )
        model.to(device)
        if self.setup.train is None:
            return choose_code_path(device, "fp32", model)
        task, settings = self.setup.task, self.setup.train
        return choose_training_path(model, task, settings, device, self.notifier(reporter))

    def notifier(self, reporter: Reporter) -> Callable[[str], None]:
        return lambda text: reporter.note(f"{self.label}: {text}")

    def _test(self, model: Model[Any], path: CodePath, fit: FitRecord, reporter: Reporter) -> None:
        task, names = self.setup.task, self.missing_tests()
        counts = self.eval.counts(task)
        check_causal(model, task, torch.device(path.device))  # training can open a leak
        tests = {split: task.sample(split, counts[split], self.seed) for split in names}
        exposure = exposure_of(model, task, self.seed, fit.examples_seen, tests)
        reporter.note(f"{self.label}: testing on {', '.join(names)}")
        for split, examples in tests.items():
            # A task may only have estimated its longest example.
            model.check_length(max(example.length for example in examples))
            torch.manual_seed(derive_seed(self.seed, f"test/{split}"))
            record, table = score_split(
                task,
                split,
                examples,
                lambda some: predict_examples(self.setup, model, path, some, self.eval.generate),
                exposure,
            )
            if attention := record_attention(model, task, examples, path.device):
                self.folder.save_attention(names[split], attention)
            reading = record_reading(model, task.vocabulary, examples, path.device)
            self.folder.save_test(
                names[split], record.model_copy(update={"reading": reading}), table
            )
