"""Keeps the rows of each node together."""

import numpy as np

from refit_models.gbdt.binned import BinnedRows
from refit_models.gbdt.kernels import Workers, kernel

_SHARD = 65_536


class Partition:
    """Node `n` of the current level holds the rows `order[bounds[n, s, 0]:bounds[n, s, 1]]` of each shard `s`.

    Rows never leave their shard, so threads need not merge anything, and a shard's work stays in the cache.
    """

    def __init__(self, rows: BinnedRows, order: np.ndarray, workers: Workers) -> None:
        """Starts with a root for each line of `order`, which is uint32 [trees, rows]."""
        self.rows, self.order, self._workers = rows, order.reshape(-1), workers
        trees, count = order.shape
        edges = np.minimum(np.arange(0, max(count, 1) + _SHARD, _SHARD), count) + count * np.arange(trees)[:, None]
        self.bounds = np.stack([edges[:, :-1], edges[:, 1:]], -1)

    def counts(self) -> np.ndarray:
        return (self.bounds[..., 1] - self.bounds[..., 0]).sum(1)

    def split(self, nodes: np.ndarray, features: np.ndarray, goes_right: np.ndarray) -> None:
        """Moves on to the next level: the two children of each of `nodes`."""
        parents = self.bounds[nodes]
        codes, columns = self.rows.columns(features)
        children = np.empty((2 * len(nodes), *parents.shape[1:]), np.int64)
        count = int((parents[..., 1] - parents[..., 0]).sum())

        def run(part: int, parts: int) -> None:
            low, high = (count + 1) * part // parts, (count + 1) * (part + 1) // parts
            _split(self.order, parents, codes, columns, goes_right, children, low, high, np.empty(_SHARD, np.uint32))

        self._workers.share(run, 0.7 * count)
        self.bounds = children


@kernel
def _split(
    order: np.ndarray,
    parents: np.ndarray,
    codes: np.ndarray,
    columns: np.ndarray,
    goes_right: np.ndarray,
    children: np.ndarray,
    low: int,
    high: int,
    scratch: np.ndarray,
) -> None:
    """Stable and without branches. Takes the stretches whose middle lies in [low, high) of all stretches in a line."""
    passed = 0
    for shard in range(parents.shape[1]):
        for node in range(len(parents)):
            start, stop = parents[node, shard, 0], parents[node, shard, 1]
            middle = passed + (stop - start) // 2
            passed += stop - start
            if not low <= middle < high:
                continue
            rows, column, side = order[start:stop], codes[columns[node]], goes_right[node]
            rights = 0
            for i in range(len(rows)):
                row = rows[i]
                rows[np.uint64(i - rights)] = row
                scratch[np.uint64(rights)] = row
                rights += side[column[row]]
            tail = rows[len(rows) - rights :]
            for i in range(rights):
                tail[i] = scratch[i]
            children[2 * node, shard, 0], children[2 * node, shard, 1] = start, stop - rights
            children[2 * node + 1, shard, 0], children[2 * node + 1, shard, 1] = stop - rights, stop
