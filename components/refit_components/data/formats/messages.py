"""Catalogs of a program's messages, as tables of approved translations and as forms with blanks to fill."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from refit_components.data.formats.base import RecordFile
from refit_components.data.streams import open_bytes
from refit_components.runtime.requirements import require_extra
from refit_models.core.errors import InputError

MOST_BYTES = 256 << 20  # a catalog is held in memory


class Message(NamedTuple):
    """One source text and its translation, which is empty if there is none. A plural has one for each form."""

    source: str
    target: str
    is_approved: bool


class Catalog(RecordFile):
    """A catalog. As a table it has the approved translations, in the columns `source` and `target`."""

    unit = "entry"
    languages: tuple[str, str]
    """The codes of the source's and the target's language, such as `de-at`. Either is empty if the file has none."""
    messages: list[Message]

    def open(self) -> Catalog:
        """Reads the file into `languages` and `messages`, or raises InputError with the line of its fault."""
        require_extra("catalogs")
        with open_bytes(self._file.path) as stream:
            if len(contents := stream.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise InputError(f"{self._file.path} is larger than the limit of {MOST_BYTES >> 20} MB for a catalog.")
        self._parse(contents)
        return self

    @abc.abstractmethod
    def _parse(self, contents: bytes) -> None: ...

    @abc.abstractmethod
    def filled(self, translations: Sequence[str | None]) -> tuple[bytes, int]:
        """Returns the file with these translations of `messages`, marked for review, and how many it took.

        None leaves a message as it is.
        """

    def _tables(self) -> Iterator[pa.Table]:
        approved = [one for one in self.open().messages if one.is_approved and one.target]
        yield pa.table(
            {side: pa.array([getattr(one, side) for one in approved], pa.string()) for side in ("source", "target")}
        )

    def _fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self._file.path}, line {line}: {problem}. Correct it, or export the catalog again.")


def language_code(written: str | None) -> str:
    return (written or "").strip().lower().replace("_", "-")
