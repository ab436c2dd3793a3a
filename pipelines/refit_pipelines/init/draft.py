"""A job file in the making: keys with their comments, written as YAML that a person would have typed."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Draft:
    name: str
    sections: dict[str, dict[str, tuple[Any, str]]] = field(default_factory=lambda: {"data": {}, "model": {}})
    warnings: list[str] = field(default_factory=list)

    def set(self, key: str, value: Any, comment: str = "") -> None:
        """An empty value is left out."""
        section, _, name = key.partition(".")
        if value:
            self.sections[section][name] = (value, comment)

    def text(self) -> str:
        lines = ["# Run it with `refit run`. `refit schema` prints every key, for your editor to complete."]
        lines += [f"# Check: {_one_line(warning)}" for warning in self.warnings]
        lines.append(f"name: {self.name}")
        for section, keys in self.sections.items():
            lines.append(f"{section}:")
            for name, (value, comment) in keys.items():
                entry = f"  {name}: {_flow(value)}"
                lines.append(f"{entry:<44}  # {_one_line(comment)}" if comment else entry)
        return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    bare = re.fullmatch(r"(?!(?i:null|true|false|yes|no|on|off)$)[A-Za-z_./][\w./-]*|\d+[dhm]", str(value), re.ASCII)
    return str(value) if bare else json.dumps(value, ensure_ascii=not str(value).isprintable())
