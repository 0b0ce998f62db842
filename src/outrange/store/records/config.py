"""config.json: all that a run was made from."""

from typing import Annotated, Any

from pydantic import Field

from outrange.store.records.base import Part, Record

# A file's path from its code's folder. It goes up by two levels at most, and only at its start.
Key = Annotated[str, Field(pattern=r"^(\.\./){0,2}((\.{0,2}[^./\\]|\.{3})[^/\\]*/?)+$")]


class ComponentConfig(Part):
    name: str
    revision: int
    options: dict[str, Any]


class CodeConfig(Part):
    """What one reference reached. The run has its copies under sources/."""

    digest: str
    files: dict[Key, str] = {}
    """The SHA-256 of each module and data file. An installed library has none."""
    modules: dict[str, Key] = {}
    conditions: dict[str, str] | None = None
    """The variables, packages and tests for files that it met. Release 0.2.0 wrote none."""
    late: list[Key] = []
    """Files and conditions first met in training or testing, too late to enter the run's name."""
    left_out: list[Key] = []
    """The files that are private, or that loading does not need. The run has no copies of them."""
    places: dict[str, str] = {}
    """For the absolute paths that it uses, in their hidden spelling, the key of each."""
    python: str | None = None
    """The version that made its pickle, if it has one."""

    @property
    def naming_conditions(self) -> dict[str, str]:
        return {key: how for key, how in (self.conditions or {}).items() if key not in self.late}


class RunConfig(Record):
    seed: int
    task: ComponentConfig
    model: ComponentConfig
    train: dict[str, Any] | None
    code: dict[str, CodeConfig] = {}
    """By reference. Release 0.1.0 wrote none."""
    folders_digest: str | None = None
    """For an untrained model that reads a folder, which the run does not hold."""
    task_state: dict[str, Any] = {}
    """What the task needs to answer without its data files, such as their symbols."""
