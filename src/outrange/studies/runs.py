"""One run: an optional fit, then predict, then score. Whatever is stored is not done again."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout

from outrange.core.examples import Example, Prediction
from outrange.core.randomness import derive_seed
from outrange.engine.checkpoints import load_weights, save_weights
from outrange.engine.checks import check_causal
from outrange.engine.data import validation_examples
from outrange.engine.hardware import (
    available_devices,
    choose_code_path,
    describe_environment,
    running_on,
)
from outrange.engine.loop import train
from outrange.engine.objectives import make_objective
from outrange.models.base import Model, Predictor, count_parameters
from outrange.scoring.splits import rows_by_family
from outrange.store.files import remove_partial_files, write_file
from outrange.store.folders import RunFolder
from outrange.store.records import CodePath, FitRecord
from outrange.studies.heads import record_attention
from outrange.studies.progress import Reporter
from outrange.studies.reading import record_reading
from outrange.studies.setups import Setup, copy_of
from outrange.studies.testing import EvalSettings, exposure_of, mean_loss, score_split

# The curves use a small sample of each split, to cost a few percent of the training time.
CURVE_EXAMPLES, CURVE_TOKENS = 128, 8192


def predict_examples(
    setup: Setup, model: Model[Any], path: CodePath, examples: Sequence[Example], generate: bool
) -> list[Prediction]:
    model.eval()
    with torch.no_grad():
        if isinstance(model, Predictor):
            return model.predict(examples)
        assert setup.train is not None
        return make_objective(model, setup.task, setup.train, path).predict(examples, generate)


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
        path = self._code_path(model, device, device_is_named, reporter)
        model.to(path.device)
        with running_on(path):
            fit = self.folder.fit()
            if fit is None:
                self.folder.save(describe_environment(path))
                fit = self._fit(model, path, reporter)
                self.folder.save(fit)
            elif self.setup.train:
                load_weights(self.folder.weights, model)
            else:
                model.load_pretrained()
            self.folder.checkpoint.unlink(missing_ok=True)
            if not fit.diverged and self.tested:
                self._test(model, path, fit, reporter)

    def _code_path(
        self, model: Model[Any], device: str, device_is_named: bool, reporter: Reporter
    ) -> CodePath:
        # With nothing to go on from, it takes this command's share of the machine.
        has_begun = self.folder.checkpoint.exists() or self.folder.weights.exists()
        if has_begun and (started := self.folder.environment()):
            before = started.code_path
            if before.device in ([device] if device_is_named else available_devices()):
                return before
            reporter.note(
                f"{self.label}: it began on {before.device} and goes on on {device}, "
                "so it will not repeat bit for bit"
            )
        precision = self.setup.train.precision if self.setup.train else "fp32"
        return choose_code_path(device, precision, model)

    def _fit(self, model: Model[Any], path: CodePath, reporter: Reporter) -> FitRecord:
        settings, task = self.setup.train, self.setup.task
        model.load_pretrained()
        if settings is None:
            shots = len(model.shots) if isinstance(model, Predictor) else 0
            return FitRecord(
                parameters=count_parameters(model), examples_seen=shots, built_in=model.built_in
            )
        watched = self._watched()
        with reporter.training(self.label, settings.steps) as show:
            objective = make_objective(model, task, settings, path)
            history = train(
                objective, self.seed, self.folder.checkpoint, watched, self.eval.curve_points, show
            )
        validation = validation_examples(task, self.seed)
        loss = mean_loss(predict_examples(self.setup, model, path, validation, False))
        assert loss is not None
        save_weights(self.folder.weights, model)
        self.folder.save_curves(history.curves)
        reporter.note(f"{self.label}: trained in {history.seconds:.0f} s, val loss {loss:.3f}")
        return FitRecord(
            diverged=not math.isfinite(loss + history.curves[-1][2]),
            parameters=count_parameters(model),
            steps=history.step,
            examples_seen=history.step * settings.batch_size,
            seconds=history.seconds,
            val_loss=loss,
            built_in=model.built_in,
        )

    def _watched(self) -> dict[str, list[Example]]:
        """Families get curves of their own, as in `val:prime`, on new and on training examples."""
        task = self.setup.task
        if not task.families:
            return {split: self._curve_sample(split) for split in ["val", *self.eval.counts(task)]}
        count, size = CURVE_EXAMPLES * len(task.families), task.options.train_examples
        samples = {
            "val": task.sample("val", count, self.seed),
            "train": task.sample(
                "train", count if size == "fresh" else min(count, size), self.seed
            ),
        }
        return {
            f"{split}:{family}": [examples[row] for row in rows]
            for split, examples in samples.items()
            for family, rows in rows_by_family(task, examples).items()
        }

    def _curve_sample(self, split: str) -> list[Example]:
        examples = self.setup.task.sample(split, CURVE_EXAMPLES, self.seed)
        totals = accumulate(example.length for example in examples)
        return examples[: 1 + sum(total < CURVE_TOKENS for total in totals)]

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
