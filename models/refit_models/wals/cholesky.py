"""Solves rows' normal equations Hu = b exactly, by H = RᵀR. `conjugate_gradient` defines H and b.

Forming H, factorizing it and taking a Gramian are all sums of outer products, which one tile kernel computes.
Only the upper triangle of a symmetric matrix is meaningful here. `width` is the rank, padded by `aligned_zeros`.
"""

import numba
import numpy as np

from refit_models.wals.simd import (
    PREFETCH_DISTANCE,
    SIMD_WIDTH,
    load,
    load_scalar,
    prefetch,
    reduce_sum,
    store,
    zero_vector,
)

_TILE_ROWS = 8  # enough independent sums to hide a multiply-add's latency
_CHUNK_ROWS = 48  # vectors gathered at a time, so that they stay in the first-level cache
_SINGULAR_PIVOT = 1e-5  # a pivot below this share of its diagonal entry is float32 rounding noise
_DAMPING_ATTEMPTS = 6

# The rows of `scratch`: first a chunk of gathered vectors, and then these five.
_RHS = _CHUNK_ROWS  # b
_REMAINING_RHS = _CHUNK_ROWS + 1  # b, less the terms that forward substitution has eliminated
_FORWARD_SOLUTION = _CHUNK_ROWS + 2  # y, with Rᵀy = b
_INVERSE_DIAGONAL = _CHUNK_ROWS + 3  # 1 / Rᵢᵢ
_ORIGINAL_DIAGONAL = _CHUNK_ROWS + 4  # Hᵢᵢ
SCRATCH_ROWS = _CHUNK_ROWS + 5

_kernel = numba.njit(cache=True, nogil=True, error_model="numpy")


@_kernel
def _add_outer_products(
    matrix: np.ndarray,  # float32 [width, width]
    i: int,
    vectors: np.ndarray,  # float32 [any, width]
    start: int,
    stop: int,
    sign: float,
) -> None:
    """Adds sign · Σ vvᵀ over `vectors[start:stop]` to the tile `matrix[i : i + _TILE_ROWS]`, from the diagonal on."""
    for j in range(i - i % SIMD_WIDTH, matrix.shape[1], SIMD_WIDTH):
        # One sum for each row of the tile. As separate variables they stay in registers.
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = zero_vector()
        for k in range(start, stop):
            v = load(vectors, k, j)
            sum0 = sum0 + load_scalar(vectors, k, i) * v
            sum1 = sum1 + load_scalar(vectors, k, i + 1) * v
            sum2 = sum2 + load_scalar(vectors, k, i + 2) * v
            sum3 = sum3 + load_scalar(vectors, k, i + 3) * v
            sum4 = sum4 + load_scalar(vectors, k, i + 4) * v
            sum5 = sum5 + load_scalar(vectors, k, i + 5) * v
            sum6 = sum6 + load_scalar(vectors, k, i + 6) * v
            sum7 = sum7 + load_scalar(vectors, k, i + 7) * v
        sums = (sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7)
        for offset in range(_TILE_ROWS):
            store(matrix, i + offset, j, load(matrix, i + offset, j) + sign * sums[offset])


@_kernel
def add_gramian(matrix: np.ndarray, vectors: np.ndarray) -> None:
    """Adds VᵀV to `matrix`, [width, width], for V of [any, width]. Unlike BLAS, it leaves no threads spinning."""
    for start in range(0, len(vectors), _CHUNK_ROWS):
        stop = min(start + _CHUNK_ROWS, len(vectors))
        for i in range(0, len(matrix), _TILE_ROWS):
            _add_outer_products(matrix, i, vectors, start, stop, 1.0)


@_kernel
def _form_normal_equations(
    matrix: np.ndarray,
    scratch: np.ndarray,
    entries: np.ndarray,
    start: int,
    stop: int,
    fixed: np.ndarray,
    gramian: np.ndarray,
    unobserved_weight: float,
) -> float:
    """For the row of `entries[start:stop]`, puts H − λI in `matrix` and b in `scratch`.

    Returns the loss of a zero row, Σ (w₀ + e)a².
    """
    width = len(matrix)
    loss = 0.0
    for i in range(width):
        scratch[_RHS, i] = 0
        for j in range(i - i % SIMD_WIDTH, width, SIMD_WIDTH):
            store(matrix, i, j, load(gramian, i, j))
    for first in range(start, stop, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, stop - first)
        # Gather √e·v for a chunk of entries. Their outer products are the terms e·vvᵀ of H.
        for k in range(count):
            entry = entries[first + k]
            upcoming = entries[min(first + k + PREFETCH_DISTANCE, len(entries) - 1)]
            index = entry["index"]
            weighted_target = (unobserved_weight + entry["weight"]) * entry["target"]
            root_weight = np.sqrt(entry["weight"])
            loss += weighted_target * entry["target"]
            for j in range(0, width, SIMD_WIDTH):
                prefetch(fixed, upcoming["index"], j)
                v = load(fixed, index, j)
                store(scratch, k, j, root_weight * v)
                store(scratch, _RHS, j, load(scratch, _RHS, j) + weighted_target * v)
        for i in range(0, width, _TILE_ROWS):
            _add_outer_products(matrix, i, scratch, np.intp(0), count, 1.0)  # a literal 0 would compile a second copy
    return loss


@_kernel
def _factorize(matrix: np.ndarray, scratch: np.ndarray, rank: int, ridge: float) -> bool:
    """Adds λI to `matrix`, turns it into R, and solves Rᵀy = b on the way. False if H is singular in float32."""
    width = len(matrix)
    for i in range(width):
        matrix[i, i] += ridge
        scratch[_ORIGINAL_DIAGONAL, i] = matrix[i, i]
        scratch[_REMAINING_RHS, i] = scratch[_RHS, i]
    for tile in range(0, rank, _TILE_ROWS):
        # Subtract the finished rows of R above this tile at once, and those inside it one by one.
        _add_outer_products(matrix, tile, matrix, np.intp(0), tile, -1.0)
        for i in range(tile, min(tile + _TILE_ROWS, rank)):
            pivot = matrix[i, i]
            for k in range(tile, i):
                pivot -= load_scalar(matrix, k, i) * load_scalar(matrix, k, i)
            if not pivot > _SINGULAR_PIVOT * scratch[_ORIGINAL_DIAGONAL, i]:  # NaN too
                return False
            inverse_diagonal = np.float32(1) / np.sqrt(pivot)
            y = scratch[_REMAINING_RHS, i] * inverse_diagonal
            scratch[_INVERSE_DIAGONAL, i] = inverse_diagonal
            scratch[_FORWARD_SOLUTION, i] = y
            for j in range(i - i % SIMD_WIDTH, width, SIMD_WIDTH):
                r = load(matrix, i, j)
                for k in range(tile, i):
                    r = r - load_scalar(matrix, k, i) * load(matrix, k, j)
                r = inverse_diagonal * r
                store(matrix, i, j, r)
                store(scratch, _REMAINING_RHS, j, load(scratch, _REMAINING_RHS, j) - y * r)
    return True


@_kernel
def solve_rows(
    rows: np.ndarray,  # int64 [batch]
    offsets: np.ndarray,  # int64 [all rows + 1]
    entries: np.ndarray,  # ENTRY [all entries]
    fixed: np.ndarray,  # float32 [all columns, width]: V
    gramian: np.ndarray,  # float32 [width, width]: w₀VᵀV
    ridges: np.ndarray,  # float32 [all rows]: λ
    priors: np.ndarray,  # float32 [all rows, width]: m; or without rows, for zeros
    unobserved_weight: float,
    factors: np.ndarray,  # float32 [all rows, width], written
    losses: np.ndarray,  # float64 [all rows], written
    scratch: np.ndarray,  # float32 [SCRATCH_ROWS, width]
    matrix: np.ndarray,  # float32 [width, width]: room for H
    rank: int,
) -> None:
    """Sets `factors` and `losses` at `rows`. A singular H is damped, which gives nearly the shortest solution."""
    width = len(matrix)
    for row in rows:
        start, stop = offsets[row], offsets[row + 1]
        for j in range(0, width, SIMD_WIDTH):
            store(factors, row, j, zero_vector())

        damping = 0.0
        factorized = False
        for attempt in range(_DAMPING_ATTEMPTS):
            losses[row] = _form_normal_equations(
                matrix, scratch, entries, start, stop, fixed, gramian, unobserved_weight
            )
            if len(priors):
                for i in range(rank):
                    scratch[_RHS, i] += ridges[row] * priors[row, i]
                    losses[row] += ridges[row] * priors[row, i] ** 2
            factorized = _factorize(matrix, scratch, rank, ridges[row] + damping)
            if factorized:
                break
            for i in range(rank):
                damping = max(damping, scratch[_ORIGINAL_DIAGONAL, i] * _SINGULAR_PIVOT * 10.0 ** (attempt + 0.5))
        if not factorized:  # H is zero, and so is b
            continue

        # Back substitution, Ru = y. The loss falls from that of a zero row by u·(b + damping·u).
        for i in range(rank - 1, -1, -1):
            solved_terms = zero_vector()
            for j in range(width - SIMD_WIDTH, i - SIMD_WIDTH, -SIMD_WIDTH):  # the factors up to i are still zero
                solved_terms = solved_terms + load(matrix, i, j) * load(factors, row, j)
            factor = (scratch[_FORWARD_SOLUTION, i] - reduce_sum(solved_terms)) * scratch[_INVERSE_DIAGONAL, i]
            factors[row, i] = factor
            losses[row] -= factor * (scratch[_RHS, i] + damping * factor)
