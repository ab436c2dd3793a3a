"""Spellings of one value that programs swap unasked: composed and separate accents, and `12`, `12.0` and `012`."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

_WHOLE = r"^(-?(?:0|[1-9]\d*))(\.0)?$"


def accent_forms(value: str) -> set[str]:
    return {value} if value.isascii() else {value, *(unicodedata.normalize(form, value) for form in ("NFC", "NFD"))}


def _other_spellings(value: str) -> set[str]:
    whole = re.match(_WHOLE, value)
    return {whole[1], f"{whole[1]}.0", *map(whole[1].zfill, range(17))} if whole else accent_forms(value)


def known_spellings(values: pa.Array, vocabulary: pa.Array) -> dict[str, str]:
    """For each of the values that the vocabulary lacks, another spelling that it has."""
    distinct = values.drop_null().unique()
    unknown = pc.filter(distinct, pc.invert(pc.is_in(distinct, value_set=vocabulary))).to_pylist()
    candidates = {spelling: value for value in unknown for spelling in _other_spellings(value)}
    found = pc.filter(vocabulary, pc.is_in(vocabulary, value_set=pa.array(list(candidates), pa.string())))
    return {candidates[spelling]: spelling for spelling in found.to_pylist()}


def doubled_whole_number(vocabulary: pa.Array) -> str | None:
    """A value such as `12.0` whose other spelling, `12`, is in the vocabulary too."""
    pointed = pc.filter(vocabulary, pc.ends_with(vocabulary, ".0"))
    doubled = pc.filter(pointed, pc.is_in(pc.replace_substring_regex(pointed, _WHOLE, r"\1"), value_set=vocabulary))
    return next((value for value in doubled.to_pylist() if re.match(_WHOLE, value)), None)
