"""The reference, from the signatures and docstrings of the public names.

pyshard/options.py adds most keywords at run time, so tools that read the source would miss them.
"""

import functools
import inspect
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pyshard
from pyshard import ome, stores
from pyshard.nodes.attributes import Attributes
from pyshard.nodes.streams import Stream
from pyshard.stores import conformance

_OPTION = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)
LINE_WIDTH = 80


def _text(docstring: str) -> str:
    """Keeps Markdown from taking brackets, stars and angles outside of code for its own."""
    pieces = re.split(r"(`[^`]*`|^    .*)", docstring, flags=re.MULTILINE)
    pieces[::2] = (re.sub(r"([\[*])", r"\\\1", each).replace("<", "&lt;") for each in pieces[::2])
    return "".join(pieces)


def _function(title: str, function: Callable[..., Any], level: str) -> str:
    summary, _, options = (inspect.getdoc(function) or "").partition("\n\nOptions:\n")
    meanings = {name: " ".join(text.split()) for name, text in _OPTION.findall(options)}
    parameters = dict(inspect.signature(function).parameters)
    parameters.pop("self", None)
    own = [p.replace(annotation=p.empty) for p in parameters.values() if p.name not in meanings]
    if meanings and not any(each.kind is each.VAR_KEYWORD for each in own):
        own.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD))
    call = f"{'await ' * inspect.iscoroutinefunction(function)}{title}{inspect.Signature(own)}"
    if len(call) > LINE_WIDTH:
        call = call.replace("(", "(\n    ", 1)[:-1] + "\n)"
        call = re.sub(r"(.{50,76},) (?=[\w*])", r"\1\n    ", call)
    text = f"{level} {title.rpartition('.')[2]}\n\n```python\n{call}\n```\n\n{_text(summary)}\n"
    rows = [
        f"    | `{name}` | `{parameters[name].default!r}` | {_text(meaning)} |\n"
        for name, meaning in meanings.items()
    ]
    head = '\n??? note "Options"\n\n    | Option | Default | Meaning |\n    |---|---|---|\n'
    return text + (head + "".join(rows) if rows else "")


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    """Those that the package defines, by name."""
    owners = [each for each in kind.__mro__ if each.__module__.startswith("pyshard")]
    names = sorted({name for each in owners for name in vars(each) if name[0] != "_"})
    return ((name, inspect.getattr_static(kind, name)) for name in names)


def _class(kind: type, has_members: bool = True) -> str:
    parts = [f"## {kind.__name__}\n\n{_text(inspect.getdoc(kind) or '')}\n"]
    members = list(_members(kind)) if has_members else []
    rows = [
        f"| `{name}` | {_text(' '.join((inspect.getdoc(member) or '').split()))} |\n"
        for name, member in members
        if isinstance(member, property | functools.cached_property)
    ]
    if rows:
        parts.append("| Property | Meaning |\n|---|---|\n" + "".join(rows))
    parts += [_function(name, each, "###") for name, each in members if inspect.isfunction(each)]
    return "\n".join(parts)


def _entries(module: Any, is_wanted: Callable[[Any], bool]) -> list[str]:
    found = ((name, getattr(module, name)) for name in module.__all__)
    return [
        _class(each)
        if inspect.isclass(each)
        else _function(f"{module.__name__}.{name}", each, "##")
        for name, each in found
        if is_wanted(each)
    ]


def _errors() -> str:
    kinds = (getattr(pyshard, name) for name in pyshard.__all__ if name.endswith("Error"))
    rows = (
        f"| `{kind.__name__}` | {', '.join(f'`{base.__name__}`' for base in kind.__bases__)} | "
        f"{' '.join((kind.__doc__ or '').split())} |\n"
        for kind in kinds
    )
    return "| Error | Derives from | Meaning |\n|---|---|---|\n" + "".join(rows)


def _command() -> Iterator[str]:
    def usage(*words: str) -> str:
        command = [sys.executable, "-m", "pyshard", *words, "--help"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    yield f"```text\n{(overview := usage())}```\n"
    for name in re.findall(r"^    (\w+)", overview, re.MULTILINE):
        yield f"## {name}\n\n```text\n{usage(name)}```\n"


def pages() -> dict[str, str]:
    parts = {
        "functions": ["# Functions\n", *_entries(pyshard, inspect.isfunction)],
        "arrays": ["# Arrays\n", *map(_class, (pyshard.Array, pyshard.LazyView, Stream))],
        "groups": ["# Groups and attributes\n", *map(_class, (pyshard.Group, Attributes))],
        "ome": [
            "# pyshard.ome\n",
            *_entries(ome, inspect.isfunction),
            *_entries(ome, inspect.isclass),
        ],
        "stores": [
            "# Store classes\n",
            _class(pyshard.MemoryStore, has_members=False),
            _class(pyshard.Store),
            *(_class(each, False) for each in (stores.Blob, stores.Version, stores.ConflictError)),
            _function("conformance.check", conformance.check, "##"),
        ],
        "errors": ["# Error classes\n", _errors()],
        "command": ["# The command\n", *_command()],
    }
    return {f"reference/{name}.md": "\n".join(each) for name, each in parts.items()}
