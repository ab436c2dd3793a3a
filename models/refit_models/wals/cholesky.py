"""Solves rows' normal equations Hu = b exactly, by H = RᵀR. `conjugate_gradient` defines H and b.

Forming H, factorizing it and taking a Gramian are all sums of outer products, which one tile kernel computes.
Only the upper triangle of a symmetric matrix is meaningful here.
"""

import numba
import numpy as np

from refit_models.wals.lanes import LANES, cell, load, prefetch, store, total, zeros

_TILE = 8  # rows of a tile: enough independent sums to hide a multiply-add's latency
_CHUNK = 48  # vectors gathered at a time, so that they stay in the first-level cache
_TARGET, _REMAINDER, _FORWARD, _INVERSE, _DIAGONAL = range(_CHUNK, _CHUNK + 5)
SCRATCH_ROWS = _CHUNK + 5
_SINGULAR = 1e-5  # a pivot below this share of its diagonal entry is float32 rounding noise
_kernel = numba.njit(cache=True, nogil=True, error_model="numpy")


@_kernel
def _add_products(matrix: np.ndarray, i: int, vectors: np.ndarray, start: int, stop: int, sign: float) -> None:
    """Adds sign · Σ vvᵀ over `vectors[start:stop]` to the tile of rows that begins at `i`."""
    for j in range(i - i % LANES, matrix.shape[1], LANES):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros()
        for k in range(start, stop):
            v = load(vectors, k, j)
            s0, s1 = s0 + cell(vectors, k, i) * v, s1 + cell(vectors, k, i + 1) * v
            s2, s3 = s2 + cell(vectors, k, i + 2) * v, s3 + cell(vectors, k, i + 3) * v
            s4, s5 = s4 + cell(vectors, k, i + 4) * v, s5 + cell(vectors, k, i + 5) * v
            s6, s7 = s6 + cell(vectors, k, i + 6) * v, s7 + cell(vectors, k, i + 7) * v
        sums = (s0, s1, s2, s3, s4, s5, s6, s7)
        for t in range(_TILE):
            store(matrix, i + t, j, load(matrix, i + t, j) + sign * sums[t])


@_kernel
def add_gramian(matrix: np.ndarray, vectors: np.ndarray) -> None:
    """Adds VᵀV. Unlike BLAS, it leaves no threads spinning while the sweep runs."""
    for start in range(0, len(vectors), _CHUNK):
        for i in range(0, len(matrix), _TILE):
            _add_products(matrix, i, vectors, start, min(start + _CHUNK, len(vectors)), 1.0)


@_kernel
def _form(
    matrix: np.ndarray,
    scratch: np.ndarray,
    entries: np.ndarray,
    start: int,
    stop: int,
    fixed: np.ndarray,
    gramian: np.ndarray,
    unobserved: float,
) -> float:
    """Forms H, less its λI, and b. Returns the loss of a zero row, Σ (w₀ + e)a²."""
    width, loss = len(matrix), 0.0
    for i in range(width):
        scratch[_TARGET, i] = 0
        for j in range(i - i % LANES, width, LANES):
            store(matrix, i, j, load(gramian, i, j))
    for first in range(start, stop, _CHUNK):
        count = min(_CHUNK, stop - first)
        for k in range(count):
            entry, ahead = entries[first + k], entries[min(first + k + 12, len(entries) - 1)]
            index, pull = entry["index"], (unobserved + entry["weight"]) * entry["target"]
            root = np.sqrt(entry["weight"])
            loss += pull * entry["target"]
            for j in range(0, width, LANES):
                prefetch(fixed, ahead["index"], j)
                v = load(fixed, index, j)
                store(scratch, k, j, root * v)
                store(scratch, _TARGET, j, load(scratch, _TARGET, j) + pull * v)
        for i in range(0, width, _TILE):
            _add_products(matrix, i, scratch, np.intp(0), count, 1.0)
    return loss


@_kernel
def _factorize(matrix: np.ndarray, scratch: np.ndarray, rank: int, ridge: float) -> bool:
    """Turns H into R and solves Rᵀy = b on the way. False if H is singular in float32."""
    width = len(matrix)
    for i in range(width):
        matrix[i, i] += ridge
        scratch[_DIAGONAL, i] = matrix[i, i]
        scratch[_REMAINDER, i] = scratch[_TARGET, i]
    for tile in range(0, rank, _TILE):
        _add_products(matrix, tile, matrix, np.intp(0), tile, -1.0)
        for i in range(tile, min(tile + _TILE, rank)):
            pivot = matrix[i, i]
            for k in range(tile, i):
                pivot -= cell(matrix, k, i) * cell(matrix, k, i)
            if not pivot > _SINGULAR * scratch[_DIAGONAL, i]:
                return False
            inverse = np.float32(1) / np.sqrt(pivot)
            forward = scratch[_REMAINDER, i] * inverse
            scratch[_INVERSE, i], scratch[_FORWARD, i] = inverse, forward
            for j in range(i - i % LANES, width, LANES):
                r = load(matrix, i, j)
                for k in range(tile, i):
                    r = r - cell(matrix, k, i) * load(matrix, k, j)
                r = inverse * r
                store(matrix, i, j, r)
                store(scratch, _REMAINDER, j, load(scratch, _REMAINDER, j) - forward * r)
    return True


@_kernel
def solve_rows(
    rows: np.ndarray,
    offsets: np.ndarray,
    entries: np.ndarray,
    fixed: np.ndarray,
    gramian: np.ndarray,
    ridges: np.ndarray,
    unobserved: float,
    factors: np.ndarray,
    losses: np.ndarray,
    scratch: np.ndarray,
    matrix: np.ndarray,
    rank: int,
) -> None:
    """Sets `factors` and `losses` at `rows`. A singular H is damped, which gives nearly the shortest solution."""
    width = len(matrix)
    for row in rows:
        for j in range(0, width, LANES):
            store(factors, row, j, zeros())
        damping, solved = 0.0, False
        for attempt in range(6):
            losses[row] = _form(matrix, scratch, entries, offsets[row], offsets[row + 1], fixed, gramian, unobserved)
            solved = _factorize(matrix, scratch, rank, ridges[row] + damping)
            if solved:
                break
            for i in range(rank):
                damping = max(damping, scratch[_DIAGONAL, i] * _SINGULAR * 10.0 ** (attempt + 0.5))
        if not solved:  # H is zero, and so is b
            continue
        for i in range(rank - 1, -1, -1):
            sums = zeros()
            for j in range(width - LANES, i - LANES, -LANES):  # the factors up to i are still zero
                sums = sums + load(matrix, i, j) * load(factors, row, j)
            factor = (scratch[_FORWARD, i] - total(sums)) * scratch[_INVERSE, i]
            factors[row, i] = factor
            losses[row] -= factor * (scratch[_TARGET, i] + damping * factor)
