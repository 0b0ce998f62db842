"""Builds single mixers and small models around them, and compares their outputs."""

from pathlib import Path
from typing import get_args

import numpy as np
import torch

from helpers import shaken
from outrange.core.examples import Vocabulary
from outrange.models.context import Context
from outrange.models.layout import Layout
from outrange.models.mixers.building import Slot, pattern_of
from outrange.models.transformer import Transformer, TransformerOptions

CPU = torch.device("cpu")
WIDTH, HEADS = 21, 3
LENGTHS = [131, 1, 67, 67, 2]  # past a chunk and a band, and a multiple of neither
LAYERS = Path(__file__).with_name("user_layers.py")
POSITIONS = get_args(TransformerOptions.model_fields["position"].annotation)


def layer_of(name, options=None):
    torch.manual_seed(0)
    (choice,) = pattern_of(name, options or {}, {})
    return shaken(choice.build(Slot(WIDTH, HEADS, 0, 2, 0.0, None))).eval()


def model_of(mixer, **options):
    torch.manual_seed(0)
    options = {"width": 16, "heads": 2, "layers": 2, "ffn_width": 8, "mixer": mixer, **options}
    return shaken(Transformer(TransformerOptions.parse(options), Vocabulary(tuple("012345"))))


def alone(layer, x, backend="portable"):
    return layer(x, Context(Layout.rectangle(1, len(x)), backend=backend))


def packed(layer, x, backend="portable"):
    return layer(x, Context(Layout.packed(np.array(LENGTHS), CPU), backend=backend))


def assert_agree(one, other, *inputs):
    """In values and gradients, to 1e-4 of each tensor's largest value."""
    weights = torch.randn_like(one)
    ours, theirs = ((y, *torch.autograd.grad((y * weights).sum(), inputs)) for y in (one, other))
    for found, expected in zip(ours, theirs, strict=True):
        assert (found - expected).abs().max() <= 1e-4 * expected.abs().max() + 1e-5


def own(name):
    return f"{LAYERS}:{name}"
