"""hub.json: what the name of a checkpoint on the hub stood for when a run read it."""

from typing import Literal

from pydantic import Field

from outrange.store.records.base import Record

HubOption = Literal["checkpoint", "embedding"]


class HubVersion(Record):
    option: HubOption
    """The model's option that names the checkpoint."""
    commit: str | None = Field(pattern=r"^[0-9a-f]+$")
    """None if the hub's library did not say."""
    digest: str
    """Of the files that the model reads. A commit may change only others, such as the README."""
