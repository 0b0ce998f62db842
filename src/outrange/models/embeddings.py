"""Token embeddings: learned, frozen random, or frozen rows of a pretrained model."""

from pathlib import Path
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import AfterValidator, ValidationInfo
from torch import Tensor, nn

from outrange.core.errors import unknown
from outrange.core.examples import Vocabulary
from outrange.models.pretrained import digest_of, pretrained_rows, resolve_checkpoint

BUILT_IN = ("learned", "frozen-random")


def _resolve(name: str, info: ValidationInfo) -> str:
    """A folder becomes an absolute path; anything else that is not built in is the hub's."""
    if name in BUILT_IN:
        return name
    if (checkpoint := resolve_checkpoint(name, info.context or Path.cwd())) is None:
        raise ValueError(unknown("embedding", name, [*BUILT_IN, "owner/name", "./a-folder"]))
    return checkpoint


EmbeddingName = Annotated[str, AfterValidator(_resolve)]


def identify(name: str) -> str:
    """Give what an embedding adds to a run's name: for a folder its content, not its place."""
    return digest_of(name) if Path(name).is_absolute() else name


class TokenEmbedding(nn.Module):
    weight: Tensor

    def __init__(self, name: str, vocabulary: Vocabulary, width: int, scale: float) -> None:
        super().__init__()
        self.symbols, self.scale = vocabulary.symbols, scale
        self.checkpoint = None if name in BUILT_IN else name
        rows = scale * torch.randn(len(vocabulary), width)
        if name == "learned":
            self.weight = nn.Parameter(rows)
        else:
            self.register_buffer("weight", rows)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.weight)

    def load_pretrained(self) -> None:
        if self.checkpoint:
            rows = self.scale * pretrained_rows(self.checkpoint, self.symbols)
            self.weight.copy_(fit_width(rows, self.weight.cpu()))


def fit_width(rows: Tensor, noise: Tensor) -> Tensor:
    """Bring the rows to the width of `noise`, which also picks their directions there.

    With no more rows than channels, every length and angle is kept; otherwise the largest
    components are. A learned map would not do: it could move each row anywhere.
    """
    if rows.shape == noise.shape:
        return rows
    left, strengths, _ = torch.linalg.svd(rows, full_matrices=False)
    rank = min(len(strengths), noise.shape[1])
    directions: Tensor = torch.linalg.qr(noise[:rank].T).Q.T  # rank × width, orthonormal
    fitted: Tensor = (left * strengths)[:, :rank] @ directions
    return fitted
