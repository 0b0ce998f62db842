"""Splits examples into forward passes that fit in memory and hold little padding."""

from collections.abc import Sequence

from outrange.core.examples import Example

MAX_TOKENS = 16_384
MAX_LOGITS = 2**25  # 128 MiB in fp32, of which a pass holds a few copies
# A model that cannot skip padding starts a new pass where examples fall under half the length.
MIN_SHARE_OF_LONGEST = 0.5


def tokens_per_pass(symbols: int) -> int:
    """How many tokens a pass may hold, if each gets a logit for so many symbols."""
    return min(MAX_TOKENS, MAX_LOGITS // max(symbols, 1))


def plan_passes(
    examples: Sequence[Example], packed: bool, max_tokens: int = MAX_TOKENS
) -> list[list[int]]:
    """The examples' numbers, pass by pass, longest first."""
    lengths = [example.length for example in examples]
    passes: list[list[int]] = []
    tokens = longest = 0
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        tokens += lengths[row] if packed else longest
        too_short = not packed and lengths[row] < MIN_SHARE_OF_LONGEST * longest
        if not passes or too_short or tokens > max_tokens:
            passes.append([])
            tokens = longest = lengths[row]
        passes[-1].append(row)
    return passes
