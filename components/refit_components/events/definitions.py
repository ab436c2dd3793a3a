"""Chooses a log's features, from its columns' types and from the whole histories of some of its keys.

The labels play no part. `aggregates` says what each feature is.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from refit_components.data.config import DAY, ColumnType
from refit_components.data.names import folded
from refit_components.data.spec import Column, EventFeature, LogSpec
from refit_components.data.values.zones import offsets_at
from refit_components.events.aggregates import VISIT_PAUSE

MOST_FEATURES = 100
"""For each log."""
_HOUR = 3600
_LADDER = np.array([_HOUR, 6 * _HOUR, *(days * DAY for days in (1, 3, 7, 14, 30, 90, 180, 365))])
_MOST_WINDOWS, _MOST_VALUES = 4, 6
_SAMPLED_EVENTS = 200_000
_NEARLY_ALL = 0.95

Choice = tuple[int, str, int | None, str | None]
"""A feature of a column: its rank, by which some give way if there are too many; its aggregate, window and value."""


def defined(spec: LogSpec, sample: pa.Table, within: int, kept: str | None) -> LogSpec:
    """Returns a log with its features, and with only the columns that they use, and the column `kept`.

    `within` is how many seconds a label covers, or 0.
    """
    key, time = spec.key.name, spec.time.name
    events = sample.sort_by([(key, "ascending"), (time, "ascending")])[:_SAMPLED_EVENTS].to_pandas()
    times, pauses = events[time].to_numpy(), events.groupby(key, sort=False)[time].diff().dropna()
    is_daily = not ((times + offsets_at(times, spec.time.zone or "")) % DAY).any()
    gaps, length = pauses[pauses > VISIT_PAUSE], np.ptp(np.quantile(times, [0.001, 0.999]))
    windows = _windows(max(gaps.median() / 4 if len(gaps) else 0, is_daily * DAY), length / 2, within)
    has_visits = len(gaps) < _NEARLY_ALL * len(pauses)

    ranked = [(one[0], _feature(spec.name, None, *one[1:])) for one in _of_times(windows, has_visits)]
    for column in spec.columns:
        choices = _of_column(column, events[column.name], events[key], events[time], windows, has_visits)
        ranked += [(one[0], _feature(spec.name, column, *one[1:])) for one in choices]
    named = {folded(one.name): one for _, one in sorted(ranked, key=lambda pair: pair[0])}
    chosen = list(named.values())[:MOST_FEATURES]
    lists = [one for one in chosen if one.type == "list"]
    features = tuple(one for one in chosen if one not in lists[1:])  # further ones mostly name the same items
    columns = tuple(one for one in spec.columns if one.name in {kept, *(feature.column for feature in features)})
    return spec.model_copy(update={"features": features, "columns": columns, "is_daily": is_daily})


def _windows(shortest: float, longest: float, within: int) -> list[int]:
    """A few round lengths of time, spread between two. A label's own length is always one of them."""
    fitting = (
        _LADDER[(shortest <= _LADDER) & (longest >= _LADDER)].tolist() or _LADDER[longest >= _LADDER][-1:].tolist()
    )
    places = np.linspace(0, len(fitting) - 1, min(len(fitting), _MOST_WINDOWS)).round().astype(int)
    windows = [fitting[place] for place in places]
    if within and len(windows) == _MOST_WINDOWS:
        windows.remove(min(windows, key=lambda window: abs(np.log(window / within))))
    return sorted({*windows, within} - {0})


def _of_times(windows: Sequence[int], has_visits: bool) -> Iterator[Choice]:
    for aggregate in ("count", "visits")[: 1 + has_visits]:
        yield from ((0, aggregate, window, None) for window in (None, *windows))
    lifelong = "days_since_last", "days_since_first", "visits_per_day", "gap_mean", "gap_max", "gap_last", "overdue"
    yield from ((0, aggregate, None, None) for aggregate in lifelong)


def _of_column(
    column: Column, cells: pd.Series, keys: pd.Series, times: pd.Series, windows: Sequence[int], has_visits: bool
) -> Iterator[Choice]:
    if (values := cells.nunique()) < 2 or (column.type == "category" and values > _NEARLY_ALL * cells.count()):
        return  # a constant, or the event's own id
    sizes, distinct = (cells.groupby(keys, sort=False).agg(how) for how in ("count", "nunique"))
    middle = windows[len(windows) // 2 :][:1]
    if (distinct[sizes > 1] == 1).mean() > _NEARLY_ALL:  # it describes the key, as a country or an age does
        if column.type == "number" or keys.nunique() > 2 * values:  # and is no other name for it
            yield 1, "last", None, None
    elif column.type == "category":
        yield from _of_category(cells, distinct.sum(), windows, middle)
    elif not abs(cells.corr(times, method="spearman")) > 0.99:  # a serial number only tells the time
        yield from ((1, aggregate, None, None) for aggregate in ("sum", "mean", "last", "per_visit")[: 3 + has_visits])
        yield from ((2, "sum", window, None) for window in windows)
        yield from ((3, aggregate, None, None) for aggregate in ("min", "max"))
        yield from ((4, aggregate, window, None) for aggregate in ("mean", "max") for window in middle)


def _of_category(cells: pd.Series, pairs: int, windows: Sequence[int], middle: Sequence[int]) -> Iterator[Choice]:
    """`pairs` is the number of different pairs of a key and a value."""
    yield from ((1 + 2 * bool(window), "distinct", window, None) for window in (None, *middle))
    shares = cells.value_counts(normalize=True).sort_index().sort_values(ascending=False, kind="stable")
    if pairs < 1.5 * len(shares):  # each value belongs to one key, as an order's number does
        return
    if shares.iloc[:_MOST_VALUES].sum() < 0.5:  # items
        yield 2, "recent", None, None
        return
    yield 1, "last", None, None
    for value in shares.index[:_MOST_VALUES]:
        yield from ((2, aggregate, None, value) for aggregate in ("count", "days_since_last"))
        yield from ((4, "count", window, value) for window in (*windows[:1], *middle))


def _feature(log: str, column: Column | None, aggregate: str, window: int | None, value: str | None) -> EventFeature:
    """Names it as in orders_count_30d, orders_amount_sum_30d or visits_page_is_cart_count."""
    length = ""
    if window:
        size, unit = next(pair for pair in ((DAY, "d"), (_HOUR, "h"), (60, "m"), (1, "s")) if not window % pair[0])
        length = f"{window // size}{unit}"
    condition = value and "is_" + re.sub(r"\W+", "_", value)[:30]
    name = "_".join(filter(None, [log, column.name if column else "", condition, aggregate, length]))
    kind: ColumnType = "list" if aggregate == "recent" else column.type if column and aggregate == "last" else "number"
    return EventFeature(
        name=name, type=kind, aggregate=aggregate, column=column.name if column else None, value=value, window=window
    )
