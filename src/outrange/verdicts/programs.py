"""What a task's facts say of its program."""

from typing import Self

from outrange.store.records import Part
from outrange.verdicts.results import StoredGroup


class Program(Part):
    program: str
    depth: int
    entropy: float
    needs_unseen: bool
    distinct: bool | None
    length_only: bool

    @classmethod
    def of(cls, group: StoredGroup) -> Self | None:
        """None unless the task says that it is a program."""
        return cls.model_validate(group.entry.facts) if "programs" in group.task.figures else None

    @property
    def failed_controls(self) -> list[str]:
        failed = {
            "needs unseen": self.needs_unseen,
            "not distinct": self.distinct is False,
            "length only": self.length_only,
        }
        return [name for name, fails in failed.items() if fails]
