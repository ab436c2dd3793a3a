"""What is known at one moment: which rows exist, and whose labels are final.

*Now* is the end of the day `--as-of`, or else the newest `data.time`. A row whose label is not final by now is *open*,
whatever its label's cell holds. Open rows are neither learnt nor judged.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from refit_components.data.config import DAY, DataConfig, seconds
from refit_components.data.values.cells import joined
from refit_components.data.values.dates import unix_seconds
from refit_models.core.errors import InputError

Cells: TypeAlias = Mapping[str, pa.Array] | pa.Table | pa.RecordBatch
"""Typed columns, by name."""
_MORE_UNLABELLED, _STANDARD_ERRORS = 0.1, 4


def times_of(rows: Cells, name: str) -> np.ndarray:
    """Returns a timestamp column as Unix times, with NaN for a gap."""
    cells = rows[name]
    return unix_seconds(joined(cells) if isinstance(cells, pa.ChunkedArray) else cells)


@dataclass(frozen=True)
class Horizon:
    """The rules by which rows count, or do not count yet. Each mask is `[rows]`, or one value for all rows."""

    data: DataConfig
    now: float
    """In Unix time."""
    replay: bool
    """Whether `now` is a past moment, so that the files hold rows and labels that were not known then."""

    @property
    def columns(self) -> list[str]:
        """Those that the masks read."""
        return list(self.data.time_columns) if self.replay or self.data.label_delay else []

    def last_counted(self, in_a_span: bool) -> float:
        """Returns the newest value of `data.clock` that a row which counts can have."""
        if self.data.label_delay:
            return self.now - self.data.delay
        return self.now if self._cuts(in_a_span) else math.inf

    def exists(self, rows: Cells, in_a_span: bool) -> np.ndarray:
        """Returns which rows had been written by now."""
        return ~(times_of(rows, self.data.time or "") > self.now) if self._cuts(in_a_span) else np.array(True)

    def is_final(self, rows: Cells) -> np.ndarray:
        """Returns which rows are not open. One that does not say when its label is final stays open."""
        if not self.data.label_delay:
            return np.array(True)
        return times_of(rows, self.data.clock or "") <= self.now - self.data.delay

    def is_known(self, rows: Cells) -> np.ndarray:
        """Returns which rows' labels had been written by now."""
        if not (self.replay and self.data.label_time):
            return np.array(True)
        return ~(times_of(rows, self.data.label_time) > self.now)

    def counted(self, rows: pa.Table, in_a_span: bool) -> pa.Table:
        """Returns the rows that exist, with a label that is known and final."""
        mask = self.exists(rows, in_a_span) & self.is_final(rows) & self.is_known(rows)
        return rows if mask.all() else rows.filter(mask)

    def _cuts(self, in_a_span: bool) -> bool:
        """A span is known as a whole from the date in its name. Any other file is cut by its rows' times."""
        return self.replay and bool(self.data.time) and not in_a_span


LabelCounts = collections.Counter[tuple[str, int, bool]]
"""How many rows there are by a timestamp column, a step of time in it, and whether they have a label."""


def count_labels(data: DataConfig, name: str, times: np.ndarray, labelled: np.ndarray) -> LabelCounts:
    """Counts the rows with and without a label, for each step of time in the column `name`."""
    dated = np.isfinite(times)
    codes, counts = np.unique(times[dated] // _step(data) * 2 + labelled[dated], return_counts=True)
    keys = ((name, int(code // 2), bool(code % 2)) for code in codes)
    return collections.Counter(dict(zip(keys, counts.tolist(), strict=True)))


def refuse_thinning_labels(data: DataConfig, label: str, counts: LabelCounts) -> None:
    """Raises InputError if labels thin out toward the newest rows.

    The labels that such rows have are those that come soonest, such as cancellations, and a model would take them for
    the rule. Labels that all end at one time are no such case: the rows before it are a fair sample.
    """
    for name in sorted({name for name, _, has_label in counts if not has_label}):
        steps = np.array(sorted({step for own, step, _ in counts if own == name}))
        labelled, lacking = (np.array([counts[name, step, side] for step in steps]) for side in (True, False))
        if not labelled.any():
            continue
        last, rows = steps[labelled > 0][-1], labelled + lacking
        before = steps < last  # the last step with labels may be only half done
        if data.holdout:
            recent = before & (steps >= last - seconds(data.holdout) / _step(data))
        else:
            recent = before & (np.cumsum(rows * before) > 0.9 * rows[before].sum())
        sizes = rows[recent].sum(), rows[before & ~recent].sum()
        if not all(sizes):
            continue
        now, usual = lacking[recent].sum() / sizes[0], lacking[before & ~recent].sum() / sizes[1]
        # Half a point over the root of n is the largest standard error that a share can have.
        if now - usual > max(_MORE_UNLABELLED, _STANDARD_ERRORS * 0.5 / math.sqrt(min(sizes))):
            raise InputError(
                f"Labels thin out toward the newest rows: by {name!r}, {now:.0%} of them lack {label!r}, against "
                f"{usual:.0%} before. Those that have one are no fair sample. {_remedy(data)} If the missing labels "
                f"are not late, leave their rows out with data.where: `{label}` != None."
            )


def _remedy(data: DataConfig) -> str:
    if not data.label_delay:
        keys = "data.label_delay" if data.time else "data.time, and data.label_delay"
        return f"Set {keys}: a length of time such as 30d, or the column that says when a label is final."
    if data.delay:
        return f"So data.label_delay must be longer than {data.label_delay}."
    return (
        f"data.label_delay must be a date that every row has from the start, and by which its label is final. "
        f"If {data.label_delay!r} says when a label came, it is data.label_time."
    )


def _step(data: DataConfig) -> float:
    """Returns the seconds in a step of time: a day, or less so that a holdout has several."""
    return min(DAY, seconds(data.holdout) / 4) if data.holdout else DAY
