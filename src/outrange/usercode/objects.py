"""The code of a class or a function that was given as an object.

What the user's modules define is loaded from their files, like any other code. The rest, as from a
script or a notebook, is copied as it stands. So are the modules, if the program has changed them.
"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from outrange.core.errors import InputError, first_line, located
from outrange.core.references import shown
from outrange.usercode import bytecode
from outrange.usercode.code import Code
from outrange.usercode.data import DataFiles
from outrange.usercode.fingerprints import Fingerprint, home_of, is_on_disk
from outrange.usercode.libraries import import_root, is_installed
from outrange.usercode.namespaces import Namespace
from outrange.usercode.snapshots import take_snapshot

_once_on_disk: set[str] = set()
"""Fingerprints that agreed with their files earlier in this process."""


def code_of(value: Any) -> Code:
    home, root = home_of(value), _folder_of(value)
    with located(shown(value)):
        if home and is_on_disk(home) and "." not in value.__qualname__:
            code = Code(value.__name__, home.__name__, Namespace(DataFiles([root])))
        else:
            reached = Fingerprint(value, root, into_modules=False)
            if not reached.names_modules:
                return _copied(value, root, reached)
            code = _copied(value, root, reached)
        try:
            live = Fingerprint(value, root, into_modules=True)
        except InputError:  # it cannot be copied, so its files are all that there is
            return code
        return code if _files_decide(code, live, root) else _copied(value, root, live)


def _files_decide(code: Code, live: Fingerprint, root: Path) -> bool:
    """They do if they say the same as the live object, or were edited after it was imported."""
    with suppress(InputError):  # some modules cannot be run twice
        if Fingerprint(code.value, root, into_modules=True).digest == live.digest:
            _once_on_disk.add(live.digest)
    assert code.namespace is not None
    return live.digest in _once_on_disk or _was_edited(code.namespace, live, root)


def _was_edited(namespace: Namespace, live: Fingerprint, root: Path) -> bool:
    for module in namespace.modules.values():
        codes = [function.__code__ for function in live.functions]
        if own := [code for code in codes if Path(code.co_filename).resolve() == module.path]:
            try:
                written = list(bytecode.nested(module.compiled()))
            except SyntaxError:
                return True
            digests = [{Fingerprint(c, root, False).digest for c in cs} for cs in (own, written)]
            if digests[0] - digests[1]:
                return True
    return False


def _copied(value: Any, root: Path, reached: Fingerprint) -> Code:
    namespace = Namespace(DataFiles([root]))
    for function in reached.functions:
        for part in bytecode.nested(function.__code__):
            namespace.scan(part, function.__globals__.get("__package__"))
    namespace.scan_modules()
    for package in reached.packages:
        namespace.data.conditions.note_import(package)
    try:
        whole, stored = (take_snapshot(value, namespace, reached, s) for s in (False, True))
    except Exception as error:
        raise InputError(
            f"it cannot be stored with a run: {first_line(error)}. "
            "Put it in a file, and name it as my_file.py:Name."
        ) from error
    for text in sorted(reached.texts):
        before = set(namespace.data.paths)
        namespace.data.note_named(text, root)
        if text not in stored.texts:
            namespace.data.unneeded |= namespace.data.paths.keys() - before
    plain = (
        Fingerprint(value, root, reached.into_modules, plain=True)
        if reached.differs_from_plain
        else reached
    )
    return Code(
        shown(value).strip("<>"),
        namespace=namespace,
        snapshot=whole.content,
        stored_snapshot=stored,
        credentials=reached.credentials,
        own_digest=reached.digest,
        plain_own_digest=plain.digest,
    )


def _folder_of(value: Any) -> Path:
    """Where its neighbors are: a notebook's are in the working directory."""
    module = sys.modules.get(getattr(value, "func", value).__module__)
    file = Path(getattr(module, "__file__", None) or "")
    if module is None or not file.is_file() or is_installed(file):
        return Path.cwd()
    return (
        import_root(module.__name__, file.resolve())
        if is_on_disk(module)
        else file.resolve().parent
    )
