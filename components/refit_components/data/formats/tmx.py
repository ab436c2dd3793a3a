"""Reads a translation memory in TMX: a row for each unit, and a column for each language."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

import pyarrow as pa

from refit_components.data.formats.base import BATCH_ROWS, RecordFile
from refit_components.data.formats.messages import language_code
from refit_components.data.streams import open_bytes
from refit_models.core.errors import InputError

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_SIDES = ("source", "target")
Unit = dict[str, str]
"""A translation unit: its segment's text for each language code."""


class TmxFile(RecordFile):
    """A translation memory.

    A known name such as `de` takes `de-DE` too, and `source` and `target` go by the header's `srclang`.
    """

    unit = "unit"

    def _tables(self) -> Iterator[pa.Table]:
        path = self._file.path
        # A language may first occur anywhere, so the columns are settled in a pass of their own.
        header: dict[str, str] = {}
        languages = list(dict.fromkeys(language for unit in _units(path, header) for language in unit))
        if not languages:
            return
        source_language = language_code(header.get("srclang", ""))
        languages.sort(key=lambda code: code != source_language)  # `refit init` takes the first column for the source
        columns = _columns(path, languages, self._known, source_language)
        units = _units(path, header)
        while block := list(itertools.islice(units, BATCH_ROWS)):
            texts = {name: [_text(path, unit, codes) for unit in block] for name, codes in columns.items()}
            yield pa.table({name: pa.array(cells, pa.string()) for name, cells in texts.items()})


def _text(path: str, unit: Unit, codes: list[str]) -> str | None:
    """Returns a unit's text in one of these language codes. A language's own code comes before those of its regions."""
    present = [code for code in codes if unit.get(code)]
    if len({unit[code] for code in present}) > 1 and not present[1].startswith(f"{present[0]}-"):
        raise InputError(f"{path} has both {present[0]} and {present[1]} for one unit. Name the one that you want.")
    return unit[present[0]] if present else None


def _markup(element: ElementTree.Element) -> str:
    """Returns a segment's text. An empty inline element stands for what the file lacks, so it stays as a tag."""
    parts = [element.text or ""]
    for child in element:
        number = child.get("x") or child.get("i") or ""
        parts += [_markup(child) or f"<{child.tag.rpartition('}')[2]}{number}/>", child.tail or ""]
    return "".join(parts)


def _columns(path: str, languages: list[str], known: Sequence[str], source_language: str) -> dict[str, list[str]]:
    """Returns, for each column, the language codes that fill it."""

    def variants(name: str) -> list[str]:
        return sorted(code for code in languages if f"{code}-".startswith(f"{language_code(name)}-"))

    columns = {name: variants(name) for name in known if variants(name)}
    if not columns and set(_SIDES).intersection(known):
        sources = variants(source_language) or variants(source_language.partition("-")[0])
        targets = [code for code in languages if code not in sources]
        if not sources or len(targets) > 1:
            raise InputError(
                f"{path} has the languages {', '.join(languages)}. Name two in model.source and model.target."
            )
        return dict(zip(_SIDES, (sources, targets), strict=True))
    taken = {code for codes in columns.values() for code in codes}
    return columns | {code: [code] for code in languages if code not in taken}


def _units(path: str, header: dict[str, str]) -> Iterator[Unit]:
    """Yields the file's units, and fills `header` with the attributes of its header.

    Inline elements hold the original's markup as text, so a segment comes out with its tags as they were.
    """
    with open_bytes(path) as stream:
        try:
            body = None
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                tag = element.tag.rpartition("}")[2]
                if event == "start" and tag == "header":
                    header |= element.attrib
                elif event == "start" and tag == "body":
                    body = element
                elif event == "end" and tag == "tu" and body is not None:
                    yield {
                        language_code(variant.get(_LANGUAGE) or variant.get("lang", "")): _markup(segment)
                        for variant in element.iterfind("{*}tuv")
                        for segment in variant.iterfind("{*}seg")
                    }
                    body.clear()  # or the whole tree would stay in memory
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(
                f"{path} is cut off or is not TMX in UTF-8 or UTF-16 ({error}); export it again."
            ) from None
