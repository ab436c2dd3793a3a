"""A column's missing markers, replacements and spellings as tables, for the graphs that take raw values."""

from __future__ import annotations

import math
from dataclasses import dataclass

from refit_components.data.spec import Column
from refit_components.data.values.cells import WHITESPACE, numeric_markers
from refit_components.data.values.id_spellings import accent_forms

MISSING = -1


def text_replacements(column: Column) -> dict[str, str]:
    """What each trimmed cell is read as, if not as itself. A gap is ""."""
    replaced = {old: new.strip(WHITESPACE) for old, new in column.replace.items()}
    gaps = dict.fromkeys(column.missing, "")
    return gaps | {old: gaps.get(new, new) for old, new in replaced.items()}


def number_replacements(column: Column) -> dict[float, float]:
    """The same for numbers. A gap is NaN."""
    gaps = dict.fromkeys(numeric_markers(column.missing), math.nan)
    replaced = {
        number: next(iter(numeric_markers([new])), math.nan)
        for old, new in column.replace.items()
        for number in numeric_markers([old])
    }
    return {old: gaps.get(new, new) for old, new in (gaps | replaced).items() if not math.isnan(old)}


@dataclass(frozen=True)
class IdEntries:
    """A trimmed text has its id in `exact`, or else by its ASCII lower case in `folded`, or else is `unseen`."""

    exact: dict[str, int]
    folded: dict[str, int]
    unseen: int

    @staticmethod
    def of(column: Column, vocabulary: list[str]) -> IdEntries:
        """Missing markers and replacements are entries too, so that a raw value gets the id of its cleaned form."""
        if column.type == "text":  # the whole cell is cleaned, and an unknown term says nothing
            return IdEntries({"": MISSING} | {term: index for index, term in enumerate(vocabulary)}, {}, MISSING)

        def key(value: str) -> str:
            return value.encode().lower().decode() if column.spellings else value

        ids = {}
        if column.spellings:
            ids = {key(form): index for index, value in enumerate(vocabulary) for form in accent_forms(value)}
        ids |= {key(value): index for index, value in reversed(list(enumerate(vocabulary)))}
        cleaned = {
            old: ids.get(key(new), len(vocabulary)) if new else MISSING
            for old, new in ({"": ""} | text_replacements(column)).items()
        }
        if not column.spellings:
            return IdEntries(ids | cleaned, {}, len(vocabulary))
        # A text without letters needs no table of its own, and most columns then need only one.
        caseless = {text: number for text, number in cleaned.items() if text.lower() == text.upper()}
        exact = {text: number for text, number in cleaned.items() if text not in caseless}
        return IdEntries(exact, ids | caseless, len(vocabulary))
