"""Orbit attention: each head learns how a pointer into the prompt moves in one step.

A head has a start p and a transition matrix T, both made from the prompt. Answer token t reads
the prompt at p Tᵗ, so one learned move serves periods and lengths that were never trained on.
"""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from outrange.core.examples import Vocabulary
from outrange.core.options import Count, Natural, NotInRunName, Options, Share
from outrange.models.base import TokenModel
from outrange.models.batch import TokenBatch
from outrange.models.blocks import Block, FeedForward, PromptConvolution, run_blocks
from outrange.models.context import Cache, Context
from outrange.models.layout import Layout
from outrange.models.mixers.attention import Attention, check_heads
from outrange.models.positions import Rope

# Wide enough that most clocks start out nearly deterministic, so that some have short cycles.
CLOCK_LOGIT_SCALE = 8.0
# Keeps powers of a transition matrix away from denormal numbers, which are very slow on some CPUs.
FLOOR = 1e-12


class OrbitOptions(Options):
    width: Count = Field(64, le=4096)
    """The width of the prompt's features."""
    heads: Count = Field(8, le=128)
    """The number of pointers."""
    key_width: Count = Field(8, le=128)
    """The width of each head's queries and keys, which choose where a jump lands."""
    value_width: Count = Field(16, le=128)
    """How many values each head reads."""
    ffn_width: Count = Field(128, le=16_384)
    """The width of the two hidden layers that turn a read into logits."""
    jump: bool = True
    """Let a pointer jump by content. Without it, a pointer only steps or stays."""
    forward_bias: float = 2.0
    """Added to the gate's logit for a step forward, at the start of training."""
    convolution: bool = True
    """Let each prompt token see its two neighbors."""
    clocks: Natural = Field(32, le=1024)
    """Small chains that ignore the prompt. They supply short cycles of t, such as its parity."""
    clock_states: Count = Field(4, le=64)
    """The number of states of a clock, and so its longest cycle."""
    layers: Natural = Field(0, le=64)
    """Causal Transformer blocks after the read, through which it sees its earlier answer tokens."""
    prune: Annotated[Share, NotInRunName] = 0.05
    """Outside training, a move with less than this share of the likeliest's chance is dropped."""

    @model_validator(mode="after")
    def _heads_fit_the_blocks(self) -> Self:
        if self.layers:
            check_heads(self.width, self.heads, in_pairs=True)
        return self

    def revised_parts(self) -> tuple[type, ...]:
        return (Attention,) if self.layers else ()


@dataclass(frozen=True)
class Chain:
    """A Markov chain, which tells where a pointer is after each of many steps."""

    start: Tensor  # … × states
    transition: Tensor  # … × states × states

    def walk(self, steps: int) -> Tensor:
        """start × transitionᵗ for t below `steps` (… × steps × states), in log₂(steps) rounds."""
        rows, power = self.start[..., None, :], self.transition  # n rows, and the nth power
        # In bf16, rows would not sum to 1, and the error would grow with every step.
        with torch.autocast(rows.device.type, enabled=False):
            while (known := rows.shape[-2]) < steps:
                rows = torch.cat([rows, rows[..., : steps - known, :] @ power], dim=-2)
                if 2 * known < steps:
                    power = power @ power
        return rows

    def stepped(self) -> "Chain":
        """The same chain, starting one step later."""
        return Chain(self.walk(2)[..., 1, :], self.transition)


def prune(transition: Tensor, share: float) -> Tensor:
    """Drop the moves that have less than this share of the likeliest one's chance.

    A leak of 1e-4 a step costs nothing in training, and most of the pointer in 10,000 steps.
    Rows that are soft on purpose stay much as they are.
    """
    if not share:
        return transition
    kept = transition * (transition >= share * transition.amax(-1, keepdim=True))
    return kept / kept.sum(-1, keepdim=True)


class Pointers(nn.Module):
    """From the prompt's embeddings to each head's start and transition matrix."""

    def __init__(self, options: OrbitOptions) -> None:
        super().__init__()
        width, self.heads = options.width, options.heads
        self.convolution = PromptConvolution(width) if options.convolution else None
        self.norm = nn.LayerNorm(width)
        self.start = nn.Linear(width, self.heads, bias=False)
        self.gate = nn.Linear(width, self.heads * (3 + options.jump))  # forward, stay, back, jump
        self.jump = nn.Linear(width, 2 * self.heads * options.key_width) if options.jump else None
        with torch.no_grad():
            self.gate.bias.view(self.heads, -1)[:, 0] += options.forward_bias

    def forward(self, embedded: Tensor, inside: Tensor) -> Chain:
        """embedded is examples × places × width; `inside` (examples × places) is not padding."""
        h = embedded + self.convolution(embedded, inside) if self.convolution else embedded
        h = self.norm(h)
        padding = ~inside[:, None]  # examples × 1 × places
        start = self.start(h).float().mT.masked_fill(padding, -torch.inf).softmax(-1)
        gates = by_head(self.gate(h), self.heads).softmax(-1)  # examples × heads × places × moves

        has_next = F.pad(inside[:, None, 1:], (0, 1))
        forward, back = gates[..., 0] * has_next, F.pad(gates[..., 1:, 2], (1, 0))
        off_an_end = (gates[..., 0] - forward) + (gates[..., 2] - back)
        transition = forward[..., :-1].diag_embed(1) + back[..., 1:].diag_embed(-1)
        if self.jump is None:
            return Chain(start, transition + (gates[..., 1] + off_an_end).diag_embed())
        q, k = by_head(self.jump(h), self.heads).chunk(2, dim=-1)
        scores = (q @ k.mT).float() / q.shape[-1] ** 0.5
        landing = scores.masked_fill(padding[:, :, None], -torch.inf).softmax(-1)
        jumps = (gates[..., 3] + off_an_end)[..., None] * landing
        return Chain(start, transition + gates[..., 1].diag_embed() + jumps)


def by_head(x: Tensor, heads: int) -> Tensor:
    """examples × places × (heads · n) to examples × heads × places × n, in fp32."""
    return x.float().view(*x.shape[:2], heads, -1).transpose(1, 2)


class Clocks(nn.Module):
    def __init__(self, count: int, states: int, read_width: int) -> None:
        super().__init__()
        self.start = nn.Parameter(CLOCK_LOGIT_SCALE * torch.randn(count, states))
        self.transition = nn.Parameter(CLOCK_LOGIT_SCALE * torch.randn(count, states, states))
        self.output = nn.Linear(count * states, read_width)


@dataclass
class Decoding:
    blocks: Cache
    chains: list[Chain] = field(default_factory=list)
    """Each starts where it is now."""
    values: Tensor | None = None


class Orbit(TokenModel[OrbitOptions]):
    options_class = OrbitOptions
    train_defaults: ClassVar = {"steps": 1100, "batch_size": 32, "learning_rate": 3e-3}
    size_option = "ffn_width"
    reads_whole_prompt = True
    caches = True

    def __init__(self, options: OrbitOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        width, read_width = options.width, options.heads * options.value_width
        self.sees_answer = options.layers > 0
        self.embedding = nn.Embedding(len(vocabulary), width)
        self.begin = nn.Parameter(torch.randn(width))  # its own, so no token has a special role
        self.pointers = Pointers(options)
        self.values = nn.Linear(width, read_width)
        self.clocks = (
            Clocks(options.clocks, options.clock_states, read_width) if options.clocks else None
        )
        self.blocks = nn.ModuleList(
            Block(
                Attention(width, options.heads, 0.0),
                FeedForward(width, options.ffn_width, nn.GELU(), 0.0),
                width,
                0.0,
            )
            for _ in range(options.layers)
        )
        if self.blocks:
            self.into_blocks = nn.Linear(read_width, width)
            self.out_of_blocks = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, read_width))
            self.rope = Rope(width // options.heads)
        self.head = nn.Sequential(
            nn.Linear(read_width, options.ffn_width),
            nn.GELU(),
            nn.Linear(options.ffn_width, options.ffn_width),
            nn.GELU(),
            nn.Linear(options.ffn_width, len(vocabulary)),
        )

    @property
    def built_in(self) -> str:
        clocks = ", and has clocks that supply short cycles of the step" if self.clocks else ""
        blind = "" if self.sees_answer else " It does not see its earlier answer tokens."
        return (
            "It is told where the prompt ends, reads the prompt in both directions, "
            f"is built to walk along it{clocks}.{blind}"
        )

    def forward(self, batch: TokenBatch) -> Tensor:
        chains, values = self._prepare(batch.tokens[:, : batch.longest_prompt], batch.answer_starts)
        steps, time = batch.longest_answer, batch.tokens.shape[1]
        reads = self._read(chains, values, steps)  # examples × steps × read width

        # Step 0 is at the prompt's last token; later ones are at fed-back tokens or blanks.
        first = batch.answer_starts[:, None] - 1
        times = (first + torch.arange(steps, device=first.device)).clamp(0, time - 1)
        logits = self._logits(reads, batch.tokens.gather(1, times), batch.answer_layout, None)
        step_at = torch.arange(time, device=first.device) - first  # examples × time
        index = step_at.clamp(0, steps - 1)[..., None].expand(-1, -1, logits.shape[-1])
        return logits.gather(1, index) * (step_at >= 0)[..., None]

    def probes(self, batch: TokenBatch) -> dict[str, Tensor]:
        chains, _ = self._prepare(batch.tokens[:, : batch.longest_prompt], batch.answer_starts)
        return {"pointers": chains[0].walk(batch.longest_answer)} | super().probes(batch)

    def new_cache(self, length: int) -> Decoding:
        return Decoding(Cache(length))

    def extend(self, tokens: Tensor, cache: Decoding) -> Tensor:
        examples, new = tokens.shape
        if cache.values is None:
            lengths = torch.full((examples,), new, device=tokens.device)
            cache.chains, cache.values = self._prepare(tokens, lengths)
        reads = self._read(cache.chains, cache.values, 1)
        logits = self._logits(reads, tokens[:, -1:], Layout.rectangle(examples, 1), cache.blocks)
        cache.chains = [chain.stepped() for chain in cache.chains]
        cache.blocks.end_step(1)
        return logits[:, 0]

    def _prepare(self, prompts: Tensor, lengths: Tensor) -> tuple[list[Chain], Tensor]:
        """The pointers' chain, then the clocks' if there are any; and what each place holds."""
        begin = self.begin.expand(len(prompts), 1, -1)
        embedded = torch.cat([begin, self.embedding(prompts)], dim=1)  # examples × places × width
        inside = torch.arange(embedded.shape[1], device=prompts.device) <= lengths[:, None]
        share = 0 if self.training else self.options.prune
        pointers: Chain = self.pointers(embedded, inside)
        floor = FLOOR * inside[:, None, None]
        chains = [Chain(pointers.start, prune(pointers.transition, share) + floor)]
        if self.clocks:
            transition = prune(self.clocks.transition.softmax(-1), share) + FLOOR
            chains.append(Chain(self.clocks.start.softmax(-1), transition))
        return chains, by_head(self.values(embedded), self.options.heads)

    def _read(self, chains: list[Chain], values: Tensor, steps: int) -> Tensor:
        pointers, *clocks = (chain.walk(steps) for chain in chains)
        reads = (pointers @ values).transpose(1, 2).flatten(2)
        if self.clocks:
            reads = reads + self.clocks.output(clocks[0].transpose(0, 1).flatten(1))
        return reads

    def _logits(
        self, reads: Tensor, previous: Tensor, layout: Layout, cache: Cache | None
    ) -> Tensor:
        """Give the logits. `previous` (examples × steps) holds the token before each step."""
        reads = layout.flatten(reads)  # answer tokens × read width
        if self.blocks:
            x = self.into_blocks(reads) + self.embedding(layout.flatten(previous))
            steps = layout.times(cache.filled if cache else 0, reads.device)
            context = Context(layout, self.rope.rotation(steps), cache)
            reads = reads + self.out_of_blocks(run_blocks(self.blocks, x, context))
        return layout.restore(self.head(reads))
