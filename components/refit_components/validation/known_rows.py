"""Recognizes rows that have come before, by hashes of their inputs and of their labels.

That finds known rows whose label has changed, and spans that were delivered twice, without keeping any row.
"""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from refit_components.data.hashes import mix
from refit_components.data.ingest.shards import ANSWER, IDENTITY
from refit_components.gate.evidence import Relabelling
from refit_components.runtime.storage import Store

EVERY_KEY = 2**64 - 1
_STORED_ROWS = 65_536
_FEWEST_ROWS = 20
_STILL_THERE = 0.99  # with this share of the earlier rows still there, no label is lost by chance
_CONTAINED = 0.99  # the share of a span that an earlier one must hold
_FILE = "digest.npz"


@dataclass(frozen=True)
class Digest:
    """The hashes of a sample of rows: a key for the inputs, and one for the label.

    The sample is every row whose key is at most `limit`, so two digests sample the same rows.
    """

    keys: np.ndarray  # [rows] of uint64
    labels: np.ndarray  # [rows] of uint64
    limit: int

    @staticmethod
    def of(tables: Iterable[pa.Table], limit: int) -> Digest:
        """`tables` are the usable rows of shards."""
        parts = (Digest(_hashes(table, IDENTITY), _hashes(table, ANSWER), EVERY_KEY) for table in tables)
        return Digest.joined((part.upto(limit) for part in parts), limit)

    @staticmethod
    def joined(parts: Iterable[Digest], limit: int) -> Digest:
        keys, labels = zip(*[(np.zeros(0, np.uint64),) * 2, *((part.keys, part.labels) for part in parts)], strict=True)
        return Digest(np.concatenate(keys), np.concatenate(labels), limit)

    @property
    def rows(self) -> np.ndarray:
        """A hash of each key with its label."""
        return mix(self.keys + self.labels)

    def upto(self, limit: int) -> Digest:
        kept = self.keys <= np.uint64(limit)
        return Digest(self.keys[kept], self.labels[kept], min(limit, self.limit))

    def is_new(self, table: pa.Table) -> np.ndarray:
        """Which usable rows of a shard the digest would hold, had it seen them."""
        keys = _hashes(table, IDENTITY)
        return (keys <= np.uint64(self.limit)) & ~np.isin(keys, self.keys)

    def has(self, table: pa.Table) -> np.ndarray:
        """Which usable rows of a shard the digest holds, with the same label."""
        return np.isin(mix(_hashes(table, IDENTITY) + _hashes(table, ANSWER)), self.rows)

    def relabelling(self, earlier: Digest, by_class: bool = True) -> Relabelling:
        """Counts the earlier digest's rows that have another label in this one."""
        now, then = self.upto(earlier.limit), earlier.upto(self.limit)
        keys, first, counts = np.unique(then.keys, return_index=True, return_counts=True)
        known = np.isin(keys, now.keys)
        changed = known & ~np.isin(keys, then.keys[np.isin(then.rows, now.rows)])
        _, classes, sizes = np.unique(then.labels[first][known], return_inverse=True, return_counts=True)
        changed_in_class = np.bincount(classes, changed[known], len(sizes))
        # n rows with c conflicts among them have about 2·c·m/n with m new rows.
        conflicts = len(np.unique(then.rows)) - len(keys)
        by_chance = 2 * conflicts * len(now.keys) / max(counts.sum(), 1)
        return Relabelling(
            one_way=_one_way(changed_in_class, sizes, by_chance if known.mean() < _STILL_THERE else 0)
            if known.any()
            else 0,
            known=int(known.sum()),
            changed=int(changed.sum()),
            by_chance=by_chance,
            worst_class=float((changed_in_class / sizes)[sizes >= 20].max(initial=0)) if by_class else 0,
        )

    @staticmethod
    def read(folder: str | Path) -> Digest:
        with np.load(io.BytesIO(Store(folder).read(_FILE))) as arrays:
            return Digest(arrays["keys"], arrays["labels"], int(arrays["limit"]))

    def write(self, folder: str | Path) -> None:
        """Stores a sample of bounded size."""
        many = len(self.keys) > _STORED_ROWS
        kept = self.upto(max(int(np.partition(self.keys, _STORED_ROWS)[_STORED_ROWS]) - 1, 0)) if many else self
        np.savez(content := io.BytesIO(), keys=kept.keys, labels=kept.labels, limit=np.uint64(kept.limit))
        Store(folder).write(_FILE, content.getvalue())


def _one_way(changed: np.ndarray, sizes: np.ndarray, by_chance: float) -> int:
    """The rows that left one label, if the others hardly did. Both arrays are by the earlier label.

    Where a label loses most of its rows, the export is broken, and the gate deals with it.
    """
    most = changed.argmax()
    others = changed.sum() - changed[most]
    rate, other_rate = changed[most] / sizes[most], others / max(sizes.sum() - sizes[most], 1)
    is_many = changed[most] >= max(_FEWEST_ROWS + 2 * by_chance, sizes.sum() / 100, 5 * others)
    return int(changed[most]) if is_many and 5 * other_rate < rate <= 0.5 else 0


def _hashes(table: pa.Table, name: str) -> np.ndarray:
    return table[name].to_numpy().view(np.uint64)


class Repeats:
    """Finds a span that holds nothing but the rows of an earlier one. It is shown the spans in order."""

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
