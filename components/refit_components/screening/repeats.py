"""Finds a span that holds nothing but the rows of an earlier one."""

from __future__ import annotations

import numpy as np

from refit_components.screening.digest import Digest

_FEWEST_ROWS = 20
_CONTAINED = 0.99


class Repeats:
    """Is shown the spans in order."""

    def __init__(self) -> None:
        self._earlier: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, name: str, digest: Digest) -> None:
        self._earlier[name] = np.unique(digest.rows, return_counts=True)

    def original(self, digest: Digest) -> str | None:
        """The name of the span that this one repeats, in whole or in part."""
        rows, counts = np.unique(digest.rows, return_counts=True)
        if counts.sum() < _FEWEST_ROWS:
            return None
        for name, (other_rows, other_counts) in self._earlier.items():
            if np.array_equal(rows, other_rows) and np.array_equal(counts, other_counts) and len(rows) > 1:
                return name
            # Where few rows differ, any large span holds all those of another.
            if _mostly_distinct(counts) and _mostly_distinct(other_counts):
                found = other_rows[np.searchsorted(other_rows, rows).clip(max=len(other_rows) - 1)]
                if (found == rows).mean() >= _CONTAINED:
                    return name
        return None


def _mostly_distinct(counts: np.ndarray) -> bool:
    return len(counts) >= max(_FEWEST_ROWS, counts.sum() / 2)
