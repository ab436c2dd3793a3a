"""The modules that a job names as `module:name`: finding those beside the job file, and taking them elsewhere.

They are read once and imported from memory. So a run executes what its fingerprint covers, and the same text serves a
pod or a Beam worker that has no such folder.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import importlib.abc
import importlib.util
import os
import pkgutil
import re
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from refit_models.core.config import Config
from refit_models.core.errors import InputError

VARIABLE = "REFIT_MODULES"
"""The environment variable in which a compiled pipeline gives its steps the modules."""
REFERENCE = r"^[A-Za-z_][\w.]*:[A-Za-z_][\w.]*$"
_LONGEST_VARIABLE = 100_000  # Linux takes 128 KiB
Package = dict[str, str]
"""The text of a top-level module, or of each file of a package, by its path from the folder that holds it."""


class UserModules(Config):
    folder: str = ""
    """Where they were read, for tracebacks."""
    packages: dict[str, Package] = {}  # noqa: RUF012

    @staticmethod
    def beside(folder: str, settings: Mapping[str, Any]) -> UserModules:
        """Those in the folder that the settings name, and those there that they import in turn."""
        return UserModules(folder=folder, packages=_reached(_named_in(settings), lambda name: _read(folder, name)))

    @staticmethod
    def installed() -> UserModules:
        return _IMPORTER.modules

    def install(self) -> None:
        """They then come before any of the same name. One that has changed is imported afresh."""
        known = _IMPORTER.modules.packages
        if all(known.get(name) == package for name, package in self.packages.items()):
            return
        for name in [name for name in sys.modules if name.partition(".")[0] in self.packages]:
            del sys.modules[name]
        _IMPORTER.modules = UserModules(folder=self.folder, packages=known | self.packages)
        if _IMPORTER not in sys.meta_path:
            sys.meta_path.insert(0, _IMPORTER)

    def as_environment(self) -> dict[str, str]:
        text = base64.b64encode(zlib.compress(self.model_dump_json(exclude={"folder"}).encode())).decode()
        if len(text) > _LONGEST_VARIABLE:
            raise InputError(
                f"The modules beside the job ({', '.join(self.packages)}) are too large to travel in a pipeline. "
                "Make them a package, move it away from the job file, and install it both here and in the image."
            )
        return {VARIABLE: text} if self.packages else {}

    @staticmethod
    def from_environment() -> UserModules:
        text = os.environ.get(VARIABLE)
        return UserModules.model_validate_json(zlib.decompress(base64.b64decode(text))) if text else UserModules()


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    modules = UserModules()

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        return importlib.util.spec_from_loader(fullname, self) if self._file(fullname) else None

    def _file(self, fullname: str) -> str | None:
        package, stem = self.modules.packages.get(fullname.partition(".")[0], {}), fullname.replace(".", "/")
        if f"{stem}.py" in package:
            return f"{stem}.py"
        return f"{stem}/__init__.py" if any(path.startswith(f"{stem}/") for path in package) else None

    def get_filename(self, fullname: str) -> str:
        return os.path.join(self.modules.folder, self._file(fullname) or "")

    def get_data(self, path: str) -> bytes:
        own = os.path.relpath(path, self.modules.folder or ".")
        text = self.modules.packages.get(re.split("[./]", own)[0], {}).get(own, "")
        return text.encode(errors="surrogateescape") if path.endswith(".py") else Path(path).read_bytes()


_IMPORTER = _Importer()
_NAMED: set[str] = set()
"""The top-level modules that `resolve` was asked for."""


def _named_in(settings: Mapping[str, Any]) -> list[str]:
    references = (value for value in settings.values() if isinstance(value, str) and re.match(REFERENCE, value))
    return [re.split("[.:]", reference)[0] for reference in references]


def _read(folder: str | Path, name: str) -> Package:
    is_package = any(Path(folder, name).glob("*.py"))
    files = sorted(Path(folder, name).rglob("*.py")) if is_package else Path(folder).glob(f"{name}.py")
    return {str(path.relative_to(folder)): path.read_text("utf-8", "surrogateescape") for path in files}


def _reached(names: Iterable[str], read: Callable[[str], Package]) -> dict[str, Package]:
    found, pending = {}, set(names)
    while pending:
        name = pending.pop()
        found[name] = package = read(name)
        pending |= {other for text in package.values() for other in _mentioned(text)} - found.keys()
    return {name: found[name] for name in sorted(found) if found[name]}


def _mentioned(text: str) -> Iterator[str]:
    """The top-level modules that a file imports, or names in a string as a `Kind` does."""
    with contextlib.suppress(SyntaxError, ValueError):  # importing it will say where
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
            elif isinstance(node, ast.Constant) and (found := re.fullmatch(r"(\w+)[.:][\w.:]+", str(node.value))):
                yield found[1]


def sources(settings: Mapping[str, Any]) -> dict[str, Package]:
    """Of the modules that the settings name, beside the job or installed, for a fingerprint."""
    found = _reached(_named_in(settings), lambda name: _IMPORTER.modules.packages.get(name, {}))
    for name in _named_in(settings):
        if name not in found and (spec := importlib.util.find_spec(name)) and spec.has_location:
            found[name] = _read(Path(spec.origin or "").parents[bool(spec.submodule_search_locations)], name)
    return found


def resolve(reference: str, key: str) -> Any:
    """What the setting `key` names."""
    _NAMED.add(re.split("[.:]", reference)[0])
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise explained(error) or InputError(
            f"{key}: cannot import {reference} ({error}). Put its module beside the job file, or install it."
        ) from None


def explained(error: BaseException) -> InputError | None:
    """For an error that came through a user's module: its traceback, from that module on."""
    if isinstance(error, InputError):
        return None
    own, entry = _NAMED | _IMPORTER.modules.packages.keys(), error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in own:
        entry = entry.tb_next
    # AutoGraph runs a rewritten copy, and puts the user's lines into the message.
    is_quoted = any(re.search(rf'File "(.*/)?{name}(/.*)?\.py"', str(error)) for name in own)
    if entry is None and not (is_quoted or isinstance(error, SyntaxError)):
        return None
    lines = traceback.format_exception(type(error), error, entry, chain=False)
    return InputError(f"Your code raised an error.\n{''.join(lines).rstrip()}")
