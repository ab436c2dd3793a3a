"""Dates and times as people write them. A time zone is ignored: the clock time counts as it is written."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.values.cells import as_text, matches, refuse
from refit_components.data.values.distinct import decoded

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*\.?"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CERTAIN = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)" + _TIME,
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})" + _TIME,
    rf"(?P<day>\d\d?)\.?[- ](?P<month>{_MONTH})[- ,]+{_YEAR}" + _TIME,
    rf"(?P<month>{_MONTH}) (?P<day>\d\d?),? {_YEAR}" + _TIME,
)
_ORDERED = {
    True: rf"(?P<day>\d\d?)[-/](?P<month>0?[1-9]|1[0-2])[-/]{_YEAR}" + _TIME,
    False: rf"(?P<month>0?[1-9]|1[0-2])[-/](?P<day>\d\d?)[-/]{_YEAR}" + _TIME,
}
# Only a column that is known to hold dates is read by the next three, as they are numbers too.
COMPACT = (
    r"(?P<year>19\d\d|20\d\d|9999)(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d))?(?P<half>)(?:\.0*)?"
)
SERIAL = r"[2-7]\d{4}(?:\.\d{0,20})?"
"""A spreadsheet's count of days, from 1954 to 2119."""
SERIAL_OF_1970 = 25_569
UNIX = r"\d{9,13}(?:\.\d*)?"
MOST_UNIX_SECONDS = 1e11
"""A larger count is of milliseconds."""
FIELDS = ("year", "month", "day", "hour", "minute", "second", "half")
"""The groups of each pattern."""


def patterns(day_first: bool | None) -> tuple[str, ...]:
    return (*_CERTAIN, *(() if day_first is None else (_ORDERED[day_first],)), COMPACT)


def full_year(two_digits: Any) -> Any:
    """By the POSIX rule."""
    return 1969 + (two_digits - 69) % 100


def unnamed(pattern: str) -> str:
    for name in FIELDS:
        pattern = pattern.replace(f"?P<{name}>", "?:")
    return pattern


CERTAIN_DATE = "|".join(map(unnamed, _CERTAIN))
DAY_FIRST, MONTH_FIRST = unnamed(_ORDERED[True]), unnamed(_ORDERED[False])


def is_date(text: str) -> bool:
    return bool(matches(pa.array([text]), f"{CERTAIN_DATE}|{DAY_FIRST}|{MONTH_FIRST}")[0])


def parse_iso(texts: pa.Array) -> pa.Array | None:
    """None unless all are written as 2024-01-31 or 2024-01-31 23:59:59, which Arrow reads without a pattern."""
    if not set(pc.binary_length(texts).unique().to_pylist()) <= {10, 19, None}:
        return None
    if pc.any(pc.starts_with(texts, "00")).as_py():  # a year of two digits
        return None
    try:
        return texts.cast(pa.timestamp("s"))
    except pa.ArrowInvalid:
        return None


def parse_dates(cells: pa.Array, day_first: bool | None = None, strict: bool = True) -> pa.Array:
    """Cells as timestamps in seconds. Strict reading also takes Unix times and serial dates; else no date is null."""
    texts = as_text(cells)
    if (parsed := parse_iso(texts)) is not None:
        return parsed
    encoded = texts.dictionary_encode()
    values = encoded.dictionary
    moments = np.full(len(values), np.datetime64("NaT"), "M8[s]")
    # Every date has a day and a year. One short pattern compiles far faster than all the others.
    for pattern in patterns(day_first) if pc.any(pc.match_substring_regex(values, r"\d\D*\d\D*\d")).as_py() else ():
        (todo,) = np.isnat(moments).nonzero()
        parts = pc.extract_regex(values.take(todo), f"(?i)^{pattern}$")
        if parts.null_count < len(parts):
            moments[todo[parts.is_valid().to_numpy(False)]] = _assemble(parts.drop_null())
    if strict and np.isnat(moments).any() and (unix := matches(values, UNIX)).any():
        count = pc.filter(values, unix).cast(pa.float64()).to_numpy()
        moments[unix] = np.where(count > MOST_UNIX_SECONDS, count / 1000, count).astype(np.int64)
    if strict and np.isnat(moments).any() and (serial := matches(values, SERIAL)).any():
        days = pc.filter(values, serial).cast(pa.float64()).to_numpy()
        moments[serial] = np.round((days - SERIAL_OF_1970) * 86_400).astype(np.int64)
    parsed = pa.array(moments, from_pandas=True).take(encoded.indices)
    if strict:
        refuse(
            cells,
            parsed.is_null().to_numpy(False) & encoded.is_valid().to_numpy(False),
            "which is not a clear date; write it as 2024-01-31 or in Unix seconds, set data.day_first, "
            "or list it under data.missing",
        )
    return parsed


def _assemble(parts: pa.StructArray) -> np.ndarray:
    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy()

    named = pc.index_in(pc.utf8_slice_codeunits(pc.ascii_lower(parts.field("month")), 0, 3), pa.array(MONTHS))
    month = number("month") if named.null_count else named.to_numpy() + 1
    year, day, hour, minute, second = map(number, ("year", "day", "hour", "minute", "second"))
    year = np.where(year < 100, full_year(year), year)
    half = pc.ascii_lower(parts.field("half")).to_numpy(False)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    real = (days.astype("M8[M]") == months) & (month >= 1) & (month <= 12) & (hour < 24) & (minute < 60) & (second < 61)
    return np.where(real, days.astype("M8[s]") + (hour * 3600 + minute * 60 + second), np.datetime64("NaT"))


def unix_seconds(timestamps: pa.Array) -> np.ndarray:
    """Of a timestamp column, which holds ISO text; NaN where it is missing."""
    return decoded(timestamps).cast(pa.timestamp("s")).cast(pa.int64()).to_numpy(False).astype(np.float64)
