"""From raw columns to the numbers that the trees compare, by the tables of `slots.cleaning`."""

from __future__ import annotations

import string
from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from refit_components.data.spec import Column
from refit_components.data.values.cells import WHITESPACE
from refit_components.features.cleaning import MISSING, IdEntries, number_replacements
from refit_components.kinds.gbdt.onnx.graph import GraphBuilder
from refit_models.core.errors import InputError

_MOST_CHARACTERS = 100_000  # in the values that trees tell apart; RE2 refuses a larger pattern
_OTHER = 0


def cleaned_numbers(graph: GraphBuilder, raw: str, column: Column) -> str:
    values = raw
    for old, new in number_replacements(column).items():
        values = graph.op("Where", graph.op("Equal", raw, np.float32(old)), np.float32(new), values)
    return values


def category_places(
    graph: GraphBuilder, raw: str, column: Column, vocabulary: list[str], used: np.ndarray
) -> tuple[str, np.ndarray]:
    """Each row's place among some ids, as float32, and those ids. The first stands for all that are not `used`."""
    entries = IdEntries.of(column, vocabulary)
    # Where trees single out unseen values, every known one has to be told from them.
    wanted = range(entries.unseen) if entries.unseen in used else used.tolist()
    ids = np.array([entries.unseen, MISSING, *wanted])
    place_of = {number: place for place, number in enumerate(ids.tolist())}

    def places(table: Mapping[str, int]) -> dict[str, int]:
        return {text: place_of.get(number, _OTHER) for text, number in table.items()}

    if not entries.folded:
        return _look_up(graph, raw, places(entries.exact), column, fold=False), ids
    found = _look_up(graph, raw, places(entries.folded), column, fold=True)
    if entries.exact:
        exact = _look_up(graph, raw, places(entries.exact), column, fold=False)
        is_exact = graph.op("RegexFullMatch", raw, pattern=_any_of(list(entries.exact), fold=False))
        found = graph.op("Where", is_exact, exact, found)
    return found, ids


def _look_up(graph: GraphBuilder, raw: str, places: Mapping[str, int], column: Column, fold: bool) -> str:
    """ONNX can neither trim text nor, without a locale, lower its case. So a pattern gives each bit of the place."""
    if sum(len(text) for text, place in places.items() if place) > _MOST_CHARACTERS:
        raise InputError(f"ONNX cannot express {column.name!r}: the trees tell too many of its values apart.")
    bits = []
    for bit in (1 << shift for shift in range(max(places.values()).bit_length())):
        if texts := [text for text, place in places.items() if place & bit]:
            is_set = graph.op("RegexFullMatch", raw, pattern=_any_of(texts, fold))
            bits.append(graph.op("Where", is_set, np.float32(bit), np.float32(0)))
    return graph.op("Sum", *bits) if bits else graph.op("ConstantOfShape", graph.op("Shape", raw))


def _any_of(texts: list[str], fold: bool) -> str:
    def escaped(character: str) -> str:
        if fold and character in string.ascii_letters:  # RE2's own folding goes beyond ASCII
            return f"[{character.lower()}{character.upper()}]"
        return character if character.isalnum() else f"\\x{{{ord(character):x}}}"

    spaces = f"[{''.join(map(escaped, WHITESPACE))}]*"
    return f"{spaces}(?:{'|'.join(''.join(map(escaped, text)) for text in texts)}){spaces}"


def as_matrix(graph: GraphBuilder, columns: list[str]) -> str:
    """In float64, so that the leaves are summed in it, as the SavedModel sums them."""
    stacked = graph.op("Concat", *(graph.op("Unsqueeze", one, np.array([1])) for one in columns), axis=1)
    return graph.op("Cast", stacked, to=TensorProto.DOUBLE)
