"""Tells the user's code from installed libraries, and finds a module without importing it."""

import hashlib
import json
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

# Libraries even where they are installed for development: a second copy would not work.
FOUNDATIONS = frozenset({"outrange", "torch", "numpy"})
# Their versions name no run, as they name none of a built-in model. Runs' names rest on this list.
_USED_BY_OUTRANGE = FOUNDATIONS | {
    *("annotated_types", "cloudpickle", "filelock", "flint", "jinja2", "matplotlib", "numba"),
    *("pandas", "platformdirs", "psutil", "pyarrow", "pydantic", "pydantic_core", "rich"),
    *("safetensors", "scipy", "typer", "typing_extensions"),
}
_STANDARD = Path(sysconfig.get_path("stdlib"))


def is_installed(path: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(_STANDARD)


def is_library(module: object) -> bool:
    """False for a script, a notebook, a user's module, and for what is no module."""
    if not isinstance(module, ModuleType) or module.__name__ == "__main__":
        return False
    if module.__name__.partition(".")[0] in FOUNDATIONS:
        return True
    places = [file] if (file := vars(module).get("__file__")) else vars(module).get("__path__", [])
    return not places or any(is_installed(Path(place)) for place in places)


def find_own(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    """A top-level module, unless it is missing or a library. As in a script, neighbors win."""
    if name in FOUNDATIONS or name == "__main__":
        return None
    bare_folder = None
    for spec in filter(None, _candidates(name, folders)):
        if spec.origin:
            return spec if spec.has_location and not is_installed(Path(spec.origin)) else None
        if any(is_installed(Path(place)) for place in spec.submodule_search_locations or ()):
            return None
        bare_folder = bare_folder or spec
    return bare_folder


def names_a_library(name: str) -> bool:
    return any(_candidates(name, [])) and find_own(name, []) is None


def package_version(name: str) -> str | None:
    """The version of an installed package that may decide a result, found without importing it."""
    if not name or name in _USED_BY_OUTRANGE or name in sys.stdlib_module_names:
        return None
    spec = next(filter(None, _candidates(name, [])), None)
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return None
    place = file_of(spec).parent if spec.submodule_search_locations else file_of(spec)
    return _version_at(place, name) if is_installed(place) else None


def _version_at(place: Path, name: str) -> str:
    from importlib import metadata  # slow to import, and --help does without it

    folders, own = [str(place.parent)], re.compile(rf"^{re.escape(name)}[/.]", re.MULTILINE)
    owners = list(metadata.distributions(name=name, path=folders)) or [
        one
        for one in metadata.distributions(path=folders)
        if own.search(one.read_text("RECORD") or "")
    ]
    versions = []
    for owner in owners:  # two commits of a repository often have one version
        origin = json.loads(owner.read_text("direct_url.json") or "{}")
        versions.append(f"{owner.version} {origin.get('vcs_info', {}).get('commit_id', '')[:12]}")
    if not versions:  # it was only copied there, so its content tells
        files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
        content = b"".join(file.read_bytes() for file in files)
        said = re.search(rb"""__version__ = ["']([\w.+-]+)""", content)
        versions = [
            f"{said[1].decode() if said else ''} {hashlib.sha256(content).hexdigest()[:12]}"
        ]
    return ", ".join(sorted(version.strip() for version in versions))


def _candidates(name: str, folders: Sequence[str]) -> Iterator[ModuleSpec | None]:
    if name not in sys.stdlib_module_names:
        yield PathFinder.find_spec(name, folders)
    yield getattr(sys.modules.get(name), "__spec__", None)
    yield from (finder.find_spec(name, None) for finder in sys.meta_path)
    yield PathFinder.find_spec(name, [str(Path.cwd())])


def file_of(spec: ModuleSpec) -> Path:
    """A package that is only a folder has an empty __init__.py that does not exist."""
    return Path(
        spec.origin or Path(next(iter(spec.submodule_search_locations or ())), "__init__.py")
    )


def import_root(name: str, file: Path) -> Path:
    """The folder in which the top-level package of this module lies."""
    return file.parents[name.count(".") + (file.name == "__init__.py")]
