"""Guesses the keys about time: when a row happened, when its label is final, and how long a holdout should be.

A random split lets a model learn from the future, and so reports more than the model will achieve. Labels that come
late do the same: of the newest rows, only those with a quick outcome have one.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from refit_components.data import inference
from refit_components.data.config import DAY, seconds
from refit_components.data.inference import DATES
from refit_components.data.values.dates import parse_dates
from refit_models.core.errors import InputError
from refit_pipelines.init.guesses import is_numeric_time
from refit_pipelines.init.sample import Sample

_EVAL_SHARE = 0.1
_FEW = 0.05  # the share of the rows that may be exceptions
_FEWEST_ROWS = 5  # that show a pattern in the labels
_SETTLED = 0.02  # rows have their labels once they lack them only this much more often than the oldest do
_SPREAD_ROWS = 200_000
_NO_TIME_OF_THE_ROW = "birth|dob|born|expir|export|load|ingest|etl"
_OF_A_CUSTOMER = "last|first|sign.?up|join|regist|since|hire"
_OF_THE_EVENT = "time|date|day|^d[st]$|^ts$|event|creat|order|start"


@dataclass(frozen=True)
class TimeKeys:
    """The values for a job's keys of these names, and what a person should know to check them."""

    time: str
    holdout: str | None
    label_delay: str | None
    label_time: str | None
    final: np.ndarray  # [sampled rows] of bool
    """Which rows' labels are final."""
    alternative: str | None
    """The next likeliest column for `time`."""
    ahead: str | None
    """A column that often lies after the newest `time`, as a date of arrival does."""


def dates_a_customer(name: str) -> bool:
    """Whether a time column's name, such as `last_login`, speaks of a person and not of the row's own event."""
    return bool(re.search(_OF_A_CUSTOMER, name, re.I))


class Timeline:
    """The time columns of the samples of some files, newest file first, and which of their rows lack the label."""

    def __init__(self, samples: Sequence[Sample], label: str | None) -> None:
        self._samples = samples
        self._times: dict[str, np.ndarray] = {}  # each [sampled rows], in Unix seconds with NaN for a gap
        for name in samples[0].cells:
            having = [sample for sample in samples if name in sample.cells]
            if name != label and any(
                one.statistics[name].count(*DATES) or is_numeric_time(one, name) for one in having
            ):
                with contextlib.suppress(InputError):  # `init` warns of dates that it cannot read
                    self._times[name] = _seconds(samples, name)
        self._unlabelled = np.concatenate(
            [
                one.cells[label].is_null().to_numpy(False) if label in one.cells else np.zeros(one.rows, bool)
                for one in samples
            ]
        )

    def keys(self) -> TimeKeys | None:
        """The likeliest keys, or None if no column can say when a row happened."""
        label_time = self._label_time()
        if not (names := [name for name in self._row_times() if name != label_time]):
            return None
        # A column that explains the missing labels also shows which of two times is the row's own.
        explained = ((name, due) for name in names if (due := self._due_column(name)))
        time, due = next(explained, (names[0], None))
        length = None if due else _delay(self._times[time], self._unlabelled)
        now = _newest(self._times[time])
        # The split goes by the column that makes a label final, and ends with the last final label.
        split_by, end = due or time, now - (seconds(length) if length else 0)
        spread = self._spread(split_by)
        later = (name for name in names if (self._times[name] > now).mean() > _FEW)
        return TimeKeys(
            time=time,
            holdout=_holdout(spread[spread <= end] if due or length else spread),
            label_delay=due or length,
            label_time=label_time,
            final=self._times[split_by] <= end,
            alternative=next((name for name in names if name not in (time, due)), None),
            ahead=next(later, None),
        )

    def _row_times(self) -> list[str]:
        """The columns that could say when a row happened, the likeliest first."""
        spread = {
            name: self._spread(name) for name in self._complete() if not re.search(_NO_TIME_OF_THE_ROW, name, re.I)
        }
        usable = [name for name in spread if _holdout(spread[name])]

        def unlikeliness(name: str) -> tuple[bool, ...]:
            is_planned = any(_is_planned(spread[name], spread[other]) for other in usable)
            return dates_a_customer(name), is_planned, not re.search(_OF_THE_EVENT, name, re.I)

        return sorted(usable, key=unlikeliness)

    def _complete(self) -> list[str]:
        """The columns in which nearly every row has a time, among the files that have the column."""
        having = {name: sum(one.rows for one in self._samples if name in one.cells) for name in self._times}
        filled = {name: np.isfinite(times).sum() for name, times in self._times.items()}
        return [name for name in self._times if filled[name] >= max((1 - _FEW) * having[name], 1)]

    def _label_time(self) -> str | None:
        """The fullest column that has a time only where there is a label, if chance does not explain that."""
        filled = {name: np.isfinite(times) for name, times in self._times.items()}
        found = [
            name
            for name, has_time in filled.items()
            if not has_time[self._unlabelled].any() and has_time.mean() * self._unlabelled.sum() >= _FEWEST_ROWS
        ]
        return max(found, key=lambda name: filled[name].sum(), default=None)

    def _due_column(self, time: str) -> str | None:
        """The column that explains why the newest rows lack labels: they do while it lies after the newest `time`."""
        times, unlabelled = self._times[time], self._unlabelled
        if not (length := _delay(times, unlabelled)):
            return None
        now, waiting = _newest(times), {}
        for name in self._complete():
            due = self._times[name]
            past = due < now // DAY * DAY  # on the day of the export itself, a label may or may not have come
            is_explained = not any(_delay(order[past], unlabelled[past]) for order in (times, due))
            if (due > now).sum() >= _FEWEST_ROWS and is_explained:
                waiting[name] = (due > now).sum()
        # Any far later date, such as an expiry, explains them too. It must not hold back more rows than a length does.
        most = (1 + _FEW) * (times > now - seconds(length)).sum()
        return min((name for name in waiting if waiting[name] <= most), key=waiting.__getitem__, default=None)

    def _spread(self, name: str) -> np.ndarray:
        """Times that stand for those of all the files, without gaps.

        A file that was not sampled gets the times of the next sample, moved to its place between that and the one
        before.
        """
        parts = np.split(self._times[name], np.cumsum([sample.rows for sample in self._samples])[:-1])
        known = {one.place: part[np.isfinite(part)] for one, part in zip(self._samples, parts, strict=True)}
        places = sorted(place for place, times in known.items() if len(times))
        middles = [np.median(known[place]) for place in places]
        files = np.arange(places[0], places[-1] + 1)
        nexts = np.searchsorted(places, files)
        step = math.ceil(sum(len(known[places[index]]) for index in nexts) / _SPREAD_ROWS)
        shifts = np.interp(files, places, middles) - np.take(middles, nexts)
        return np.concatenate([known[places[i]][::step] + shift for i, shift in zip(nexts, shifts, strict=True)])


def _seconds(samples: Sequence[Sample], name: str) -> np.ndarray:
    """A column's times in all samples, as Unix seconds with NaN for a gap."""
    day_first = inference.day_is_first(one.statistics[name] for one in samples if name in one.cells)
    cells = (sample.cells.get(name, pa.nulls(sample.rows, pa.string())) for sample in samples)
    return np.concatenate([parse_dates(part, day_first).cast(pa.int64()).to_numpy(False) for part in cells]).astype(
        float
    )


def _newest(times: np.ndarray) -> float:
    """The end of the times, whatever a mistyped year says."""
    return float(np.nanquantile(times, 0.999, method="lower"))


def _is_planned(times: np.ndarray, others: np.ndarray) -> bool:
    """Whether times run on past the end of others, and end far less sharply than those.

    An export cuts the rows' own times off. Planned dates, such as arrivals, thin out into the future.
    """
    tail, other_tail = (_newest(one) - np.quantile(one, 1 - _FEW) for one in (times, others))
    return bool((times > _newest(others)).mean() > _FEW and tail > 2 * other_tail)


def _delay(times: np.ndarray, unlabelled: np.ndarray) -> str | None:
    """The age from which rows have their labels as often as the oldest do, or None if the newest do too.

    From the newest row back, it sums how many more labels are missing than usual. That sum peaks at the change point
    (Page's CUSUM), and the peak must be four standard errors high.
    """
    known = np.isfinite(times)
    if unlabelled[known].sum() < _FEWEST_ROWS:
        return None
    ages = (_newest(times) - times[known]).clip(0)
    order = np.argsort(ages, kind="stable")
    ages, lacking = ages[order], unlabelled[known][order]
    usual = min(lacking[-math.ceil(len(lacking) / 4) :].mean() + _SETTLED, 1)
    # Rows of one age count together, since their order in the file means nothing.
    ends = np.flatnonzero(np.diff(ages))
    if not len(ends):
        return None
    excess = np.cumsum(lacking - usual)[ends]
    last = ends[excess.argmax()]
    if excess.max() < max(4 * math.sqrt((last + 1) * usual * (1 - usual)), _FEWEST_ROWS - 1):
        return None
    unit, size = ("d", DAY) if ages[last + 1] >= DAY else ("h", 3600)
    return f"{math.ceil(ages[last + 1] / size)}{unit}"


def _holdout(times: np.ndarray) -> str | None:
    """A length of time that holds about a tenth of the rows. It is None if too few would be left for training.

    It is whole weeks where that is near enough, so that `eval` has every day of the week equally often.
    """
    if not len(times):
        return None
    newest = _newest(times)
    length = min(newest - np.quantile(times, 1 - _EVAL_SHARE), _EVAL_SHARE * (newest - times.min()))
    # At least the step between the two newest times, or monthly data would get a holdout of one instant.
    length = max(length, np.diff(np.unique(times[times <= newest])[-2:]).max(initial=0))
    weeks = round(length / (7 * DAY))
    lengths = [f"{max(math.ceil(length / seconds(f'1{unit}')), 1)}{unit}" for unit in "dhm"]
    for holdout in [f"{7 * weeks}d", *lengths] if weeks else lengths:
        # `validation` takes the same length again, and 40% of the rows must be left.
        if (times <= newest - 2 * seconds(holdout)).mean() >= 0.4:
            return holdout
    return None
