"""Keeps what looks like a credential out of stored files, and gets it back for `load`.

A mark such as `<left out: HF_TOKEN>` takes its place. What is surely a credential leaves no digest,
since a short one could be guessed from that. But `MODEL_KEY` may as well choose an ablation, so the
mark of a doubtful one carries a seal, by which it still names a run.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NoReturn

from outrange.core.errors import InputError
from outrange.core.user_state import keep_note, note_on

_PLAIN_WORDS = "access|auth|client|refresh|license|hub"
_SERVICES = (
    f"{_PLAIN_WORDS}|api|bearer|wandb|hf|huggingface|openai"
    "|anthropic|github|gh|gitlab|aws|azure|comet|neptune|mlflow|kaggle|slack"
)
_SURE_NAME = re.compile(
    rf"(^|_)(({_SERVICES})_?(key|token|secret)s?(_id)?|authorization|credentials?|passphrase)$"
    r"|passw(or)?d$"
)
# A layer may have `hub_tokens = "1024"`, and no service gives out a key that is a word or a number.
_ALSO_A_SETTING = re.compile(rf"(^|_)({_PLAIN_WORDS})_?(key|token)s?$|^(use|with|has|is|num|n)_")
_WORDS_OR_NUMBERS = re.compile(r"[A-Za-z_, -]{,19}|[\d.,\[\] -]{,19}")
_DOUBTFUL_NAME = re.compile(
    r"(^|_)(key|token|secrets?|auth|pass(words)?|pwd|cookie|webhook(_url)?)$"
)
_NO_VALUE = re.compile(r".{,3}|(?i:none|null|true|false|empty|dummy|test)|[A-Z_]+_(KEY|TOKEN)")
_NAME_IN_CODE = re.compile(r"[a-z]+\d?([_.:][A-Za-z]+\d{,2})+")
# What shows by its form alone, under the variable from which `load` takes it.
_FORMS = re.compile(
    r"(?<![\w-])(?:(?P<HF_TOKEN>hf_[A-Za-z0-9]{30,})"
    r"|(?P<API_KEY>sk-(?=[\w-]*\d)[\w-]{20,}|AIza[\w-]{35}|wandb_v1_\w{30,})"
    r"|(?P<GITHUB_TOKEN>gh[pousr]_\w{30,}|github_pat_\w{30,})"
    r"|(?P<AWS_ACCESS_KEY_ID>A[KS]IA[A-Z0-9]{16}\b)"
    r"|(?P<ACCESS_TOKEN>xox[abprs]-[\w-]{20,}|glpat-[\w-]{20,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"
    r"|(?P<PRIVATE_KEY>-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.){1,9000}?-----END [A-Z ]*-----))"
    r"|://[\w.%-]*:(?P<PASSWORD>[^\s/@'\"{}<>]+)@"
    r"|Bearer (?P<BEARER_TOKEN>(?=[\w.~+/-]*\d)[\w.~+/-]{12,}=*)"
)
_HINT = re.compile(r"(?i)key|token|secret|pass|pwd|auth|credential|cookie|webhook")
_NAME = r"(?<![\w-])(?P<name>[A-Za-z_][\w-]{1,60})"
_QUOTED = re.compile(
    _NAME + r"""(?:["']?\]?(?:: ?str)? *[:=]|(?<=[A-Z])["'],)\s*"""
    r"""(?P<quote>["'])(?P<value>[^\n\\{}]+?)(?P=quote)"""
)
_BARE = re.compile(_NAME + r""" *[:=] *(?P<value>[^\s"'<(\[{][^\s"',;&()]*+)(?!\()""")
_MARK = re.compile(r"<left out: (\w+)(?: ([0-9a-f]{16}))?>")
_PRIVATE_FILE = re.compile(r"\.?(netrc|pgpass|pypirc|npmrc)|id_(rsa|ecdsa|ed25519)|.*\.(pem|p12)")
_ONLY_A_MARK = re.compile(rf"""(export )?\w+ *= *["']?{_MARK.pattern}["']?( +#.*)?""")
_TABLES = (".csv", ".tsv", ".jsonl")
_KEY_OR_CONSTANT = re.compile(
    r"""(?im)(^|[{,])\s*["']?[a-z_][\w.-]*["']? *[:=]|^\[[\w.]+\]$"""
    r"|\b(true|false|null|none|nan|inf)\b|(?<=[\d.])e[+-]?\d+\b"
)
_LONG_ENOUGH = 20

_met: dict[tuple[str, str], None] = {}
"""Each credential that this process has met, with its mark. The latest comes last."""


class Suspicion(Enum):
    SURE = "sure"
    DOUBTFUL = "doubtful"


def suspicion(name: str, value: str) -> Suspicion | None:
    """Whether a text is a credential, as far as the name that it goes by tells."""
    if not _HINT.search(name) or _NO_VALUE.fullmatch(value) or _MARK.search(value):
        return None
    words = _variable(name).lower()
    if value.lower() == words or name == "PWD" or _is_a_place(value):
        return None
    if _SURE_NAME.search(words):
        may_be_setting = _ALSO_A_SETTING.search(words) and _WORDS_OR_NUMBERS.fullmatch(value)
        return Suspicion.DOUBTFUL if may_be_setting else Suspicion.SURE
    if not (_DOUBTFUL_NAME.search(words) and re.search("[A-Za-z]", value)):
        return None
    if re.search("secret|pass|pwd", words):
        return Suspicion.DOUBTFUL if len(value) >= 6 else None
    # Sequence tasks are full of keys and tokens that are no secret.
    shortest = _LONG_ENOUGH if name == "key" else 8 if re.search(r"\d", value) else 12
    is_opaque = len(value) >= shortest and re.fullmatch(r"[\w+/=.:~-]+", value)
    return Suspicion.DOUBTFUL if is_opaque and not _NAME_IN_CODE.fullmatch(value) else None


def _is_a_place(value: str) -> bool:
    """A path says where a credential lies, and is none itself."""
    is_there = os.path.exists if value.startswith("/") else os.path.isfile
    return value.startswith(("~/", "./")) or is_there(value)


def _variable(name: str) -> str:
    return re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name, flags=re.ASCII).strip("_").upper()


@lru_cache(maxsize=1024)
def seal(name: str, value: str) -> str:
    """A digest of a value. That of a short one is slow to compute, so that guessing is slow too."""
    salt, content = name.encode(errors="replace"), value.encode(errors="surrogatepass")
    if len(value) >= _LONG_ENOUGH and name != "file":
        return hashlib.sha256(salt + b"=" + content).hexdigest()[:16]
    return hashlib.scrypt(content, salt=salt, n=2**14, r=8, p=1, dklen=8).hex()


def _mark(name: str, value: str, how: Suspicion) -> str:
    variable = _variable(name)
    sealed = f" {seal(variable, value)}" if how is Suspicion.DOUBTFUL else ""
    meet({value: (mark := f"<left out: {variable}{sealed}>")})
    return mark


def _with_group(found: re.Match[str], group: str, text: str) -> str:
    whole = found.string
    return whole[found.start() : found.start(group)] + text + whole[found.end(group) : found.end()]


def _without_forms(text: str) -> str:
    def marked(found: re.Match[str]) -> str:
        name = str(found.lastgroup)
        return _with_group(found, name, _mark(name, found[name], Suspicion.SURE))

    return _FORMS.sub(marked, text)


def _without_assigned(text: str, pattern: re.Pattern[str], *wanted: Suspicion) -> str:
    def marked(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if (how := suspicion(name, value)) and how in wanted:
            return _with_group(found, "value", _mark(name, value, how))
        return found[0]

    return pattern.sub(marked, text) if _HINT.search(text) else text


def left_out(name: str, value: str) -> str:
    """A named text as it may be stored: itself, or with a mark for each credential in it."""
    how = suspicion(name, value)
    if how is Suspicion.SURE or (how and not _FORMS.search(value)):
        return _mark(name, value, how)
    return _without_forms(value)


def without_credentials(values: Any, name: str = "") -> Any:
    """Options as they may be stored. This user's state folder keeps the doubtful ones."""
    if isinstance(values, Mapping):
        return {key: without_credentials(item, str(key)) for key, item in values.items()}
    if isinstance(values, list | tuple):
        return [without_credentials(item, name) for item in values]
    if not isinstance(values, str):
        return values
    # A recall task may well hide a password in its input.
    if name == "password" and suspicion(name, values) and _WORDS_OR_NUMBERS.fullmatch(values):
        stored = _mark(name, values, Suspicion.DOUBTFUL)
    else:
        stored = left_out(name, values)
    keep_doubtful(stored)
    return stored


def keep_doubtful(stored: str) -> None:
    """Keep in this user's state folder the possible settings whose marks a run stores."""
    sealed = {found[0] for found in _MARK.finditer(stored) if found[2]}
    for value, mark in list(_met):
        if mark in sealed:
            keep_note("doubtful", mark.encode(), value.encode(errors="surrogatepass"))


def source_without_credentials(source: bytes) -> bytes:
    """Python source as it may be stored. Only what lies in strings and comments changes."""
    text = _without_assigned(source.decode(errors="surrogateescape"), _QUOTED, *Suspicion)
    return _without_forms(text).encode(errors="surrogateescape")


def private_content(name: str, text: str) -> str | None:
    """What of a file may be digested, if it looks as if it held a credential. Otherwise None."""
    path = PurePath(name.lower())
    stem = _variable(path.stem).lower()
    is_one_word = len(text.split()) == 1
    is_sure = (
        _PRIVATE_FILE.fullmatch(path.name)
        or re.search("credentials?$", stem)
        or (is_one_word and suspicion(stem, text.strip()) is Suspicion.SURE)
    )
    is_doubtful = _SURE_NAME.search(stem) or _DOUBTFUL_NAME.search(stem) or path.suffix == ".key"
    if (is_sure or is_doubtful) and is_one_word:
        _mark(stem, text.strip(), Suspicion.SURE)
    rest = _without_forms(text)
    for pattern in _QUOTED, _BARE:
        rest = _without_assigned(rest, pattern, Suspicion.SURE)
    if is_sure:
        return ""
    if ".env" in (path.name[:4], path.suffix):
        lines = (line.strip() for line in rest.splitlines())
        rest = "\n".join(s for s in lines if s and s[0] != "#" and not _ONLY_A_MARK.fullmatch(s))
    elif not (is_doubtful or rest != text or _assigns_one(rest)):
        return None
    return text if path.suffix in _TABLES else rest  # a row about a password is still data


def has_free_text(name: str, text: str) -> bool:
    """Whether a file that is no table has words besides its keys. Any of them could be a secret."""
    is_table = PurePath(name.lower()).suffix in _TABLES
    return not is_table and bool(re.search(r"[A-Za-z]", _KEY_OR_CONSTANT.sub(" ", text)))


def _assigns_one(text: str) -> bool:
    pairs = (found for pattern in (_QUOTED, _BARE) for found in pattern.finditer(text))
    return bool(_HINT.search(text)) and any(suspicion(f["name"], f["value"]) for f in pairs)


def in_environment() -> dict[str, str]:
    """The marks of this process's variables that are credentials, by their values."""
    named = ((name, value) for name, value in os.environ.items() if suspicion(name, value))
    return {value: left_out(name, value) for name, value in named}


def without_known(text: str, marks: Mapping[str, str]) -> str:
    """A text without these credentials, but for words and numbers that it may hold by chance."""
    for value in sorted(filter(text.__contains__, marks), key=len, reverse=True):
        if not re.fullmatch(r".{,5}|[a-z]{,15}|\d{,15}", value):
            text = text.replace(value, marks[value])
    return text


def meet(marks: Mapping[str, str]) -> None:
    """Lets this process keep these credentials out of tracebacks, and give them to `load`."""
    for pair in marks.items():
        _met.pop(pair, None)
        _met[pair] = None


def scrubbed(text: str) -> str:
    """A message or a traceback without the credentials that this process knows or can tell."""
    text = _without_forms(without_known(text, in_environment() | dict(list(_met))))
    return _without_assigned(_without_assigned(text, _QUOTED, *Suspicion), _BARE, *Suspicion)


def restored(text: str) -> str:
    """A stored text with its credentials, from this user. If one is missing, using it fails."""
    for found in _MARK.finditer(text):
        variable, sealed = found.groups()
        met = (value for value, mark in reversed(list(_met)) if mark == found[0])
        note = note_on("doubtful", found[0].encode()) if sealed else None
        kept = note.decode(errors="surrogatepass") if note else None
        given = (value for value in (os.environ.get(variable), *met, kept) if value is not None)
        value = next((v for v in given if not sealed or seal(variable, v) == sealed), None)
        if value is None:
            return _Missing(text)
        text = text.replace(found[0], value)
    return text


def restored_option(text: str) -> str:
    """Options are checked at once. A sure credential decides no answer, so its mark will do."""
    if isinstance(value := restored(text), _Missing):
        return value.refuse() if any(found[2] for found in _MARK.finditer(text)) else text
    return value


class _Missing(str):
    """Stands for a credential that `load` did not find. Most runs answer without using it."""

    def refuse(self, *arguments: object, **options: object) -> NoReturn:
        names = " and ".join(found[1] for found in _MARK.finditer(self))
        raise InputError(
            f"it needs {names}, which looked like a credential and is not part of the run. "
            f"Set the environment variable {names} to the value that it was trained with."
        )


for _method in vars(str):
    if not _method.startswith("_") or _method.strip("_") in (
        *("add", "contains", "eq", "format", "getitem", "iter", "len", "mod", "mul", "ne", "str"),
    ):
        setattr(_Missing, _method, _Missing.refuse)
_Missing.__radd__ = _Missing.refuse  # type: ignore[attr-defined]
