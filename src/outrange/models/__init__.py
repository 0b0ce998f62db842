"""Networks. A new model is one file and one line here; torch is imported with the first one."""

from outrange.core.registry import Entry, Registry

MODELS = Registry(
    "model",
    Entry(
        "transformer",
        "outrange.models.transformer:Transformer",
        "Causal Transformer with a choice of position scheme and mixer",
    ),
    Entry(
        "orbit",
        "outrange.models.orbit:Orbit",
        "Orbit attention: pointers that learn how to move along the prompt",
    ),
)
