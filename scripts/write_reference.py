"""Writes docs/job-file.md and docs/job.schema.json from the settings' own definitions."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from refit_components.kind import KINDS, kind_named
from refit_pipelines.job.file import job_schema

DOCS = Path(__file__).parents[1] / "docs"
_INTRODUCTION = """\
# The job file

A job is YAML. Paths are relative to the job file, an unknown key is an error, and a list of one needs no brackets.
`--set KEY=VALUE` overrides any key by its dotted name; an empty value unsets it. For completion in an editor, save
`refit schema > job.schema.json` and start the job with `# yaml-language-server: $schema=job.schema.json`.

`scripts/write_reference.py` generates this page.
"""
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false"}
_TITLES = {"Source": "An entry of `train`, `eval` or `validation`", "GateRule": "An entry of `gate`"}


class Reference:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema, self._sections = schema, schema["$defs"]
        self._titles = {kind_named(name).config.__name__: name for name in KINDS} | _TITLES
        self._pending: list[str] = []

    def text(self) -> str:
        parts, done = [_INTRODUCTION, self._table("Top level", self._schema)], set()
        while self._pending:
            if (name := self._pending.pop(0)) not in done:
                done.add(name)
                section = self._sections[name]
                parts.append(self._table(self._titles[name], section.get("anyOf", [section])[-1]))
        return "\n".join(parts)

    def _table(self, title: str, section: dict[str, Any]) -> str:
        lines = [f"## {title}", "", "| Key | Value | Default | Meaning |", "| --- | --- | --- | --- |"]
        required = section.get("required", ())
        for key, entry in sorted(section["properties"].items(), key=lambda pair: pair[0] not in required):
            default = entry.get("default")
            shown = "required" if key in required else f"`{json.dumps(default)}`".replace('"', "")
            if key not in required and (default in (None, []) or isinstance(default, dict)):
                shown = ""
            meaning = " ".join(entry.get("description", "").split()).replace("|", r"\|")
            lines.append(f"| `{key}` | {self._value(key, entry)} | {shown} | {meaning} |")
        return "\n".join(lines) + "\n"

    def _value(self, key: str, entry: dict[str, Any]) -> str:
        if "$ref" in entry:
            name = entry["$ref"].rpartition("/")[2]
            if name == "DeclaredType":
                return "[a type](data.md#types)"
            self._pending.append(name)
            title = self._titles.setdefault(name, f"`{key}`")
            return f"[{title.strip('`') if name not in _TITLES else 'entry'}](#{anchor(title)})"
        if forms := entry.get("anyOf") or entry.get("oneOf"):
            items = [form["items"] for form in forms if "items" in form]
            kept = [form for form in forms if form.get("type") != "null" and form not in items]
            return " or ".join(self._value(key, form) for form in kept)
        if "title" in entry:
            return f"[{entry['title']}](extending.md#your-own-kind)"
        if "enum" in entry or "const" in entry:
            return ", ".join(f"`{value}`" for value in entry.get("enum") or [entry["const"]])
        if "items" in entry:
            return f"list of {self._value(key, entry['items'])}"
        if isinstance(entry.get("additionalProperties"), dict):
            return f"names, each with {self._value(key, entry['additionalProperties'])}"
        bounds = [f"{sign} {entry[bound]:,}" for bound, sign in _BOUNDS.items() if bound in entry]
        return " ".join([_WORDS.get(entry.get("type", ""), entry.get("type", "any")), ", ".join(bounds)]).strip()


def anchor(title: str) -> str:
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def pages() -> dict[Path, str]:
    schema = job_schema()
    return {
        DOCS / "job-file.md": Reference(schema).text(),
        DOCS / "job.schema.json": json.dumps(schema, indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
