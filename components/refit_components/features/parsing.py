"""The rules of `data.values` as TensorFlow ops, built from its patterns, so that a graph reads what the reader does."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.data.splits.newest import DAY
from refit_components.data.values import dates
from refit_components.data.values.cells import WHITESPACE, numeric_markers
from refit_components.data.values.numbers import NO_NUMBER, ornaments
from refit_components.features.cleaning import text_replacements

# Released in format 1: the graph took ISO 8601 with anything after it.
_LOOSE_ISO = (
    r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)(?:[T ](?P<hour>\d\d):(?P<minute>\d\d)(?::(?P<second>\d\d))?.*)?"
)
_MARCH_OF_YEAR_0 = -719_468  # days since 1970. In a year that starts in March, the leap day comes last.


def trimmed(texts: tf.Tensor) -> tf.Tensor:
    """`tf.strings.strip` knows only ASCII's spaces."""
    return tf.strings.regex_replace(texts, f"^[{WHITESPACE}]+|[{WHITESPACE}]+$", "")


def substituted(texts: tf.Tensor, replacements: Mapping[str, str]) -> tf.Tensor:
    result = texts
    for old, new in replacements.items():
        result = tf.where(texts == old, new, result)
    return result


def as_text(numbers: tf.Tensor) -> tf.Tensor:
    """As `cells.as_text`: a whole number has no point, and any other the fewest digits that give its float32 back."""
    if numbers.dtype.is_integer:
        return tf.strings.as_string(numbers)
    whole = numbers == tf.round(numbers)
    fractions = tf.where(whole, 0.5, numbers)  # `to_number` takes at most 31 characters
    fixed = [tf.strings.as_string(fractions, precision=digits) for digits in range(1, 15)]
    scientific = [tf.strings.as_string(fractions, precision=min(digits, 8), scientific=True) for digits in range(14)]
    forms = tf.where(tf.abs(fractions)[:, None] < 1e-6, tf.stack(scientific, 1), tf.stack(fixed, 1))
    exact = tf.cast(tf.strings.to_number(forms, tf.float64), tf.float32) == fractions[:, None]
    shortest = tf.gather(forms, tf.argmax(tf.cast(exact, tf.int32), 1), batch_dims=1)
    texts = tf.where(whole, tf.strings.as_string(numbers, precision=0), shortest)
    return tf.where(tf.math.is_nan(numbers), "", tf.strings.regex_replace(texts, r"(e-)0|^-(0)$", r"\1\2"))


def parse_numbers(texts: tf.Tensor, column: Column) -> tf.Tensor:
    """Of trimmed text, as float32 with NaN for a gap. Text that is no number fails the call."""
    # Numbers that stand for others are left to the slot graph, which would replace them again.
    cleaning = text_replacements(column)
    texts = substituted(texts, {old: new for old, new in cleaning.items() if not numeric_markers([old])})
    gaps = tf.strings.regex_full_match(texts, f"(?i)|{NO_NUMBER}")
    digits = tf.strings.regex_replace(texts, ornaments(column.decimal or "."), "")
    digits = tf.strings.regex_replace(tf.strings.regex_replace(digits, "−", "-"), ",", ".")
    return tf.cast(tf.strings.to_number(tf.where(gaps, "nan", digits), tf.float64), tf.float32)


def time_parts(raw: tf.Tensor, column: Column) -> tf.Tensor:
    """`[rows, TIME_PARTS]`: days since 1970, month, day, weekday (Monday is 0) and hour. NaN for what is no date."""
    texts = substituted(trimmed(raw), text_replacements(column))
    written, is_written = _written_seconds(texts, column.day_first)
    is_unix = tf.strings.regex_full_match(texts, dates.UNIX)
    count = tf.strings.to_number(tf.where(is_unix, tf.strings.regex_replace(texts, r"\..*", ""), "0"), tf.float64)
    unix = tf.floor(tf.where(count > dates.MOST_UNIX_SECONDS, count / 1000, count))
    is_serial = tf.strings.regex_full_match(texts, dates.SERIAL)
    serial = tf.round((tf.strings.to_number(tf.where(is_serial, texts, "0"), tf.float64) - dates.SERIAL_OF_1970) * DAY)
    seconds = tf.where(is_written, written, tf.where(is_serial, serial, unix))

    days, clock = seconds // DAY, seconds % DAY
    # Hinnant's `civil_from_days`: the calendar repeats every 146,097 days, and month lengths every five months.
    of_era = (days - _MARCH_OF_YEAR_0) % 146_097
    years = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (365 * years + years // 4 - years // 100)
    months = (5 * of_year + 2) // 153
    month, day = (months + 2) % 12 + 1, of_year - (153 * months + 2) // 5 + 1
    hours = clock // 3600 + clock // 60 % 60 / 60 + clock % 60 / 3600
    parts = tf.cast(tf.stack([days + hours / 24, month, day, (days + 3) % 7, hours], axis=1), tf.float32)
    return tf.where((is_written | is_unix | is_serial)[:, None], parts, np.nan)


def _written_seconds(texts: tf.Tensor, day_first: bool | None) -> tuple[tf.Tensor, tf.Tensor]:
    """The Unix time of each text, and whether it is a date."""
    patterns = (*dates.patterns(day_first), _LOOSE_ISO)
    matched = tf.strings.regex_full_match(texts, "(?i)" + "|".join(map(dates.unnamed, patterns)))
    texts = tf.where(matched, texts, "1970-01-01")
    for pattern in patterns:  # the first that fits leaves fields that no other fits
        groups = re.compile(pattern).groupindex
        fields = ";".join("0" + (f"\\{groups[name]}" if name in groups else "") for name in dates.FIELDS)
        texts = tf.strings.regex_replace(texts, f"(?i)^{pattern}$", fields)
    cells = tf.reshape(tf.strings.split(tf.strings.lower(texts), ";").values, [-1, len(dates.FIELDS)])
    named = tf.strings.substr(cells[:, 1:2], 1, 3) == dates.MONTHS  # [rows, 12]
    numbers = tf.strings.to_number(tf.strings.regex_replace(cells[:, :-1], "[a-z].*", ""), tf.float64)
    year, month, day, hour, minute, second = tf.unstack(numbers, axis=1)
    month += tf.linalg.matvec(tf.cast(named, tf.float64), np.arange(1.0, 13))
    year = tf.where(year < 100, dates.full_year(year), year)
    hour = tf.where(cells[:, -1] == "0", hour, hour % 12 + 12 * tf.cast(cells[:, -1] == "0pm", tf.float64))

    years, months = year - tf.cast(month <= 2, tf.float64), (month + 9) % 12
    days = 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day - 1 + _MARCH_OF_YEAR_0
    real = matched & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return days * DAY + hour * 3600 + minute * 60 + second, real
