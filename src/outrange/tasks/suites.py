"""How a suite's folder lists its tasks, without importing any of them."""

from outrange.usercode.registry import Entry


def entries(package: str, *rows: tuple[str, str, str]) -> tuple[Entry, ...]:
    """Each row is a task's name, its `module:Class` in the package, and what it asks."""
    return tuple(Entry(name, f"{package}.{path}", about) for name, path, about in rows)
