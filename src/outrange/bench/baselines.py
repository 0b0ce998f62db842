"""The other side of each comparison, written as its users write it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from outrange.core.errors import import_extra
from outrange.core.examples import Example
from outrange.engine.hardware import autocast
from outrange.engine.settings import TrainSettings
from outrange.models.context import Context
from outrange.models.layout import Layout
from outrange.models.positions import InputRotary
from outrange.models.rwkv import Rwkv
from outrange.store.records import CodePath

IGNORED = -100
Work = Callable[[], object]
"""It does the next step, or the same decoding again."""


def plain_loop(
    network: nn.Module, examples: Iterator[Example], settings: TrainSettings, path: CodePath
) -> Work:
    """Pads each batch to its longest, and reads the loss at each step."""
    network.to(path.device).train()
    optimizer = torch.optim.AdamW(network.parameters(), settings.learning_rate)

    def step() -> float:
        batch = list(islice(examples, settings.batch_size))
        rows = [torch.tensor(np.r_[example.prompt, example.answer]).long() for example in batch]
        labels = pad_sequence(rows, True, IGNORED)
        if settings.loss_on == "answer":
            for row, example in zip(labels, batch, strict=True):
                row[: len(example.prompt)] = IGNORED
        optimizer.zero_grad()
        with autocast(path):
            logits = network(pad_sequence(rows, True)[:, :-1].to(path.device))
        loss = F.cross_entropy(logits.float().mT, labels[:, 1:].to(path.device))
        loss.backward()
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(network.parameters(), settings.clip_norm)
        optimizer.step()
        return loss.item()

    return step


class PaperBlock(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(dropout)
        self.attention = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.ffn = nn.Sequential(
            *(nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU()),
            *(nn.Dropout(dropout), nn.Linear(hidden, width)),
        )

    def forward(self, x: Tensor, later: Tensor) -> Tensor:
        normed = self.norm(x)
        x = x + self.drop(self.attention(normed, normed, normed, attn_mask=later)[0])
        output: Tensor = x + self.drop(self.ffn(x))
        return output


class PaperTransformer(nn.Module):
    def __init__(self, ours: Any) -> None:
        super().__init__()
        options, symbols = ours.options, len(ours.embedding.weight)
        self.embedding = nn.Embedding(symbols, options.width).requires_grad_(False)
        sizes = options.width, options.heads, options.ffn_width, options.dropout
        self.blocks = nn.ModuleList(PaperBlock(*sizes) for _ in range(options.layers))
        self.head = nn.Linear(options.width, symbols)

    def forward(self, tokens: Tensor) -> Tensor:
        times = torch.arange(tokens.shape[1], device=tokens.device)
        x = InputRotary().encode(self.embedding(tokens), times)
        for block in self.blocks:
            x = block(x, times > times[:, None])
        logits: Tensor = self.head(x)
        return logits


class Opt(nn.Module):
    def __init__(self, ours: Any) -> None:
        super().__init__()
        transformers, options = import_extra("transformers", "bench"), ours.options
        config = transformers.OPTConfig(
            vocab_size=len(ours.embedding.weight),
            hidden_size=options.width,
            word_embed_proj_dim=options.width,
            num_hidden_layers=options.layers,
            num_attention_heads=options.heads,
            ffn_dim=options.ffn_width,
            dropout=options.dropout,
            max_position_embeddings=options.max_positions,
            eos_token_id=None,
        )
        self.model = transformers.OPTForCausalLM(config)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.model(tokens, use_cache=False).logits
        return logits


def generating(network: Opt, examples: Sequence[Example], path: CodePath) -> Work:
    """One batch, as ours, padded on the left and decoded to its longest answer."""
    model = network.model.to(path.device).eval()

    def decode() -> None:
        rows = [torch.tensor(example.prompt).long() for example in examples]
        prompts = pad_sequence(rows, True, -1, "left").to(path.device)
        with autocast(path):
            model.generate(
                prompts.clamp(min=0),
                attention_mask=(prompts >= 0).long(),
                max_new_tokens=max(len(example.answer) for example in examples),
                do_sample=False,
            ).cpu()

    return decode


def mambapy(ours: Any) -> nn.Module:
    library, options = import_extra("mambapy.mamba", "bench"), ours.options
    width, symbols = options.width, len(ours.embedding.weight)
    return nn.Sequential(
        nn.Embedding(symbols, width),
        library.Mamba(library.MambaConfig(d_model=width, n_layers=options.layers)),
        library.RMSNorm(width),
        nn.Linear(width, symbols, bias=False),
    )


class SteppedRwkv(nn.Module):
    """Our layers on padded batches, with the recurrence taken a step at a time."""

    def __init__(self, ours: Rwkv) -> None:
        super().__init__()
        self.model = ours

    def forward(self, tokens: Tensor) -> Tensor:
        layout = Layout.rectangle(*tokens.shape)
        x, context = self.model.embed(tokens, layout, None), Context(layout, backend="reference")
        return layout.restore(self.model.logits(x, context, torch.empty(0)))


Network = Callable[[Any], nn.Module]
"""Builds a baseline of the size of a model of ours."""
