"""Finds when the data ends, whatever a few mistyped dates say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

DAY = 86400
DayCounts = Mapping[int, tuple[int, float]]
"""For each day since 1970 that has rows, their number and the Unix time of the last."""


def day_counts(times: np.ndarray) -> DayCounts:
    times = np.sort(times)
    days, counts = np.unique(times // DAY, return_counts=True)
    return dict(zip(map(int, days), zip(counts.tolist(), times[np.cumsum(counts) - 1].tolist())))  # noqa: B905


def merged(parts: Iterable[DayCounts]) -> dict[int, tuple[int, float]]:
    total: dict[int, tuple[int, float]] = {}
    for part in parts:
        for day, (count, last) in part.items():
            before, last_before = total.get(day, (0, last))
            total[day] = (before + count, max(last_before, last))
    return total


def newest_time(counts: DayCounts, holdout: float, now: float) -> float:
    """The time of the last row that is not stray.

    Rows are stray if a long silence comes before them, and they are few: under half of all rows if they lie in the
    future, 1% if the silence lasted a year, and otherwise too few to judge a model on.
    """
    if not counts:
        return 0.0
    days = np.array(sorted(counts))
    rows = np.array([counts[day][0] for day in days])
    silences, later_rows = np.diff(days) * DAY, rows.sum() - np.cumsum(rows)[:-1]
    usual = np.quantile(silences, 0.5, method="lower") if len(silences) > 1 else 0
    share = later_rows / rows.sum()
    few = np.select(
        [days[1:] * DAY > now + DAY, silences > 365 * DAY],
        [share < 0.5, share <= 0.01],
        (share <= 0.01) & (later_rows < 30),
    )
    stray = few & (silences > max(min(holdout / 2, 30 * DAY), 3 * DAY, min(10 * usual, 400 * DAY)))
    return counts[days[stray.argmax() if stray.any() else -1]][1]
