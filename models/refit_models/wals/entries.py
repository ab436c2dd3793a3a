"""A sparse matrix as the kernels read it: each entry's index, target and weight side by side."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numba
import numpy as np
import scipy.sparse

from refit_models.errors import InputError
from refit_models.group import Group

ENTRY = np.dtype([("index", np.int32), ("target", np.float32), ("weight", np.float32)])
_LARGEST = 1e12  # the kernels square values in float32
_DEALT_AT_ONCE = 1 << 20  # entries; a message is copied several times on its way


class Entries(NamedTuple):
    """Row `i` holds `entries[offsets[i]:offsets[i + 1]]`. An entry's weight is what it adds to w₀."""

    offsets: np.ndarray
    entries: np.ndarray


def canonical(matrix: Any) -> scipy.sparse.csr_matrix:
    """The matrix as float32 CSR with repeated entries added up. Stored zeros stay, and the original is not touched."""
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
    if result.nnz and not -_LARGEST <= result.data.min() <= result.data.max() <= _LARGEST:
        raise InputError(f"The matrix holds NaN or a value beyond ±{_LARGEST:g}. Remove or rescale those entries.")
    return result


def checked_weights(name: str, weights: Any, count: int) -> np.ndarray:
    """One weight for each of `count` things, from a number or a sequence. None adds nothing to w₀."""
    result = np.asarray(0 if weights is None else weights, np.float32)
    if result.shape not in ((), (count,)):
        raise InputError(f"{name} has shape {result.shape}. Give one number, or {count} of them.")
    if not np.all((result >= 0) & (result <= _LARGEST)):
        raise InputError(f"{name} must lie between 0 and {_LARGEST:g}.")
    return np.full(count, result)


def pack(
    matrix: scipy.sparse.csr_matrix,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
    entry_weights: np.ndarray | None,
    *,
    confidence: bool,
    transpose: bool,
) -> Entries:
    """The rows of a canonical matrix, or its columns."""
    offsets = np.zeros(matrix.shape[transpose] + 1, np.int64)
    entries = np.empty(matrix.nnz, ENTRY)
    _pack(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data,
        row_weights,
        column_weights,
        np.empty(0, np.float32) if entry_weights is None else entry_weights,
        confidence,
        transpose,
        offsets,
        entries,
    )
    return Entries(offsets, entries)


def own_share(packed: Entries, group: Group) -> Entries:
    """All workers' entries of the rows in this one's share, in the order of the workers. Other rows have none."""
    if group.size == 1:
        return packed
    counts = np.diff(packed.offsets)
    share, starts = group.share(len(counts)), group.sum(packed.offsets)
    offsets = starts.clip(starts[share.start], starts[share.stop]) - starts[share.start]
    entries = np.empty(offsets[-1], ENTRY)
    cuts = np.union1d(group.edges(len(counts)), np.searchsorted(starts, np.arange(0, starts[-1], _DEALT_AT_ONCE)))
    for first, last in itertools.pairwise(cuts):
        lengths = group.gather(counts[first:last])
        parts = group.gather(packed.entries[packed.offsets[first] : packed.offsets[last]])
        if share.start <= first < share.stop:
            free = offsets[first:last].copy()
            for length, part in zip(lengths, parts, strict=True):
                entries[np.arange(len(part)) + np.repeat(free - (length.cumsum() - length), length)] = part
                free += length
    return Entries(offsets, entries)


@numba.njit(cache=True, nogil=True)
def _pack(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
    entry_weights: np.ndarray,
    confidence: bool,
    transpose: bool,
    offsets: np.ndarray,
    entries: np.ndarray,
) -> None:
    # offsets[i + 1] serves as the place of i's next entry, and so ends up at i's end.
    if transpose:
        for column in columns:
            offsets[column + 1] += 1
        start = 0
        for i in range(1, len(offsets)):
            offsets[i], start = start, start + offsets[i]
    for row in range(len(starts) - 1):
        if not transpose:
            offsets[row + 1] = starts[row]
        for k in range(starts[row], starts[row + 1]):
            column, value = columns[k], values[k]
            weight = row_weights[row] * column_weights[column]
            if len(entry_weights):
                weight *= entry_weights[k]
            owner = column if transpose else row
            entry = entries[offsets[owner + 1]]
            offsets[owner + 1] += 1
            entry["index"] = row if transpose else column
            entry["target"] = np.float32(value > 0) if confidence else value
            entry["weight"] = weight * abs(value) if confidence else weight
