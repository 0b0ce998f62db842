"""Records where a model reads on one test example, for the report's figure."""

from collections.abc import Sequence
from typing import Any

import torch

from outrange.core.examples import Example, Vocabulary
from outrange.models.base import Model, TokenModel
from outrange.models.batch import TokenBatch
from outrange.runs.heads import MAX_TOKENS
from outrange.store.records import Reading

# Past these, the figure's cells and labels are too small to read.
MAX_PROMPT, MAX_STEPS = 24, 30


def record_reading(
    model: Model[Any], vocabulary: Vocabulary, examples: Sequence[Example], device: str
) -> Reading | None:
    """The example is picked by its size alone: the first that fills the figure best."""
    legible = [example for example in examples if _fits_the_figure(example)]
    if not (legible and isinstance(model, TokenModel)):
        return None
    example = max(legible, key=lambda one: (min(len(one.answer), MAX_STEPS), one.prompt_end))
    batch, _ = TokenBatch.collate([example], torch.device(device))
    with torch.no_grad():
        shown = model.eval().probes(batch)
    if (weights := shown.get("pointers")) is None:
        return None
    steps = example.label_positions[:MAX_STEPS] - (example.prompt_end - 1)
    return Reading(
        prompt=[vocabulary.symbols[token] for token in example.prompt[: example.prompt_end]],
        weights=weights[0].cpu()[:, steps].double().round(decimals=3).tolist(),
        stack=shown["stack"][0].tolist() if "stack" in shown else [],
    )


def _fits_the_figure(example: Example) -> bool:
    after_prompt = example.label_positions[0] >= example.prompt_end - 1
    return bool(after_prompt and example.prompt_end <= MAX_PROMPT and example.length <= MAX_TOKENS)
