"""How far a number has moved from its earlier deciles, for the nightly check and for the rows that a model answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa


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
