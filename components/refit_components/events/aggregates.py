"""The formula of each feature, over the events of a row's key that lie in [time - window, time).

| Aggregate | Is |
| --- | --- |
| `count` | The number of events |
| `visits` | The number of those that come more than 30 minutes after the key's event before, or first |
| `visits_per_day` | visits / (1 + days_since_first) |
| `days_since_first`, `days_since_last` | From the first and the last event to the row's time |
| `gap_mean`, `gap_max`, `gap_last` | Of the days from the end of a visit to the start of the next |
| `overdue` | days_since_last / gap_mean |
| `sum`, `mean`, `min`, `max`, `last` | Of a column, less its gaps |
| `per_visit` | sum / visits |
| `distinct` | The number of different values in a column |
| `recent` | A column's last 20 values |

Without events, a count or a sum is 0, and anything else is missing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.config import DAY
from refit_components.data.spec import EventFeature
from refit_components.data.values.cells import as_lists, joined

VISIT_PAUSE = 30 * 60  # seconds
RECENT_VALUES = 20
_TIME_BITS = 40  # enough for any year of four digits

_kernel = numba.njit(cache=True, nogil=True)


class Aggregator:
    """Computes features for some rows. A key's events lie together, so those of a window are a range of them.

    Args:
        events: Sorted by owner and then by time.
        owners: [events], for each a number that stands for its key.
        times: [events].
        row_owners: [rows]. The rows are sorted by owner and time too, so neither end of the range ever moves back.
        row_times: [rows].
    """

    def __init__(
        self, events: pa.Table, owners: np.ndarray, times: np.ndarray, row_owners: np.ndarray, row_times: np.ndarray
    ) -> None:
        self._events, self._times, self._row_times = events, times, row_times
        self._places, self._row_places = (owners << _TIME_BITS) + times, (row_owners << _TIME_BITS) + row_times
        self._is_first = np.diff(owners, prepend=-1) != 0
        self._stops = np.searchsorted(self._places, self._row_places)
        self._starts: dict[int | None, np.ndarray] = {None: np.searchsorted(owners, row_owners)}
        self._columns: dict[str | None, np.ndarray] = {}

    def __call__(self, feature: EventFeature) -> pa.Array:
        if feature.window not in self._starts:
            self._starts[feature.window] = np.searchsorted(self._places, self._row_places - (feature.window or 0))
        formula: Callable[..., np.ndarray | pa.Array] = getattr(self, feature.aggregate)
        with np.errstate(all="ignore"):
            values = formula(feature, self._starts[feature.window])
            if isinstance(values, pa.Array):
                return values
            values = values.astype(np.float32)
        return pa.array(values, pa.float32(), mask=~np.isfinite(values))

    # Each formula takes the feature, and for each row the first event of its window.

    def count(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return self._count(self._chosen(feature), starts)

    def visits(self, _: EventFeature, starts: np.ndarray) -> np.ndarray:
        return self._count(self._is_first | np.isfinite(self._gaps), starts)

    def visits_per_day(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return self.visits(feature, starts) / (1 + self.days_since_first(feature, starts))

    def days_since_first(self, _: EventFeature, starts: np.ndarray) -> np.ndarray:
        return (self._row_times - _at(self._times, np.where(starts < self._stops, starts, -1))) / DAY

    def days_since_last(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return (self._row_times - _at(self._times, self._last(self._chosen(feature), starts))) / DAY

    def gap_mean(self, _: EventFeature, starts: np.ndarray) -> np.ndarray:
        return self._sum(self._gaps, starts) / self._count(np.isfinite(self._gaps), starts)

    def gap_max(self, _: EventFeature, starts: np.ndarray) -> np.ndarray:
        return _window_max(self._gaps, starts, self._stops)

    def gap_last(self, _: EventFeature, starts: np.ndarray) -> np.ndarray:
        return _at(self._gaps, self._last(np.isfinite(self._gaps), starts))

    def overdue(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return self.days_since_last(feature, starts) / self.gap_mean(feature, starts)

    def sum(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return self._sum(self._numbers(feature), starts)

    def mean(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return self.sum(feature, starts) / self._count(np.isfinite(self._numbers(feature)), starts)

    def per_visit(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return self.sum(feature, starts) / self.visits(feature, starts)

    def max(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return _window_max(self._numbers(feature), starts, self._stops)

    def min(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        return 0 - _window_max(-self._numbers(feature), starts, self._stops)

    def last(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray | pa.Array:
        if feature.type == "number":
            return _at(self._numbers(feature), self._last(np.isfinite(self._numbers(feature)), starts))
        cells = self._cells(feature)
        last = self._last(cells.is_valid().to_numpy(False), starts)
        return cells.take(pa.array(last, mask=last < 0))

    def distinct(self, feature: EventFeature, starts: np.ndarray) -> np.ndarray:
        if feature.column not in self._columns:
            codes = self._cells(feature).dictionary_encode().indices.fill_null(-1)
            self._columns[feature.column] = codes.to_numpy().astype(np.int64)
        return _window_distinct(self._columns[feature.column], starts, self._stops)

    def recent(self, feature: EventFeature, starts: np.ndarray) -> pa.Array:
        cells = self._cells(feature)
        before = np.append(0, np.cumsum(cells.is_valid().to_numpy(False)))  # the values before each event
        counts = np.minimum(before[self._stops] - before[starts], RECENT_VALUES)
        items = np.repeat(before[self._stops] - np.cumsum(counts), counts) + np.arange(counts.sum())
        return as_lists(cells.drop_null().take(items), counts)

    def _cells(self, feature: EventFeature) -> pa.Array:
        return joined(self._events[feature.column])

    def _numbers(self, feature: EventFeature) -> np.ndarray:
        """[events], with NaN for a gap or an infinity."""
        if feature.column not in self._columns:
            numbers = self._cells(feature).to_numpy(False).astype(np.float64)
            self._columns[feature.column] = np.where(np.isfinite(numbers), numbers, np.nan)
        return self._columns[feature.column]

    def _chosen(self, feature: EventFeature) -> np.ndarray:
        """A mask of the events that have the feature's value, if it names one."""
        if feature.value is None:
            return np.ones(len(self._times), bool)
        return pc.equal(self._cells(feature), feature.value).fill_null(False).to_numpy(False)

    @functools.cached_property
    def _gaps(self) -> np.ndarray:
        """[events]: for one that starts a later visit, the days since the event before. Otherwise NaN."""
        pauses = np.diff(self._times, prepend=0)
        return np.where(~self._is_first & (pauses > VISIT_PAUSE), pauses / DAY, np.nan)

    def _count(self, mask: np.ndarray, starts: np.ndarray) -> np.ndarray:
        before = np.append(0, np.cumsum(mask))
        return before[self._stops] - before[starts]

    def _sum(self, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return _window_sum(values, self._is_first, starts, self._stops)

    def _last(self, mask: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """For each row, the last event of its window that the mask marks, or -1."""
        last = np.append(-1, np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1)))[self._stops]
        return np.where(last >= starts, last, -1)


def _at(values: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The values of these events, and NaN for -1."""
    return np.append(values, np.nan)[events]


@_kernel
def _window_sum(values: np.ndarray, is_first: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """By running sums that start afresh with each key, so that no other key's numbers can round them."""
    before, after = np.zeros(len(values)), np.zeros(len(values))
    for event in range(len(values)):
        before[event] = 0.0 if is_first[event] else after[event - 1]
        after[event] = before[event] + (0.0 if np.isnan(values[event]) else values[event])
    sums = np.zeros(len(starts))
    for row in range(len(starts)):
        if starts[row] < stops[row]:
            sums[row] = after[stops[row] - 1] - before[starts[row]]
    return sums


@_kernel
def _window_max(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """A sliding maximum: `queue[head:tail]` holds the events of the window that no later one reaches."""
    queue, head, tail, event = np.empty(len(values), np.int64), 0, 0, 0
    largest = np.full(len(starts), np.nan)
    for row in range(len(starts)):
        while event < stops[row]:
            if not np.isnan(values[event]):
                while head < tail and values[queue[tail - 1]] <= values[event]:
                    tail -= 1
                queue[tail] = event
                tail += 1
            event += 1
        while head < tail and queue[head] < starts[row]:
            head += 1
        if head < tail:
            largest[row] = values[queue[head]]
    return largest


@_kernel
def _window_distinct(codes: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Slides a window over the codes, and keeps how often each is in it. A gap is -1."""
    counts, first, end, present = np.zeros(len(codes), np.int64), 0, 0, 0
    distinct = np.zeros(len(starts))
    for row in range(len(starts)):
        for code in codes[end : stops[row]]:
            if code >= 0:
                present += counts[code] == 0
                counts[code] += 1
        for code in codes[first : starts[row]]:
            if code >= 0:
                counts[code] -= 1
                present -= counts[code] == 0
        first, end, distinct[row] = starts[row], stops[row], present
    return distinct
