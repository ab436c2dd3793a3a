"""How far a number has moved from its earlier deciles, for the nightly check and for the rows that a model answers.

Finds drift, new categories and gaps in a sample of rows. Missing columns and changed types stop ExampleGen.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from refit_components.data.values.cells import as_text, is_list
from refit_components.validation.config import Check, CheckResults, ChecksConfig


@dataclass(frozen=True)
class Deciles:
    """Bins that one outlier cannot move. Each includes its upper end, and deciles that share one make one bin."""

    least: np.float32
    ends: np.ndarray
    shares: np.ndarray
    most_below_end: np.ndarray
    """How much of each share can lie below its end. An end that is repeated is a common value, and holds the rest."""

    @classmethod
    def of(cls, statistics: Any) -> Deciles | None:
        """From TFDV's `NumericStatistics`."""
        buckets = next((one.buckets for one in statistics.histograms if one.type == one.QUANTILES), None)
        if not buckets:
            return None
        highs = np.array([bucket.high_value for bucket in buckets], np.float32)
        ends, first, bins, repeats = np.unique(highs, return_index=True, return_inverse=True, return_counts=True)
        counts = np.bincount(bins, [bucket.sample_count for bucket in buckets])
        shares = counts / counts.sum()
        room = (first + 1) / len(buckets) - (np.cumsum(shares) - shares)
        return cls(np.float32(buckets[0].low_value), ends, shares, np.where(repeats > 1, room.clip(0), shares))

    def counts(self, cells: pa.Array) -> np.ndarray:
        """The values below the earlier range; for each bin, those below its end and those at it; and those above."""
        values = cells.to_numpy(False).astype(np.float32, copy=False)
        places = np.searchsorted(self.ends, values, "left") + np.searchsorted(self.ends, values, "right")
        return np.bincount(places + (values >= self.least), minlength=2 * len(self.ends) + 2)

    def distance(self, counts: np.ndarray) -> float:
        """The Jensen-Shannon divergence in bits, with the earlier values of a bin lying as like these as they can."""
        below_end, at_end = counts[1:-1].reshape(-1, 2).T
        earlier_below = np.minimum(self.shares * below_end / np.maximum(below_end + at_end, 1), self.most_below_end)
        earlier = np.pad(np.column_stack([earlier_below, self.shares - earlier_below]).ravel(), 1)
        both = np.stack([earlier, counts / counts.sum()])
        ratios = np.divide(both, both.mean(0), out=np.ones_like(both), where=both > 0)
        return max(float((both * np.log2(ratios)).sum() / 2), 0.0)


FEWEST_ROWS = 50
_ERRORS = 4  # standard errors; many columns are tested on every night
_FEWEST_NEW_ROWS, _LEAST_NEW_SHARE = 5, 0.02
_MOST_CLASSES = 100
_CALENDAR = re.compile(
    r"(?<!per )\b(year|yr|quarter|season|mo?nth|week|(week|work)day|weekend|holiday|day|dow|doy|hour|date|"
    r"(date)?time ?stamp|datetime|(day|week) ?of ?(week|month|year))( (no|num|number|name))?$"
)


@dataclass(frozen=True)
class ColumnMeasure:
    check: Check
    column: str
    value: float
    message: str | None
    """If it is over the limit, and by more than chance."""


def is_calendar(name: str) -> bool:
    """Such a column changes by itself from one day to the next."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower()
    return bool(_CALENDAR.search(words))


def measure_columns(config: ChecksConfig, rows: pa.Table, earlier: Any, source: str) -> Iterator[ColumnMeasure]:
    """`earlier` are TFDV's statistics of the data of `source`, which is "the champion" or "the training rows"."""
    dataset = earlier.datasets[0]
    for feature in dataset.features:
        name, kind = feature.path.step[0], feature.WhichOneof("stats")
        if name not in rows.column_names or kind not in ("num_stats", "string_stats"):
            continue
        statistics, cells = getattr(feature, kind), rows[name].combine_chunks()
        was_missing = 1 - statistics.common_stats.num_non_missing / dataset.num_examples
        missing = cells.null_count / len(cells)
        noise = _noise(missing, len(cells), was_missing, dataset.num_examples)
        message = f"{name!r} is missing in {missing:.0%} of rows, against {was_missing:.0%} for {source}."
        over = missing - was_missing > max(config.gaps, noise)
        yield ColumnMeasure("gaps", name, missing - was_missing, message if over else None)

        values = cells.flatten() if is_list(cells) else cells.drop_null()
        count = statistics.common_stats.tot_num_values
        if min(len(values), count) < FEWEST_ROWS or is_calendar(name):
            continue
        if kind == "num_stats":
            deciles, noise = Deciles.of(statistics), 10 / min(len(values), count)
            distance = deciles.distance(deciles.counts(values)) if deciles else 0.0
        else:
            shares, earlier_shares = _shares(values), _earlier_shares(statistics)
            complete = len(earlier_shares) >= statistics.unique
            changes = [
                (abs(now - then), _noise(now, len(values), then, count))
                for value in shares.keys() | earlier_shares.keys()
                for now, then in [(shares.get(value, 0), earlier_shares.get(value, 0))]
            ]
            distance, noise = max(changes)
            if complete:
                yield _new_categories(name, shares, len(values), earlier_shares, count, source)
        message = f"{name!r} has drifted by {distance:.2f} against {source}; checks.drift allows {config.drift:g}."
        yield ColumnMeasure("drift", name, distance, message if distance > max(config.drift, noise) else None)


def class_shares(labels: pa.Array) -> dict[str, float]:
    """Empty for a quantity."""
    shares = _shares(as_text(labels.drop_null()))
    return shares if len(shares) <= _MOST_CLASSES else {}


def measure_classes(label: str, tonight: CheckResults, before: CheckResults) -> Iterator[ColumnMeasure]:
    """A rare class may halve or vanish with hardly a change in the label's distance."""
    shares, rows, earlier_rows = tonight.class_shares, tonight.class_rows, before.class_rows
    for name, then in before.class_shares.items() if shares else ():
        now = shares.get(name, 0)
        if max(now, then) >= 2 * min(now, then) and abs(now - then) > 1.25 * _noise(now, rows, then, earlier_rows):
            message = f"{label!r} is {name!r} in {now:.1%} of rows, against {then:.1%} for the champion."
            yield ColumnMeasure("drift", f"{label} = {name}", abs(now - then), message)


def _noise(share: float, rows: int, other_share: float, other_rows: int) -> float:
    """How far apart two shares may be by chance."""
    pooled = (share * rows + other_share * other_rows) / (rows + other_rows)
    return float(_ERRORS * np.sqrt(max(pooled * (1 - pooled), 0) * (1 / rows + 1 / other_rows)))


def _shares(values: pa.Array) -> dict[str, float]:
    counts = values.value_counts()
    return dict(zip(counts.field(0).to_pylist(), (counts.field(1).to_numpy() / len(values)).tolist(), strict=True))


def _earlier_shares(statistics: Any) -> dict[str, float]:
    total = statistics.common_stats.tot_num_values
    return {bucket.label: bucket.sample_count / total for bucket in statistics.rank_histogram.buckets}


def _new_categories(
    name: str, shares: Mapping[str, float], rows: int, earlier: Mapping[str, float], earlier_rows: int, source: str
) -> ColumnMeasure:
    """The share of earlier values that occurred once is the share of new ones to expect (Good, 1953)."""
    new = sorted(shares.keys() - earlier.keys(), key=lambda value: (-shares[value], value))
    share = sum(shares[value] for value in new)
    expected = sum(then for then in earlier.values() if then * earlier_rows < 1.5)
    over = share >= max(_LEAST_NEW_SHARE, _FEWEST_NEW_ROWS / rows, 3 * expected)
    listed = (", ".join(new[:8]) + (", ..." if len(new) > 8 else ""))[:200]
    message = f"In {share:.0%} of rows, {name!r} has values that {source} never saw: {listed}."
    return ColumnMeasure("new_categories", name, share, message if over else None)
