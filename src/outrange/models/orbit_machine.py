"""Orbit with state: scans keep what the prompt has said, and heads walk along it in laps.

Each token of the answer comes from what the heads read at that step, and from a small scan over
their earlier reads. The first also gets the main scan's last state. Nothing is fed back,
and there are no positions.
"""

from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from outrange.core.errors import InputError
from outrange.core.examples import Vocabulary
from outrange.core.options import Count, Options
from outrange.models.base import TokenModel
from outrange.models.batch import TokenBatch
from outrange.models.blocks import Matrices
from outrange.models.context import Context
from outrange.models.layout import Layout, offsets_of, to_device
from outrange.models.ops.laps import Track, read_in_laps
from outrange.models.ops.stack_scan import Scan, stack_scan

FEATURES, SIDE_WIDTH, ANSWER_WIDTH = 32, 16, 32
# Each symbol has matrices of its own, and Muon works through every one at every step.
MAX_SYMBOLS = 512
FIELDS = 4
"""A prompt's fields are the first, the second, any later one, and the separators themselves."""


# Each part can be left out, to see what it is needed for.
class MachineOptions(Options):
    width: Count = Field(64, le=1024, multiple_of=16)
    """The width of the main scan's state: a multiple of 16."""
    ffn_width: Count = Field(64, le=16_384)
    """The width of the hidden layer before the logits."""
    laps: Count = Field(6, le=64)
    """The most laps that a head makes of the prompt, each over other places."""
    noise: float = Field(0.2, ge=0, le=1)
    """The deviation of the noise on the main scan in training. The other scans get half."""
    stack: bool = True
    """Find brackets in the training prompts, and give the main scan a stack for them."""
    fields: bool = True
    """Find separators in the training prompts, and let some heads start out in one field."""
    erasing: bool = True
    """Let a symbol erase a head's last visit before it."""
    side_scans: bool = True
    """Let the heads see what two small scans have made of the prompt to each side of a place."""
    answer_scan: bool = True
    """Let a scan run over what the heads have read, as a carry needs."""


class Brackets(nn.Module):
    """Finds out from the training prompts which symbols push on a stack, and which pop from it.

    Two symbols are a pair of brackets if they balance in every prompt, and nest in some. A gradient
    does not find them: a stack is of no use until its pushes and its pops are both right.
    """

    balanced: Tensor  # opening symbol × closing symbol
    nested: Tensor

    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.register_buffer("balanced", ~torch.eye(symbols, dtype=torch.bool))
        self.register_buffer("nested", torch.zeros_like(self.balanced))

    def actions(self) -> Tensor:
        """Give for each symbol 1 to push, −1 to pop, or 0."""
        pairs = self.balanced & self.nested
        return pairs.any(1).long() - pairs.any(0).long()

    def observe(self, symbols: Tensor, layout: Layout) -> None:
        counts = layout.restore(F.one_hot(symbols, len(self.balanced))).cumsum(1)
        totals = counts[:, -1].T.float()  # symbols × examples
        self.balanced &= torch.cdist(totals, totals, p=1) == 0
        opening, closing = (self.balanced & totals.any(1)).nonzero().T
        depths = (counts[..., opening] - counts[..., closing]).flatten(0, 1)  # places × pairs
        self.balanced[opening, closing] = (depths >= 0).all(0)
        self.nested[opening, closing] |= (depths > 1).any(0)


def find_openers(actions: Tensor, layout: Layout) -> Tensor:
    """Find the place that pushed for each token that pops, and −1 where there is none."""
    openers = torch.full_like(actions, -1)
    if actions.any():
        moves, found, offsets = actions.tolist(), openers.tolist(), offsets_of(layout.lengths)
        for start, end in pairwise(offsets):
            stack = []
            for place in range(start, end):
                if moves[place] > 0:
                    stack.append(place)
                elif moves[place] < 0 and stack:
                    found[place] = stack.pop()
        openers = openers.new_tensor(found)
    return openers


class Fields(nn.Module):
    """Finds out which symbols divide a prompt, as + divides two numbers.

    A separator is a symbol that no training prompt has held twice.
    """

    most: Tensor

    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.register_buffer("most", torch.zeros(symbols, dtype=torch.long))

    def forward(self, symbols: Tensor, layout: Layout) -> Tensor:
        """Give each token's field."""
        divides = (self.most == 1)[symbols]
        passed = layout.flatten(layout.restore(divides).cumsum(1))
        if self.training:
            counts = layout.restore(F.one_hot(symbols, len(self.most))).sum(1)
            self.most = torch.maximum(self.most, counts.amax(0))
        return passed.clamp(max=FIELDS - 2).masked_fill(divides, FIELDS - 1)


class Temper(NamedTuple):
    gain: float
    """Before the tanh. A low one learns arithmetic sooner, and a high one holds a bit better."""
    pace: float
    """How many times faster than other weights its matrices learn."""


MAIN, SMALL = Temper(1.0, 8.0), Temper(1.5, 4.0)


class StateScan(nn.Module):
    """A learned automaton over the tokens. Noise in training makes its states fall into basins."""

    def __init__(
        self, symbols: int, width: int, noise: float, temper: Temper, has_stack: bool = False
    ) -> None:
        super().__init__()
        self.noise, self.gain = noise, temper.gain
        self.transitions = Matrices(symbols, width, temper.pace)
        self.products = Matrices(3, width, temper.pace) if has_stack else None
        self.brackets = Brackets(symbols) if has_stack else None
        self.inputs = nn.Embedding(symbols, width)
        nn.init.normal_(self.inputs.weight, std=0.3)

    def forward(self, symbols: Tensor, context: Context, more: Tensor | None = None) -> Tensor:
        """The state after each token: tokens × width. `more` joins each token's input."""
        inputs = self.inputs(symbols) if more is None else self.inputs(symbols) + more
        noise, spread = torch.zeros_like(inputs), 3**0.5 * self.noise
        if self.training:
            noise.uniform_(-spread, spread)
        transitions, openers = self.transitions(), torch.full_like(symbols, -1)
        products = self.products() if self.products else transitions[:0]
        if self.brackets:
            actions = self.brackets.actions()
            openers = find_openers(actions[symbols], context.layout)
            # A bracket's inside starts afresh, so that it is worked out alike at any depth.
            transitions = transitions * (actions <= 0)[:, None, None]
            if self.training:  # only now, or a prompt's end would reach its beginning
                self.brackets.observe(symbols, context.layout)
        scan = Scan(symbols, openers, noise, inputs, transitions, products)
        return stack_scan(scan, self.gain, context.layout, context.backend == "reference")


class Start(NamedTuple):
    """How a head starts out. All but its laps are learned from there."""

    laps: int = 1
    wraps: float = -2
    """The logit of beginning again after the last lap."""
    erases: float = -8
    """The mean logit that a symbol erases a visit."""
    field: int = -1
    """The only field that it visits, or −1 for all."""


def _starts(laps: int) -> list[Start]:
    """List how the heads start: once for those that walk forward, and once for the others."""
    cycling = [Start(wraps=5, field=field) for field in (-1, 0, 1)]
    once = [Start(wraps=-5, field=field) for field in (0, 1)]
    return 2 * [*cycling, *once, Start(erases=-1), Start(laps=min(laps, 2)), Start(laps=laps)]


HEADS, VALUE_WIDTH = len(_starts(1)), 4
READ_WIDTH = HEADS * VALUE_WIDTH
FIELD_LOGIT, CHOICE_NOISE = 7.0, 2.0
# Weights are stored this many times smaller than they are used, and so learn that much faster.
LAP_PACE, LOGIT_PACE = 3.0, 10.0


class Heads(nn.Module):
    """Heads that learn which places of the prompt to visit, and in which lap."""

    barred: Tensor

    def __init__(self, symbols: int, width: int, options: MachineOptions) -> None:
        super().__init__()
        laps, wraps, erases, own = torch.tensor(_starts(options.laps), dtype=torch.float32).T
        lap = torch.arange(options.laps + 1)[:, None]  # the last stands for no visit
        self.register_buffer("barred", -1e4 * ((laps <= lap) & (lap < options.laps)), False)
        self.laps = nn.Linear(width, self.barred.numel())
        self.values = nn.Linear(width, VALUE_WIDTH * HEADS)
        self.wraps = nn.Parameter(wraps / LOGIT_PACE)
        self.erases = nn.Embedding(symbols, HEADS) if options.erasing else None
        self.fields = Fields(symbols) if options.fields else None
        self.skips = nn.Embedding(FIELDS, HEADS)
        by_field = FIELD_LOGIT * (2.0 * (torch.arange(FIELDS)[:, None] != own) - 1)
        is_bound = (own >= 0) & options.fields
        with torch.no_grad():
            self.skips.weight.copy_(by_field.where(is_bound, -2.0 * (laps == 1)) / LOGIT_PACE)
            self.laps.weight.mul_(0.5 / LAP_PACE)
            self.laps.bias.zero_()
            if self.erases:
                self.erases.weight.add_(erases).div_(LOGIT_PACE)

    def forward(self, symbols: Tensor, features: Tensor, places: Layout, mirror: Tensor) -> Track:
        """Lay the heads' track. Their second half gets each prompt mirrored, to walk backward."""
        fields = self.fields(symbols, places) if self.fields else torch.zeros_like(symbols)
        skips = F.pad(LOGIT_PACE * self.skips(fields)[:, None], (0, 0, len(self.barred) - 1, 0))
        logits = LAP_PACE * self.laps(features).view_as(skips) + skips + self.barred
        visits = self._choose(logits)[:, :-1]  # places × laps × heads
        if self.erases:
            erases = self._yes(LOGIT_PACE * self.erases(symbols))
            visits = visits * _left_standing(visits.sum(1), erases, places)[:, None]
        values = self.values(features).view(-1, VALUE_WIDTH, HEADS)
        wraps = self._yes(LOGIT_PACE * self.wraps)
        return Track(_half_mirrored(visits, mirror), wraps, _half_mirrored(values, mirror))

    def _choose(self, logits: Tensor) -> Tensor:
        """Choose the likeliest. In training, give chances under noise that rewards clarity."""
        if self.training:
            noise = torch.empty_like(logits).uniform_(-CHOICE_NOISE, CHOICE_NOISE)
            return (logits + noise).softmax(1)
        return torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1)

    def _yes(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.training else (logits > 0).to(logits.dtype)


def _half_mirrored(x: Tensor, mirror: Tensor) -> Tensor:
    """Mirror each prompt for the second half of the heads. x is places × … × heads."""
    forward, backward = x.chunk(2, dim=-1)
    return torch.cat([forward, backward.index_select(0, mirror)], dim=-1)


def _left_standing(visits: Tensor, erases: Tensor, places: Layout) -> Tensor:
    """The share of each visit that no later symbol erases. One erases the last that stands."""
    height = places.restore(visits - erases).cumsum(1)  # examples × places × heads
    later_drop = height - height.flip(1).cummin(1).values.flip(1)
    return (1 - places.flatten(later_drop) / visits.clamp(min=1e-3)).clamp(min=0)


class OrbitMachine(TokenModel[MachineOptions]):
    options_class = MachineOptions
    train_defaults: ClassVar = {
        "steps": 3000,
        "batch_size": 64,
        "optimizer": "muon",
        "learning_rate": 6e-3,
        "warmup_steps": 30,
        "decay_share": 0.5,
        "weight_decay": 0.3,
        "curriculum": "steps",
        "curriculum_start": 5,
        "curriculum_growth": 3,
        "curriculum_every": 100,
        "stop_check_steps": 500,
        "stop_check_examples": 5000,
        "threads": 1,
    }
    size_option = "ffn_width"
    prefers_cpu = True
    packs = True
    sees_answer = False

    def __init__(self, options: MachineOptions, vocabulary: Vocabulary) -> None:
        super().__init__(options, vocabulary)
        if (symbols := len(vocabulary)) > MAX_SYMBOLS:
            raise InputError(f"it takes up to {MAX_SYMBOLS} symbols, and the task has {symbols:,}.")
        noise, hidden = options.noise / 2, options.ffn_width
        self.main = StateScan(symbols, options.width, options.noise, MAIN, options.stack)
        self.embedding = nn.Embedding(symbols, FEATURES)
        if options.side_scans:
            self.from_left = StateScan(symbols, SIDE_WIDTH, noise, SMALL)
            self.from_right = StateScan(symbols, SIDE_WIDTH, noise, SMALL)
            self.from_sides = nn.Linear(2 * SIDE_WIDTH, FEATURES)
        self.heads = Heads(symbols, FEATURES, options)
        if options.answer_scan:
            self.into_answer = nn.Linear(READ_WIDTH, ANSWER_WIDTH)
            self.answer = StateScan(1, ANSWER_WIDTH, noise, SMALL)
        self.from_main = nn.Linear(options.width, hidden)
        self.from_reads = nn.Linear(
            READ_WIDTH + (ANSWER_WIDTH if options.answer_scan else 0), hidden
        )
        self.head = nn.Linear(hidden, symbols)

    @property
    def built_in(self) -> str:
        options = self.options
        found = ["brackets"] * options.stack + ["separators"] * options.fields
        counting = f" It finds {' and '.join(found)} by counting symbols in its training prompts."
        return (
            "It is told where the prompt ends, and is built to run automata over it and to walk "
            f"along it in laps.{counting if found else ''} "
            "It does not see its earlier answer tokens."
        )

    def forward(self, batch: TokenBatch) -> Tensor:
        # Its choices are all or nothing, and rounding to bf16 would change some.
        with torch.autocast(batch.tokens.device.type, enabled=False):
            symbols, prompt = self._prompts(batch)
            states = self.main(symbols, prompt)  # places × width
            if batch.form == "in-prompt":  # where a head would see the future
                return prompt.layout.restore(self.head(F.gelu(self.from_main(states))))
            steps = self._steps(batch)
            track, _ = self._track(symbols, prompt)
            reads = read_in_laps(track, prompt.layout, steps, batch.backend == "reference")
            hidden = self.from_reads(self._with_carry(reads.flatten(1), steps, batch))
            lasts, firsts = (
                to_device(places, states.device)
                for places in (
                    offsets_of(prompt.layout.lengths)[1:] - 1,
                    offsets_of(steps.lengths)[:-1],
                )
            )
            hidden = hidden.index_add(0, firsts, self.from_main(states[lasts]))
            return _at_answer_times(self.head(F.gelu(hidden)), steps, batch)

    def probes(self, batch: TokenBatch) -> dict[str, Tensor]:
        symbols, prompt = self._prompts(batch)
        (track, mirror), places, steps = (
            self._track(symbols, prompt),
            prompt.layout,
            self._steps(batch),
        )
        # Where each place holds its own mark, the heads read where they are.
        marks = F.one_hot(places.times(0, symbols.device)).to(track.values.dtype)
        marks = _half_mirrored(marks[..., None].expand(-1, -1, HEADS), mirror)
        paths = steps.restore(read_in_laps(track._replace(values=marks), places, steps))
        # The figure has a begin mark, and counts steps from the prompt's last token.
        shown = {
            "pointers": F.pad(paths.permute(0, 3, 1, 2), (1, 0, int(batch.form == "blanks"), 0))
        }
        if self.main.brackets:
            shown["stack"] = places.restore(self.main.brackets.actions()[symbols])
        return shown

    def _prompts(self, batch: TokenBatch) -> tuple[Tensor, Context]:
        places = Layout.packed(batch.answer_starts.cpu().numpy(), batch.tokens.device)
        symbols = places.flatten(batch.tokens[:, : places.shape[1]])
        return symbols, Context(places, backend=batch.backend)

    def _steps(self, batch: TokenBatch) -> Layout:
        counts = batch.answer_layout.lengths - (batch.form == "blanks")
        return Layout.packed(counts, batch.tokens.device)

    def _track(self, symbols: Tensor, prompt: Context) -> tuple[Track, Tensor]:
        """Give the heads' track, and the mirror image of each place."""
        lengths, offsets = prompt.layout.lengths, offsets_of(prompt.layout.lengths)
        mirrored = (offsets[:-1] + offsets[1:] - 1).repeat(lengths) - np.arange(offsets[-1])
        mirror, features = to_device(mirrored, symbols.device), self.embedding(symbols)
        if self.options.side_scans:
            left = self.from_left(symbols, prompt)
            right = self.from_right(symbols[mirror], prompt).index_select(0, mirror)
            features = features + self.from_sides(torch.cat([left, right], dim=1))
        features = F.layer_norm(features, (FEATURES,))  # places × features
        return self.heads(symbols, features, prompt.layout, mirror), mirror

    def _with_carry(self, reads: Tensor, steps: Layout, batch: TokenBatch) -> Tensor:
        if not self.options.answer_scan:
            return reads
        one_symbol, context = (
            batch.tokens.new_zeros(len(reads)),
            Context(steps, backend=batch.backend),
        )
        return torch.cat([reads, self.answer(one_symbol, context, self.into_answer(reads))], dim=1)


def _at_answer_times(logits: Tensor, steps: Layout, batch: TokenBatch) -> Tensor:
    """From steps × vocabulary to examples × time × vocabulary, with zeros before the answer."""
    (examples, time), counts = batch.tokens.shape, steps.lengths
    ends = np.arange(examples) * time + batch.lengths.cpu().numpy()
    places = (ends - offsets_of(counts)[1:]).repeat(counts) + np.arange(len(logits))
    return Layout((examples, time), steps.groups, to_device(places, logits.device)).restore(logits)
