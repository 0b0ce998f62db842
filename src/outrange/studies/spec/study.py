"""A study as a value: its tables, before their keys are checked."""

from typing import Any

from pydantic import Field, StrictBool, ValidationInfo, field_validator

from outrange.core.options import Count, Natural, Options
from outrange.usercode.code import is_code

Table = dict[str, Any]

# What a task or a model can override for itself.
OWN_TABLE = {"tasks": "eval", "models": "train"}


class Study(Options):
    name: str = Field(min_length=1, max_length=200)
    """The report's title."""
    description: str = ""
    seeds: tuple[Natural, ...] = Field(min_length=1)
    """A list of whole numbers, as in seeds = [0, 1, 2]."""
    tasks: list[Table] = Field(min_length=1)
    """One [[tasks]] table for each task, with its name and options."""
    models: list[Table] = Field(min_length=1)
    """One [[models]] table for each model, with its name and options."""
    match_parameters: StrictBool | Count = False
    """true gives every model as many parameters as the first; a number gives each that many."""
    published: list[Table] = []
    train: Table = {}
    eval: Table = {}
    verdict: Table = {}
    grid: Table = {}
    tune: Table = {}
    sizes: dict[str, Table] = {}

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a repeated seed would count one run twice. Remove the repeat.")
        return seeds

    @field_validator("tasks", "models", mode="before")
    @classmethod
    def _as_tables(cls, entries: object, info: ValidationInfo) -> object:
        """A name or a class alone stands for a table with no options."""
        if not isinstance(entries, list):
            return entries
        tables = [entry if isinstance(entry, dict) else {"name": entry} for entry in entries]
        for number, table in enumerate(tables, 1):
            if "name" not in table:
                raise ValueError(f'entry {number} has no name. Add name = "...".')
            if not (isinstance(table["name"], str) or is_code(table["name"])):
                raise ValueError(
                    f"entry {number} has no name or class. In place of an instance, give its class."
                )
            if not isinstance(table.get(own := OWN_TABLE[str(info.field_name)], {}), dict):
                raise ValueError(f"in entry {number}, {own} is not a table. Make it one.")
        return tables
