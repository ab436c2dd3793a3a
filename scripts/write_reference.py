"""Writes the references of the job file, the commands and the Python API, and the job file's JSON Schema."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import itertools
import json
import pkgutil
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
import yaml

from refit_components.kind import KINDS, kind_named
from refit_models.core.config import Config
from refit_pipelines.cli.app import app
from refit_pipelines.job.file import job_schema

REPOSITORY = Path(__file__).parents[1]
DOCS = REPOSITORY / "docs"
Schema = dict[str, Any]
Row = tuple[str, ...]


def table(head: Row, rows: Iterable[Row]) -> str:
    """A Markdown table, or nothing if there are no rows."""
    lines = [" | ".join(_cell(text) for text in row) for row in (head, ("---",) * len(head), *rows)]
    return "\n".join(f"| {line} |" for line in lines) if lines[2:] else ""


def _cell(text: str) -> str:
    """Escapes bars. In a code span GitHub and MkDocs read that escape differently, so such a span becomes HTML."""
    text = re.sub("`([^`]*)`", lambda span: f"<code>{span[1]}</code>" if "|" in span[1] else span[0], text)
    return " ".join(text.split()).replace("|", "&#124;")


def page(parts: Iterable[str]) -> str:
    return "\n\n".join([*filter(None, parts), "`scripts/write_reference.py` generates this page.\n"])


def link(title: str) -> str:
    """A link to a heading of the same page."""
    return f"[{title}](#{anchor(title)})"


def anchor(title: str) -> str:
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


# The job file.

_JOB_FILE = """\
# The job file

A job is YAML. Paths are relative to the job file, an unknown key is an error, and a list of one needs no brackets.
A length of time is written as `12h`, `30d` or `4w`. `--set KEY=VALUE` overrides any key by its dotted name, and an
empty value unsets it.

For completion in an editor, run `refit schema > job.schema.json` and start the job with
`# yaml-language-server: $schema=job.schema.json`."""
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false"}
_SIZES = {"memory"}  # keys that the schema holds in bytes


class JobReference:
    """A section for each mapping of the schema. A key that several share stands in the first of them."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._titles = {kind_named(name).config.__name__: name for name in KINDS}
        self._written: set[str] = set()
        self._homes: dict[Row, str] = {}

    def text(self) -> str:
        return page([_JOB_FILE, *self._section("Top level", "", self._schema, 0)])

    def _section(self, title: str, path: str, section: Schema, depth: int) -> Iterator[str]:
        """Yields a mapping's heading and keys, and then the mappings inside it."""
        section = section.get("anyOf", [section])[-1]  # the first form is a shorthand
        required = section.get("required", ())
        inner: dict[str, str] = {}
        rows: dict[str, list[Row]] = {title: []}
        for key, entry in sorted(section["properties"].items(), key=lambda pair: pair[0] not in required):
            value = self._value(f"{path}.{key}".lstrip("."), entry, inner)
            default = "required" if key in required else _default(key, entry.get("default"))
            row = (f"`{key}`", "size" if key in _SIZES else value, default, entry.get("description", ""))
            rows.setdefault(self._homes.setdefault(row, title), []).append(row)
        yield f"{'###' if depth > 1 else '##'} {title}"
        own = rows.pop(title)
        for home, shared in rows.items():
            yield f"It takes these keys of {link(home)}: {', '.join(row[0] for row in shared)}."
        yield table(("Key", "Value", "Default", "Meaning"), own)
        for name, place in inner.items():
            yield from self._section(self._titles[name], place, self._schema["$defs"][name], depth + 1)

    def _value(self, path: str, entry: Schema, inner: dict[str, str]) -> str:
        """Says what a key takes. A mapping that is met for the first time goes into `inner`, with its path."""
        if "$ref" in entry:
            name = entry["$ref"].rpartition("/")[2]
            if name == "DeclaredType":
                return "[a type](../data.md#types)"
            if name not in self._written:
                self._written.add(name)
                inner[name] = path
            return link(self._titles.setdefault(name, path.removesuffix(".NAME")))
        if forms := entry.get("anyOf") or entry.get("oneOf"):
            items = [form["items"] for form in forms if "items" in form]
            kept = [form for form in forms if form.get("type") != "null" and form not in items]
            return " or ".join(self._value(path, form, inner) for form in kept)
        if "title" in entry:
            return f"[{entry['title']}](../extending.md#your-own-kind)"
        if "enum" in entry or "const" in entry:
            return ", ".join(f"`{value}`" for value in entry.get("enum") or [entry["const"]])
        if "items" in entry:
            return f"list of {self._value(path, entry['items'], inner)}"
        for each in (entry.get("additionalProperties"), *entry.get("patternProperties", {}).values()):
            if isinstance(each, dict):
                return f"names, each with {self._value(f'{path}.NAME', each, inner)}"
        bounds = [f"{sign} {entry[bound]:,}".removesuffix(".0") for bound, sign in _BOUNDS.items() if bound in entry]
        return f"{_WORDS.get(entry.get('type', ''), entry.get('type', 'any'))} {', '.join(bounds)}"


def _default(key: str, value: object) -> str:
    if value in (None, []) or isinstance(value, dict):
        return ""
    if key in _SIZES and isinstance(value, int):
        return f"`{value / 2**30:g}Gi`"
    return f"`{json.dumps(value)}`".replace('"', "")


# The commands.

_COMMANDS = """\
# Commands

This page lists every command with its options, as `refit COMMAND --help` does. [Using the commands](../commands.md)
explains the main ones, and [Outputs](outputs.md) has their exit codes and their JSON."""
_COMMON = {"JOB", "--root", "--set", "--json", "--verbose"}


def command_reference() -> str:
    commands = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    head = ("Option", "Default", "Meaning")
    common: dict[str, Row] = {}
    sections = []
    for name, command in commands.items():
        usage, rows = [f"refit {name}"], []
        for parameter in command.params:
            is_option = parameter.param_type_name == "option"
            spelling, row = _option(parameter, typer.Context(command)) if is_option else _argument(parameter)
            usage.append(spelling if parameter.required else f"[{spelling}]")
            if spelling.split()[0] not in _COMMON or common.setdefault(spelling, row) != row:
                rows.append(row)
        # The spaces inside an option are hidden from the wrapping.
        line = textwrap.fill(" ".join(each.replace(" ", "\0") for each in usage), 90, break_on_hyphens=False)
        synopsis = line.replace("\0", " ").replace("\n", "\n    ")
        sections += [f"## {name}", command.help, f"```text\n{synopsis}\n```", table(head, rows)]
    summary = table(("Command", "Does"), ((link(name), command.help) for name, command in commands.items()))
    return page([_COMMANDS, summary, "## Common options", table(head, common.values()), *sections])


def _argument(argument: Any) -> tuple[str, Row]:
    return argument.metavar, (f"`{argument.metavar}`", "required", argument.help)


def _option(option: Any, context: typer.Context) -> tuple[str, Row]:
    spelling = re.sub("[<>]", "", option.get_help_record(context)[0])
    default = "required" if option.required else f"`{option.default}`" if option.default else ""
    meaning = option.help
    if option.multiple and "repeated" not in meaning and option.name not in ("allow", "ban"):  # those refuse a second
        meaning += " May be repeated."
    if option.envvar:
        meaning += f" `{option.envvar}` sets it too."
    return spelling, (f"`{spelling}`", default, meaning)


# The Python API. Everything comes from the source, so it reads the same under every version of Python.

_PYTHON = """\
# Python API

These are the public names, with their signatures and docstrings. Every other name is private, and so is a parameter
that neither its docstring nor a guide explains. Most programs need only [`run`](#refit_pipelinesrun) and
[`load`](#refit_pipelinesload)."""
_ALSO_SHOWN = {
    "refit_components.plugin.KindEvaluator": ["metrics", "scorer", "baseline"],
    "refit_models.training.checkpoints.Checkpointer": ["()", "load", "is_due", "save"],
}
"""What the guides need beyond the last release's surface: for each name its members, and `()` for its constructor."""
_JOB_KEYS = {"TabularConfig": "gbdt", "TreeConfig": "gbdt", "TransformerConfig": "transformer"}
"""Classes whose fields the job file's reference has already."""


def python_reference() -> str:
    released = yaml.safe_load((REPOSITORY / "tests/compatibility/surface.yaml").read_bytes())["python"]
    parts = [_PYTHON]
    for name in released | _ALSO_SHOWN:
        target = pkgutil.resolve_name(name)
        members = [
            member.removesuffix("()") or "__init__" for member in (*released.get(name, ()), *_ALSO_SHOWN.get(name, ()))
        ]
        parts += [f"## {name}", *(_class(target, members) if inspect.isclass(target) else _function([target]))]
    return page(parts)


def _class(target: type, members: Sequence[str]) -> Iterator[str]:
    """Yields a class's docstring, its constructor, its fields and those of its methods that are in `members`."""
    lineage = [each for each in target.__mro__ if each.__module__.startswith("refit_")]
    yield _prose(ast.get_docstring(_parsed(target)[1]) or "")
    methods = {name: [found for each in lineage if (found := _method(each, name))] for name in members}
    yield from _function(methods.pop("__init__", []), target.__name__)
    if kind := _JOB_KEYS.get(target.__name__):
        yield f"Its fields are among the keys of [`{kind}`](job-file.md#{kind}) in the job file."
    else:
        is_record = dataclasses.is_dataclass(target) or issubclass(target, Config)
        fields = (row for row in _fields(target) if is_record or row[-1])
        yield table(("Field", "Type", "Default", "Meaning"), fields)
    if spec := getattr(target, "SPEC_CLASS", None):
        yield table(("Output", "Artifact"), ((f"`{key}`", each.type.TYPE_NAME) for key, each in spec.OUTPUTS.items()))
    for name, definitions in methods.items():
        if definitions:
            yield f"### {target.__name__}.{name}"
            yield from _function(definitions)


def _method(owner: type, name: str) -> Any:
    """The function behind a method or property that is written in the class itself, or None."""
    found = vars(owner).get(name)
    found = getattr(found, "fget", getattr(found, "__func__", found))
    return found if inspect.isfunction(found) and found.__code__.co_filename.endswith(".py") else None


def _function(definitions: Sequence[Any], name: str | None = None) -> Iterator[str]:
    """Yields the signature of the first definition, and the first docstring that any has."""
    if definitions:
        source, node = _parsed(definitions[0])
        header = "\n".join(source.splitlines()[: node.body[0].lineno - 1])
        header = re.sub(r"\s+#.*|\bdef |\b(self|cls)\b(: [^,)]+)?(,\s*)?", "", header).removesuffix(":")
        if name:
            header = header.replace("__init__", name).removesuffix(" -> None")
        yield f"```python\n{header}\n```"
        yield _prose(next(filter(None, (ast.get_docstring(_parsed(each)[1]) for each in definitions)), ""))


def _fields(owner: type) -> Iterator[Row]:
    """A class's own fields. A field's meaning is the string below it, or else the comment beside it."""
    source, node = _parsed(owner)
    for field, following in itertools.pairwise([*node.body, None]):
        if isinstance(field, ast.AnnAssign) and not (name := ast.unparse(field.target)).startswith("_"):
            comment = source.splitlines()[field.lineno - 1].partition("  # ")[2]
            meaning = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else comment
            kind: Any = field.annotation
            kind = kind.slice.elts[0] if ast.unparse(kind).startswith("Annotated[") else kind
            yield f"`{name}`", f"`{ast.unparse(kind)}`", _field_default(field.value), meaning


def _field_default(value: ast.expr | None) -> str:
    if isinstance(value, ast.Call):  # a dataclass's `field` or pydantic's `Field`
        if "default_factory" in ast.unparse(value):
            return "empty"
        value = next(iter(value.args), None)
    return f"`{ast.unparse(value)}`" if value else ""


def _parsed(target: Any) -> tuple[str, Any]:
    source = textwrap.dedent(inspect.getsource(target))
    return source, ast.parse(source).body[0]


def _prose(docstring: str) -> str:
    """A docstring as Markdown. The entries of a section such as `Args:` become a list."""

    def listed(section: re.Match[str]) -> str:
        entries = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", textwrap.dedent(section[2]), flags=re.MULTILINE)
        return f"{section[1]}:\n\n{entries}"

    return re.sub(r"^(Args|Attributes|Raises|Returns):\n((?: {4}.*\n?)+)", listed, docstring, flags=re.MULTILINE)


def pages() -> dict[Path, str]:
    schema = job_schema()
    return {
        DOCS / "job.schema.json": json.dumps(schema, indent=1) + "\n",
        DOCS / "reference/job-file.md": JobReference(schema).text(),
        DOCS / "reference/commands.md": command_reference(),
        DOCS / "reference/python.md": python_reference(),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
