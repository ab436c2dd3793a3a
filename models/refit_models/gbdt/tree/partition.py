"""The partition of the rows among a level's nodes, which keeps the rows of each node together."""

import numpy as np

from refit_models.gbdt.data.binned_rows import BinnedRows
from refit_models.gbdt.parallel import ThreadPool, equal_part, kernel

CHUNK_ROWS = 65_536


class RowPartition:
    """An order of one block's rows in which each node of the current level holds a run of each chunk.

    Node `n` holds the rows `order[bounds[n, c, 0]:bounds[n, c, 1]]` of chunk `c`. Rows never leave their chunk, so
    threads need not merge anything, and a chunk's work stays in the cache.
    """

    def __init__(self, rows: BinnedRows, order: np.ndarray, thread_pool: ThreadPool) -> None:
        """Starts with a root for each tree. `order` is their rows, as uint32 [trees, rows]."""
        self.rows, self.order, self._thread_pool = rows, order.reshape(-1), thread_pool
        trees, count = order.shape
        chunk_edges = np.minimum(np.arange(0, max(count, 1) + CHUNK_ROWS, CHUNK_ROWS), count)  # [chunks + 1]
        edges = count * np.arange(trees)[:, None] + chunk_edges  # [trees, chunks + 1]
        self.bounds = np.stack([edges[:, :-1], edges[:, 1:]], -1)  # [nodes, chunks, 2]

    def split(self, nodes: np.ndarray, features: np.ndarray, goes_right: np.ndarray) -> None:
        """Moves on to the next level: the two children of each of `nodes`."""
        codes, columns = self.rows.columns(features)
        children = np.empty((2 * len(nodes), *self.bounds.shape[1:]), np.int64)
        count = int(count_rows(self.bounds[nodes]).sum())

        def run(part: int, parts: int) -> None:
            own = equal_part(count + 1, part, parts)  # one more, so that an empty last node is in a part too
            right_rows = np.empty(CHUNK_ROWS, np.uint32)
            split_rows(
                self.order, nodes, self.bounds, codes, columns, goes_right, children, own.start, own.stop, right_rows
            )

        self._thread_pool.run_parts(run, nanoseconds=1.2 * count)
        self.bounds = children


def count_rows(bounds: np.ndarray) -> np.ndarray:
    """The number of rows in each node, from its bounds [nodes, chunks, 2]."""
    return (bounds[..., 1] - bounds[..., 0]).sum(1)


@kernel
def split_rows(
    order: np.ndarray,  # uint32: rows, reordered in place
    nodes: np.ndarray,  # the nodes to split, as places in their level
    parents: np.ndarray,  # [nodes of the level, chunks, 2] into `order`
    codes: np.ndarray,  # uint8 [columns, rows]
    columns: np.ndarray,  # [nodes] into `codes`
    goes_right: np.ndarray,  # uint8 [nodes, CODES]
    children: np.ndarray,  # written: [2 · nodes, chunks, 2] into `order`
    own_start: int,
    own_stop: int,
    right_rows: np.ndarray,  # scratch: uint32 [rows of a chunk]
) -> None:
    """Moves the rows that go left to the front of each node's run in each chunk, and keeps their order.

    With all those runs of rows laid end to end, this thread takes the ones whose middle is in [own_start, own_stop).
    """
    passed = 0
    for chunk in range(parents.shape[1]):
        for node in range(len(nodes)):
            start, stop = parents[nodes[node], chunk, 0], parents[nodes[node], chunk, 1]
            middle = passed + (stop - start) // 2
            passed += stop - start
            if not own_start <= middle < own_stop:
                continue
            rows, column, sides = order[start:stop], codes[columns[node]], goes_right[node]
            right_count = 0
            for i in range(len(rows)):
                # To avoid a branch, the row is written to both sides. The wrong copy is overwritten later.
                row = rows[i]
                rows[np.uint64(i - right_count)] = row
                right_rows[np.uint64(right_count)] = row
                right_count += sides[column[row]]
            tail = rows[len(rows) - right_count :]
            for i in range(right_count):
                tail[i] = right_rows[i]
            boundary = stop - right_count
            children[2 * node, chunk, 0], children[2 * node, chunk, 1] = start, boundary
            children[2 * node + 1, chunk, 0], children[2 * node + 1, chunk, 1] = boundary, stop
