"""The user's own modules, which a job names as `module:name`: finding them, importing them, and taking them elsewhere.

Those beside the job file are read once and imported from memory. So a run executes what its fingerprint covers, and
the same text serves a pod or a Beam worker that has no such folder.

`zipimport` would give each module a path inside an archive. Tracebacks would then not name the user's file, and a
module that opens a data file beside its `__file__` would fail with NotADirectoryError.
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
"""The form of a setting that names code: `package.module:name`."""
_LONGEST_VARIABLE = 23_000
"""In characters. KFP repeats the variable for each step, and Argo refuses a workflow of over 1 MiB
(argoproj/argo-workflows, workflow/packer/packer.go)."""
Package = dict[str, str]
"""The text of a top-level module, or of each file of a package, by its path from the folder that holds it."""


class UserModules(Config):
    """The source of the modules beside a job file, by top-level name."""

    folder: str = ""
    """Where they were read, for tracebacks."""
    packages: dict[str, Package] = {}  # noqa: RUF012

    @staticmethod
    def beside(folder: str, settings: Mapping[str, Any]) -> UserModules:
        """Reads the modules in the folder that the settings name, and those there that they import in turn."""
        return UserModules(folder=folder, packages=_reached(_named_in(settings), lambda name: _read(folder, name)))

    @staticmethod
    def installed() -> UserModules:
        """All that `install` has been given in this process."""
        return _IMPORTER.modules

    def install(self) -> None:
        """Makes these modules importable, before any others of the same name."""
        known = _IMPORTER.modules.packages
        if all(known.get(name) == package for name, package in self.packages.items()):
            return
        # A program that runs a job twice must get the edited module, not the one that it imported before.
        for name in [name for name in sys.modules if name.partition(".")[0] in self.packages]:
            del sys.modules[name]
        _IMPORTER.modules = UserModules(folder=self.folder, packages=known | self.packages)
        if _IMPORTER not in sys.meta_path:
            sys.meta_path.insert(0, _IMPORTER)

    def as_environment(self) -> dict[str, str]:
        """The environment variable that `from_environment` reads in a pod, or none if there are no modules."""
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
    """Finds and loads the installed `UserModules`, under the paths at which they were read."""

    modules = UserModules()

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        return importlib.util.spec_from_loader(fullname, self) if self._file(fullname) else None

    def _file(self, fullname: str) -> str | None:
        """A module's path from the folder. A package with no `__init__.py` gets an empty one."""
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
    """The top-level modules of the settings that name code."""
    references = (value for value in settings.values() if isinstance(value, str) and re.match(REFERENCE, value))
    return [re.split("[.:]", reference)[0] for reference in references]


def _read(folder: str | Path, name: str) -> Package:
    is_package = any(Path(folder, name).glob("*.py"))
    files = sorted(Path(folder, name).rglob("*.py")) if is_package else Path(folder).glob(f"{name}.py")
    return {str(path.relative_to(folder)): path.read_text("utf-8", "surrogateescape") for path in files}


def _reached(names: Iterable[str], read: Callable[[str], Package]) -> dict[str, Package]:
    """The named packages and all that they mention, directly or not, as far as `read` finds them."""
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
    """The source of the modules that the settings name, whether beside the job or installed, for a fingerprint."""
    found = _reached(_named_in(settings), lambda name: _IMPORTER.modules.packages.get(name, {}))
    for name in _named_in(settings):
        if name not in found and (spec := importlib.util.find_spec(name)) and spec.has_location:
            found[name] = _read(Path(spec.origin or "").parents[bool(spec.submodule_search_locations)], name)
    return found


def resolve(reference: str, key: str) -> Any:
    """Imports the object that a reference names. `key` is the setting that holds it, for the message."""
    _NAMED.add(re.split("[.:]", reference)[0])
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise explained(error) or InputError(
            f"{key}: cannot import {reference} ({error}). Put its module beside the job file, or install it."
        ) from None


def explained(error: BaseException) -> InputError | None:
    """The message for an error that came through a user's module, with its traceback from there on, or else None."""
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
