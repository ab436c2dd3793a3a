"""Guesses what the columns of a sample are for: a label, an id, a list, text, a time, or a leak of the label.

A wrong guess costs little, as it is only written into a job file that a person then reads.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.inference import FEW_VALUES, NUMBERS, profile_column
from refit_components.data.spec import Task
from refit_components.data.values.cells import as_text, lengths, matches
from refit_components.data.values.convert import VECTOR_BRACKETS, VECTOR_SEPARATOR
from refit_components.data.values.dates import COMPACT, parse_dates, unnamed
from refit_components.data.values.numbers import parse_numbers
from refit_pipelines.init.sample import Sample

LABELS = "label|target|y|class|outcome|click|clicked|churn|churned|converted"
USERS = "(user|customer|client|visitor|member|account|reader|listener|shopper|session)(id|no|number|key)?|uid"
ITEMS = "(item|movie|film|product|article|song|track|book|video|game|stock)(id|no|number|code|key)?|sku|asin|isbn"
VALUES = "rating|quantity|qty|count|plays|playcount|views|clicks"
_QUANTITIES = "n|num|number|counts?|total|qty|quantity|units|ratings?|stars|score|days|visits|orders|claims|goals"
_CLASSES = "class|type|kind|category|code|digit|species|segment|cluster|group|status|id"
_LEAK = 0.98  # the share of a constant guess's errors that a leaking column removes
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"


def named(pattern: str, names: Iterable[str]) -> str | None:
    """The first name that matches a pattern, whatever its letter case and punctuation."""
    return next((name for name in names if re.fullmatch(pattern, re.sub(r"[\W_]", "", name).lower())), None)


def has_id_name(name: str) -> bool:
    return bool(re.search(r"(?i:(^|[\W_])(id|uuid|guid|index|no|zip|postcode))$|[a-z](Id|ID|No)$", name))


def is_whole(sample: Sample, name: str) -> bool:
    """Whether a column holds only whole numbers."""
    counts = sample.statistics[name].counts
    return bool(counts) and set(counts) <= {"whole", "whole with point"} and not sample.statistics[name].units


def identifies_rows(sample: Sample, name: str) -> bool:
    """Whether a column is an id: nearly every value is different, and it is not a measurement or a time."""
    cells, statistics = sample.cells[name], sample.statistics[name]
    present = len(cells) - cells.null_count
    if present < 20 or sample.distinct(name) < 0.98 * present:
        return False
    if is_whole(sample, name):
        # Whole numbers that all differ may be amounts, unless the name or a constant step gives them away.
        steps = np.diff(parse_numbers(cells, strict=False).drop_null().to_numpy())
        return has_id_name(name) or bool((steps == steps[0]).all())
    return bool(statistics.count("code")) or 10 * statistics.count("text") > present


def is_numeric_time(sample: Sample, name: str) -> bool:
    """Whether numbers are times: Unix times or serial dates under a name that fits, or 20240131 under any."""
    statistics, cells = sample.statistics[name], sample.cells[name].drop_null()
    if not len(cells) or statistics.count(*NUMBERS) != len(cells):
        return False
    texts = as_text(cells)
    if matches(texts, unnamed(COMPACT)).all():
        return not has_id_name(name) and not parse_dates(texts, strict=False).null_count
    if matches(texts, r"\d{9,10}|\d{13}").all():
        return bool(re.search("time|date|_at$|^ts$", name, re.IGNORECASE))
    dated = re.search(r"(?i:(^|[\W_])(date|datetime|datum|timestamp|day)($|[\W_])|_at$)|[a-z]Date", name)
    return bool(dated and matches(texts, r"[34]\d{4}(?:\.\d*)?").all())


def is_vector(sample: Sample, name: str) -> bool:
    """Whether each cell holds the same count of numbers, some of them fractions."""
    cells = sample.cells[name].drop_null()
    if not pa.types.is_string(cells.type) or not sample.statistics[name].count("text"):
        return False
    vectors = pc.split_pattern_regex(pc.utf8_trim(cells, VECTOR_BRACKETS), VECTOR_SEPARATOR)
    numbers = parse_numbers(vectors.flatten(), strict=False).to_numpy(False)
    return len(set(lengths(vectors))) == 1 and not np.isnan(numbers).any() and bool((numbers % 1).any())


def list_type(sample: Sample, name: str) -> tuple[str, str] | None:
    """Gives `list` or `weighted`, and the separator, if a column's cells are made of parts that recur."""
    cells = sample.cells[name].drop_null()
    if not pa.types.is_string(cells.type) or not sample.statistics[name].count("text"):
        return None
    for separator in "|;":
        if pc.match_substring(cells, separator).to_numpy(False).mean() > 0.1:
            items = pc.split_pattern(cells, separator).flatten()
            if matches(items, r".+:\s*-?[\d.]+\s*").all():
                return "weighted", separator
            if len(items.unique()) < len(items) / 2:
                return "list", separator
    return None


def is_running_text(sample: Sample, name: str) -> bool:
    """Whether most cells have several words."""
    cells = sample.cells[name].drop_null()
    return pa.types.is_string(cells.type) and len(cells) > 0 and matches(cells, r"(?s:.*\pL.* .*\pL.*)").mean() > 0.5


def is_free_text(sample: Sample, name: str) -> bool:
    """Whether a column has many different cells of several words each, and most of the words recur.

    The words of ids and of people's names do not.
    """
    cells = sample.cells[name].drop_null()
    if not pa.types.is_string(cells.type) or 2 * sample.statistics[name].count("text") <= len(cells):
        return False
    distinct = cells.unique()
    if len(distinct) < max(20, min(len(cells) / 5, FEW_VALUES)):
        return False
    spaced = pc.replace_substring_regex(pc.utf8_lower(distinct), _UNSPACED, r" \1 ")
    words = pc.utf8_split_whitespace(spaced).flatten()
    words = pc.filter(words, matches(words, r"\PL*\pL[\pL\pM'’-]*[^\pL\pN]*"))
    repeats = words.value_counts().field(1).to_numpy()
    return bool(len(words) >= 2.5 * len(distinct) and repeats[repeats > 1].sum() > 0.4 * len(words))


def task_in_doubt(sample: Sample, label: str) -> Task | None:
    """The likelier task for a label of small whole numbers, which a run will not choose. None for any other label.

    Its name decides if it can. Otherwise they are counts or ratings if their frequencies rise to one peak and fall
    again, as those of arbitrary codes seldom do.
    """
    statistics = sample.statistics[label]
    if not (is_whole(sample, label) and statistics.values):
        return None
    counts = sorted((float(value), count) for value, count in statistics.values.items())
    # A sample may lack the rarest values.
    if not (2 < len(counts) <= 20 and counts[0][0] in (-1, 0, 1) and counts[-1][0] < 40):
        return None
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", label)
    if named(_QUANTITIES, words) or named(_CLASSES, words):
        return "regression" if named(_QUANTITIES, words) else "multiclass"
    sizes = np.array([count for _, count in counts], float)
    rises = np.diff(sizes) * np.where(np.arange(len(sizes) - 1) < sizes.argmax(), 1, -1)
    has_one_peak = (rises > -2 * np.sqrt(sizes[1:] + sizes[:-1])).all() and sizes.max() > 3 * sizes.min()
    return "regression" if has_one_peak else "multiclass"


def rare_class(labels: pa.Array) -> str | None:
    """The rarer value of a label that has two."""
    counts = profile_column(labels, np.arange(len(labels))).values or {}
    return min(sorted(counts, reverse=True), key=counts.__getitem__) if len(counts) == 2 else None


def leaks(sample: Sample, name: str, label: str) -> bool:
    """Whether this column alone predicts the label almost exactly, on rows that the rule was not made from."""
    if pa.types.is_nested(sample.cells[name].type) or sample.rows < 40:
        return False
    known = sample.cells[label].is_valid().to_numpy(False)
    x, y = (_levels(sample, column)[known] for column in (name, label))
    if _is_quantity(sample, label):
        if not _is_quantity(sample, name):
            return False
        return bool(x.std() and y.std() and abs(np.corrcoef(x, y)[0, 1]) > 0.995)
    if y.max(initial=0) > 1000:
        return False
    # table[level, class] counts the even rows, and its commonest class for each level is tried on the odd ones.
    table = np.zeros((x.max(initial=0) + 1, y.max(initial=0) + 1), np.int32)
    np.add.at(table, (x[::2], y[::2]), 1)
    errors = (table.argmax(1)[x[1::2]] != y[1::2]).sum()
    trivial_errors = (y[1::2] != table.sum(0).argmax()).sum()
    return bool(trivial_errors >= 5 and errors <= (1 - _LEAK) * trivial_errors)


def _is_quantity(sample: Sample, name: str) -> bool:
    return bool(sample.statistics[name].count(*NUMBERS)) and sample.distinct(name) > 20


def _levels(sample: Sample, name: str) -> np.ndarray:
    """Codes a column as small whole numbers: a quantity's quantile, or a value's number. 0 is missing."""
    cells = sample.cells[name]
    if not _is_quantity(sample, name):
        return cells.dictionary_encode().indices.fill_null(-1).to_numpy() + 1
    numbers = parse_numbers(cells, strict=False).to_numpy(False)
    ordered = np.sort(numbers[~np.isnan(numbers)])
    bins = min(256, sample.rows // 8)
    return np.where(np.isnan(numbers), 0, 1 + np.searchsorted(ordered, numbers) * bins // max(len(ordered), 1))
