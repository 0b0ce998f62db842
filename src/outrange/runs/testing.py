"""The test phase of a run: its model gives each kind of evidence that the folder lacks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from outrange.core.examples import Example, Prediction
from outrange.core.randomness import derive_seed
from outrange.engine.hardware import autocast
from outrange.engine.objectives.base import make_objective
from outrange.models.base import Model, Predictor, TokenModel
from outrange.models.batch import TokenBatch
from outrange.models.precision import guard_precision
from outrange.readers.answers import as_predictions
from outrange.runs.run import Run
from outrange.runs.setups import Setup
from outrange.store.records import CodePath
from outrange.verdicts.evidence import collect_evidence
from outrange.verdicts.evidence.base import SeenInTraining, SplitTest, StoredTest
from outrange.verdicts.evidence.splits import mean_loss


@dataclass(frozen=True)
class TorchModelUnderTest:
    """A run's model on its device, as the `ModelUnderTest` that evidence is collected from."""

    setup: Setup
    model: Model[Any]
    path: CodePath

    @torch.no_grad()
    def predict(self, examples: Sequence[Example], generate: bool) -> list[Prediction]:
        model, task, settings = self.model.eval(), self.setup.model_task, self.setup.train
        if isinstance(model, Predictor):
            return as_predictions(model.predict(examples), examples, task.vocabulary)
        assert settings is not None
        return make_objective(model, task, settings, self.path).predict(examples, generate)

    def loss(self, examples: Sequence[Example]) -> float | None:
        return mean_loss(self.predict(examples, generate=False))

    @torch.no_grad()
    def probes(self, example: Example, *names: str) -> dict[str, NDArray[Any]]:
        if not isinstance(self.model, TokenModel):
            return {}
        batch, _ = TokenBatch.collate([example], torch.device(self.path.device))
        with self._as_its_kernels_need():
            shown = self.model.eval().probes(batch)
        return {name: _to_numpy(shown[name][0]) for name in names if shown.get(name) is not None}

    @contextmanager
    def _as_its_kernels_need(self) -> Iterator[None]:
        """On CUDA, a user's layer may run only in the run's precision. Elsewhere, fp32 is finer."""
        if self.path.device.startswith("cuda"):
            with autocast(self.path), guard_precision(self.model, "cuda"):
                yield
        else:
            yield


def _to_numpy(tensor: Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16.
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def draw_tests(run: Run) -> dict[str, Sequence[Example]]:
    """Draw the examples of each split for which the run's folder lacks some evidence."""
    task, counts = run.setup.task, run.eval.counts(run.setup.task)
    return {s: run.eval.examples_of(task, s, counts[s], run.seed) for s in run.missing_evidence()}


def test_run(
    run: Run,
    model: TorchModelUnderTest,
    tests: Mapping[str, Sequence[Example]],
    seen: SeenInTraining,
) -> None:
    """Collect and store the missing evidence on each split of `tests`."""
    names, missing = run.test_names(), run.missing_evidence()
    for split, examples in tests.items():
        torch.manual_seed(derive_seed(run.seed, f"test/{split}"))
        test = SplitTest(run.setup.task, split, examples, run.seed, run.eval.generate, seen)
        collect_evidence(missing[split], model, test, StoredTest(run.folder, names[split]))
