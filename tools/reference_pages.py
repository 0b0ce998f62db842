"""Writes the manual's reference, in docs/reference, from the docstrings, options and commands.

`make docs` runs this, and a test fails while a stored page differs from what it would write.
"""

import ast
import inspect
import json
import re
import textwrap
import tomllib
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import typer
from markdown_text import plain, table

import outrange
from outrange.cli.app import app

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- `make docs` writes this page from the source. Edit the source, not the page. -->"


def pages():
    """Give each page's text by its path."""
    made = {
        "commands.md": commands_page(),
        "study-file.md": study_file_page(),
        "built-in-studies.md": studies_page(),
        "task-options.md": tasks_page(),
        "model-options.md": models_page(),
        "mixer-options.md": mixers_page(),
        "python.md": python_page(),
    }
    return {
        FOLDER / name: "\n\n".join(filter(None, [NOTICE, *parts])) + "\n"
        for name, parts in made.items()
    }


def commands_page():
    yield "# Commands"
    yield "`outrange COMMAND --help` prints the same text in a terminal."
    yield from describe_command("outrange", typer.main.get_command(app))


def describe_command(name, command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    subcommands = getattr(command, "commands", {})
    usage = [name, *map(placeholder, arguments), "COMMAND" if subcommands else "[OPTIONS]"]
    yield f"## {name}"
    yield plain(inspect.cleandoc(command.help or ""))
    yield f"```text\n{' '.join(usage)}\n```"
    rows = [parameter_row(p) for p in command.params if not p.hidden]
    yield table(["Argument or option", "Default", "Meaning"], rows)
    for word, subcommand in subcommands.items():
        if not subcommand.hidden:
            yield from describe_command(f"{name} {word}", subcommand)


def placeholder(parameter):
    return parameter.metavar or parameter.name.upper()


def parameter_row(parameter):
    if parameter.param_type_name == "argument":
        words = placeholder(parameter)
    else:
        words = " / ".join([*parameter.opts, *parameter.secondary_opts])
        words += "" if parameter.is_flag else f" {placeholder(parameter)}"
    unset = parameter.default is None or parameter.default is False
    default = "required" if parameter.required else "" if unset else f"`{parameter.default}`"
    return [f"`{words}`", default, plain(parameter.help or "")]


class Option(NamedTuple):
    key: str
    default: str
    meaning: str


def options_table(options):
    rows = [[f"`{o.key}`", o.default, plain(o.meaning)] for o in options]
    return table(["Key", "Default", "Meaning"], rows)


def options_of(class_name):
    """List the options of one of outrange's own classes, wherever in the package it lives."""
    outrange.run_study  # noqa: B018 (this imports the classes)
    found = [outrange.Options]
    for kind in found:
        found += [sub for sub in kind.__subclasses__() if sub.__module__.startswith("outrange.")]
    (kind,) = {kind for kind in found if kind.__name__ == class_name}
    for key, field in kind.model_fields.items():
        value = field.get_default(call_default_factory=True)
        unset = "required" if field.is_required() else "unset" if value is None else ""
        yield Option(key, unset or f"`{json.dumps(value)}`", field.description or "")


def study_file_page():
    yield "# Keys of a study file"
    yield (
        "[Write and run a study](../how-to/studies.md) shows these keys at work. "
        "The keys of [tasks](task-options.md), [models](model-options.md) and "
        "[mixers](mixer-options.md) have pages of their own."
    )
    for title, class_name in {
        "The top level": "Study",
        "The table `[train]`": "TrainSettings",
        "The table `[eval]`": "EvalSettings",
        "The table `[verdict]`": "Thresholds",
        "The tables `[[published]]`": "PublishedTable",
    }.items():
        yield f"## {title}"
        yield options_table(options_of(class_name))


def studies_page():
    yield "# Built-in studies"
    yield (
        "`outrange run NAME --out DIR` runs a study, and `outrange show NAME` prints its file. "
        "[Results](../explanation/results.md) has what they measured."
    )
    for entry in outrange.catalog("studies"):
        study = tomllib.loads(outrange.show(f"studies.{entry.name}"))
        facts = {
            "Tasks": names_in(study["tasks"]),
            "Models": names_in(study["models"]),
            "Seeds": study["seeds"],
            "Sizes": ["small", *study.get("sizes", {})],
        }
        yield f"## `{entry.name}`"
        yield plain(entry.description) + "."
        yield "\n".join(f"- {fact}: {code_list(values)}" for fact, values in facts.items())


def names_in(tables):
    return dict.fromkeys(entry if isinstance(entry, str) else entry["name"] for entry in tables)


def code_list(values):
    return ", ".join(f"`{value}`" for value in values)


class Component(NamedTuple):
    about: str
    options: list[Option]
    train: list[Option]


def component(kind, name):
    """Read what `outrange show` prints: a description, the options, and a model's [train]."""
    about, _, rest = outrange.show(f"{kind}.{name}").partition("\n\n[[")
    own, _, train = rest.partition("# [models.train]")
    # A worked example or an equation is spaced out, and keeps its spaces only as indented code.
    about = re.sub(r"^(?=\S.*\S  +\S)", "    ", uncomment(about), flags=re.MULTILINE)
    return Component(about, read_options(own), read_options(uncomment(train)))


def uncomment(text):
    return re.sub(r"^# ?", "", text, flags=re.MULTILINE)


def read_options(toml):
    options, comments = [], []
    for line in toml.splitlines():
        if setting := re.fullmatch(r"(\w+) = (.+)|# (\w+) =", line):
            default = f"`{setting[2]}`" if setting[2] else "unset"
            options.append(Option(setting[1] or setting[3], default, " ".join(comments)))
        comments = [*comments, line[2:]] if line.startswith("# ") and not setting else []
    return [option for option in options if option.key != "name"]


def describe_components(kind, names, level):
    """Describe tasks, models or mixers. Options that all of them have alike are given once."""
    found = {name: component(kind, name) for name in names}
    lists = [one.options for one in found.values()]
    shared = [o for o in lists[0] if len(lists) > 1 and all(o in own for own in lists)]
    usual = {option.key: option.default for option in options_of("TrainSettings")}
    if shared:
        yield f"All of these {kind} take the following options, besides their own."
        yield options_table(shared)
    for name, one in found.items():
        yield f"{level} `{name}`"
        yield plain(one.about)
        yield options_table([option for option in one.options if option not in shared])
        changed = [o for o in one.train if o.default not in (usual[o.key], "unset")]
        if changed:
            recipe = ", ".join(f"`{o.key} = {o.default.strip('`')}`" for o in changed)
            yield f"Its own defaults for [training](study-file.md#the-table-train) are {recipe}."


def tasks_page():
    yield "# Options of tasks"
    yield "These are the keys of a study's `[[tasks]]` tables, by suite."
    tasks = outrange.catalog("tasks")
    for suite in dict.fromkeys(task.suite for task in tasks):
        yield f"## The suite `{suite}`"
        yield from describe_components("tasks", [t.name for t in tasks if t.suite == suite], "###")


def models_page():
    mixers = [entry.name for entry in outrange.catalog("mixers")]
    models = [entry.name for entry in outrange.catalog("models")]
    # A mixer's name is also a model, and `show` then answers with the mixer.
    short = [n for n in models if n in mixers and outrange.show(n) == outrange.show(f"mixers.{n}")]
    yield "# Options of models"
    yield (
        f"These are the keys of a study's `[[models]]` tables. The models {code_list(short)} are a "
        "`transformer` with the [mixer](mixer-options.md) of that name, and take its keys."
    )
    yield from describe_components("models", [name for name in models if name not in short], "##")


def mixers_page():
    yield "# Options of mixers"
    yield "These are the keys of a model's `mixer_options`, for each [mixer](models.md#mixers)."
    yield from describe_components("mixers", [e.name for e in outrange.catalog("mixers")], "##")


def python_page():
    public = {name: inspect.unwrap(getattr(outrange, name)) for name in outrange.__all__}
    classes = {name: found for name, found in public.items() if inspect.isclass(found)}
    yield "# Python"
    yield "Each name here is reached as `outrange.NAME`. Nothing else in the package is public."
    functions = sorted(public.keys() - classes.keys())
    yield "## Functions"
    yield table(["Function", "Purpose"], [summary_row(n, n, public[n]) for n in functions])
    for name in functions:
        source, node = definition(public[name])
        yield f"### {name}"
        header = source.splitlines()[node.lineno - 1 : node.body[0].lineno - 1]
        yield "```python\n" + "\n".join(header).removesuffix(":") + "\n```"
        yield describe_docstring(ast.get_docstring(node) or "")
    yield "## Classes"
    rows = [summary_row(name, f"class-{name.lower()}", classes[name]) for name in sorted(classes)]
    yield table(["Class", "Purpose"], rows)
    for name in sorted(classes):
        yield f"### class {name}"
        yield from describe_class(classes[name], classes.values())


def summary_row(name, anchor, found):
    first_line = (ast.get_docstring(definition(found)[1]) or "").partition("\n")[0]
    return [f"[`{name}`](#{anchor})", plain(first_line)]


@cache
def definition(found):
    """Parse an object's source, which has the docstrings of fields, and types as written."""
    source = textwrap.dedent(inspect.getsource(found))
    return source, ast.parse(source).body[0]


def split_section(docstring, title):
    """Take a section such as `Args:` out of a docstring, and give the rest and its entries."""
    section = re.search(rf"^{title}:\n((?: +.*\n?)+)", docstring, re.MULTILINE)
    if not section:
        return docstring, {}
    entries = re.findall(r"^ {4}([*\w]+): (.*(?:\n {5,}.*)*)", section[1], re.MULTILINE)
    rest = docstring.replace(section[0], "").strip()
    return rest, {name: " ".join(about.split()) for name, about in entries}


def describe_docstring(docstring):
    text, arguments = split_section(docstring, "Args")
    rows = [[f"`{name}`", plain(about)] for name, about in arguments.items()]
    return "\n\n".join(filter(None, [plain(text), table(["Argument", "Meaning"], rows)]))


def describe_class(kind, public):
    """Give a class's members, and those that it takes from bases which have no entry."""
    base = next((base for base in kind.__mro__[1:] if base in public), object)
    text, described = split_section(ast.get_docstring(definition(kind)[1]) or "", "Attributes")
    forms = {}
    for owner in reversed([k for k in kind.__mro__ if k.__module__.startswith("outrange.")]):
        for name, form, about in members_of(definition(owner)[1]):
            # A member that overrides another keeps its docstring, unless it has its own.
            described[name] = about or described.get(name, "")
            if owner not in base.__mro__:
                forms[name] = form
    if constructor := forms.get("__init__"):
        call = constructor.replace("__init__", kind.__name__).removesuffix(" -> None")
        yield f"```python\n{call}\n```"
    yield describe_docstring(text)
    yield describe_docstring(described.get("__init__", ""))
    if base is not object:
        yield f"It also has the members of [`{base.__name__}`](#class-{base.__name__.lower()})."
    yield "\n".join(
        f"- `{form}`\n\n{textwrap.indent(describe_docstring(described[name]), '  ')}".strip()
        for name, form in forms.items()
        if not name.startswith("_")
    )


def members_of(node):
    """Give the name, the form and the docstring of each method, property and field."""
    for member, following in pairwise([*node.body, None]):
        if isinstance(member, ast.FunctionDef):
            returns = ast.unparse(member.returns)
            arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(member.args))
            is_property = any("property" in ast.unparse(d) for d in member.decorator_list)
            form = f": {returns}" if is_property else f"({arguments}) -> {returns}"
            yield member.name, member.name + form, ast.get_docstring(member)
        elif isinstance(member, ast.AnnAssign):
            about = following.value.value if isinstance(following, ast.Expr) else ""
            yield member.target.id, ast.unparse(member), inspect.cleandoc(about)


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
