"""The one place where findings become English."""

from functools import singledispatch

from outrange.verdicts.findings import Finding


@singledispatch
def sentence(finding: Finding) -> str:
    """Say a finding in whole sentences. A new kind adds its own with `@sentence.register`."""
    raise NotImplementedError(f"{type(finding).__name__} has registered no sentence")
