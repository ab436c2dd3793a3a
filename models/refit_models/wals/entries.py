"""The input of the solver: checks of a sparse matrix and its weights, and the layout in which the kernels read them.

It is CSR with each entry's index, target and weight side by side, so that a pass over a row reads one stream of memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
import scipy.sparse

from refit_models.core.cores import map_on_threads, thread_count
from refit_models.core.errors import InputError
from refit_models.core.group import Group

ENTRY = np.dtype([("index", np.int32), ("target", np.float32), ("weight", np.float32)])
_MAX_VALUE = 1e12  # the kernels square values in float32
_ENTRIES_FOR_A_THREAD = 100_000
_MESSAGE_ENTRIES = 1 << 17  # a message is copied several times on its way


class PackedRows(NamedTuple):
    """The entries of a matrix, row by row.

    Row `i` holds `entries[offsets[i]:offsets[i + 1]]`. An entry's weight is what it adds to w₀.
    """

    offsets: np.ndarray  # int64 [rows + 1]
    entries: np.ndarray  # ENTRY [entries]


def canonical_csr(matrix: Any) -> scipy.sparse.csr_matrix:
    """Returns the matrix as float32 CSR with repeated entries added up.

    Stored zeros stay, since they carry a weight. The original is not touched.
    """
    if not scipy.sparse.issparse(matrix) or matrix.ndim != 2:
        raise InputError(f"WALS takes a SciPy sparse matrix, not a {type(matrix).__name__}. Wrap it in csr_matrix().")
    result = scipy.sparse.csr_matrix(matrix, dtype=np.float32)
    try:
        result.check_format()
    except ValueError as error:
        raise InputError(
            f"The sparse matrix is malformed ({error}). Build it from (values, (rows, columns))."
        ) from None
    if not result.has_canonical_format:
        result = result.copy()
        result.sum_duplicates()
    if result.nnz and not -_MAX_VALUE <= result.data.min() <= result.data.max() <= _MAX_VALUE:
        raise InputError(f"The matrix holds NaN or a value beyond ±{_MAX_VALUE:g}. Remove or rescale those entries.")
    return result


def checked_weights(name: str, weights: Any, count: int) -> np.ndarray:
    """Returns float32 [count] from a number or a sequence. None gives zeros, which add nothing to w₀."""
    result = np.asarray(0 if weights is None else weights, np.float32)
    if result.shape not in ((), (count,)):
        raise InputError(f"{name} has shape {result.shape}. Give one number, or {count} of them.")
    if not np.all((result >= 0) & (result <= _MAX_VALUE)):
        raise InputError(f"{name} must lie between 0 and {_MAX_VALUE:g}.")
    return np.full(count, result)


def pack(
    matrix: scipy.sparse.csr_matrix,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
    entry_weights: np.ndarray | None,
    *,
    confidence: bool,
    transpose: bool,
    threads: int | None,
) -> PackedRows:
    """Lays out the rows of a canonical matrix for the kernels or, with `transpose`, its columns.

    An entry's weight is the product of its row's, its column's and its own. `confidence` is as in
    `SolverConfig.values`. It is a counting sort, in which each thread takes a run of the matrix's rows.
    """
    indptr, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    # Transposing takes a count of each column for each run, and those should be fewer than the entries.
    run_count = np.clip(matrix.nnz // max(_ENTRIES_FOR_A_THREAD, matrix.shape[1]), 1, thread_count(threads))
    bounds = [*np.searchsorted(indptr, np.arange(run_count) * (matrix.nnz // run_count)), matrix.shape[0]]
    runs, ends = range(run_count), indptr[bounds]
    if transpose:
        counts = np.zeros((run_count, matrix.shape[1]), np.int64)
        map_on_threads(lambda run: _count(columns[ends[run] : ends[run + 1]], counts[run]), runs, threads)
        offsets = np.append(0, counts.sum(0).cumsum())
        places = list(offsets[:-1] + counts.cumsum(0) - counts)
    else:
        offsets, places = indptr, [indptr.copy()] * run_count
    entries = np.empty(matrix.nnz, ENTRY)
    weights = row_weights, column_weights, np.empty(0, np.float32) if entry_weights is None else entry_weights

    def fill(run: int) -> None:
        rows = bounds[run], bounds[run + 1]
        _pack(indptr, columns, matrix.data, *weights, confidence, transpose, *rows, places[run], entries)

    map_on_threads(fill, runs, threads)
    return PackedRows(offsets, entries)


def redistribute(packed: PackedRows, group: Group) -> PackedRows:
    """Sends each row's entries to the worker whose shard holds that row.

    In the result, such a row has all workers' entries in the order of the ranks, and every other row has none.
    """
    if group.size == 1:
        return packed
    counts = np.diff(packed.offsets)
    shard = group.shard(len(counts))
    global_offsets = group.all_reduce(packed.offsets)  # [rows + 1], as if one worker held all entries
    first_entry, end_entry = global_offsets[shard.start], global_offsets[shard.stop]
    offsets = global_offsets.clip(first_entry, end_entry) - first_entry
    entries = np.empty(offsets[-1], ENTRY)

    # Entries travel in rounds and are put in place as they arrive, so that they are never held a third time.
    for blocks in _rounds_of_blocks(global_offsets, group):
        outgoing = [packed.entries[packed.offsets[block.start] : packed.offsets[block.stop]] for block in blocks]
        incoming_counts = group.all_to_all([counts[block] for block in blocks])
        incoming = group.all_to_all(outgoing)
        next_free = offsets[blocks[group.rank]].copy()  # [rows of the block]
        for row_counts, message in zip(incoming_counts, incoming, strict=True):
            starts_in_message = row_counts.cumsum() - row_counts
            places = np.arange(len(message)) + np.repeat(next_free - starts_in_message, row_counts)
            entries[places] = message
            next_free += row_counts
    return PackedRows(offsets, entries)


def _rounds_of_blocks(global_offsets: np.ndarray, group: Group) -> Iterator[tuple[slice, ...]]:
    """Cuts each worker's shard into blocks of rows with about `_MESSAGE_ENTRIES` entries. A round has one of each."""
    cuts = np.searchsorted(global_offsets, np.arange(0, global_offsets[-1], _MESSAGE_ENTRIES))
    blocks_by_rank = []
    for start, stop in itertools.pairwise(group.shard_bounds(len(global_offsets) - 1)):
        bounds = np.union1d([start, stop], cuts.clip(start, stop))
        blocks_by_rank.append([slice(first, end) for first, end in itertools.pairwise(bounds)])
    return itertools.zip_longest(*blocks_by_rank, fillvalue=slice(0, 0))


@numba.njit(cache=True, nogil=True)
def _count(columns: np.ndarray, counts: np.ndarray) -> None:
    for column in columns:
        counts[column] += 1


@numba.njit(cache=True, nogil=True)
def _pack(
    indptr: np.ndarray,  # int64 [rows + 1]
    columns: np.ndarray,  # int32 [entries]
    values: np.ndarray,  # float32 [entries]
    row_weights: np.ndarray,  # float32 [rows]
    column_weights: np.ndarray,  # float32 [columns]
    entry_weights: np.ndarray,  # float32 [entries], or empty for none
    confidence: bool,
    transpose: bool,
    first_row: int,
    stop_row: int,
    places: np.ndarray,  # int64 [packed rows]: where the next entry of each goes; written
    entries: np.ndarray,  # ENTRY [entries], written
) -> None:
    """Writes the entries of some of the matrix's rows."""
    for row in range(first_row, stop_row):
        for k in range(indptr[row], indptr[row + 1]):
            column, value = columns[k], values[k]
            weight = row_weights[row] * column_weights[column]
            if len(entry_weights):
                weight *= entry_weights[k]
            packed_row = column if transpose else row
            entry = entries[places[packed_row]]
            places[packed_row] += 1
            entry["index"] = row if transpose else column
            entry["target"] = np.float32(value > 0) if confidence else value
            entry["weight"] = weight * abs(value) if confidence else weight
