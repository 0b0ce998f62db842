"""How much `forecast` takes on."""

from outrange.core.errors import InputError

MAX_BYTES = 64 * 2**20
MAX_LINES = 1_000_000
MAX_VALUES = 100_000
MAX_DIGITS = 100_000
MAX_HORIZON = 1_000
MAX_SEASON = 400
MAX_SEASONS = 3
MAX_MISSING_SHARE = 0.25
MAX_ZERO_SHARE = 0.95  # of absent dates that are read as 0: more suggest a mistyped date
FEW_VALUES = 8  # below this, a back-test says little


def check_length(values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(
            f"{values:,} values are too many: the limit is {MAX_VALUES:,}. Keep the latest ones."
        )
