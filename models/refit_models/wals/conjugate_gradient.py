"""Improves rows by conjugate gradient, without forming their normal equations (Takács, Pilászy and Tikk 2011).

A row u minimizes uᵀHu − 2bᵀu, where H = w₀VᵀV + λI + Σ eⱼvⱼvⱼᵀ and b = λm + Σ (w₀ + eⱼ)aⱼvⱼ over its entries j, which
have weight e and target a. The prior m is what λ shrinks the row towards. A step costs O(rank² + entries · rank).
`width` is the rank, padded by `aligned_zeros`.
"""

import numba
import numpy as np

from refit_models.wals.simd import PREFETCH_DISTANCE, load, load_scalar, prefetch, reduce_sum, store

_MIN_RIDGE_SHARE = np.float32(1e-6)  # λ is at least this share of H's trace; below it, steps follow rounding noise
_MAX_CACHED_ENTRIES = 1024  # a row with fewer entries stays in cache after its first pass
_TOLERANCE = 1e-10  # steps end when the squared residual has fallen to this share of the first
_MIN_CURVATURE = 1e-36


@numba.njit(cache=True, nogil=True, error_model="numpy")
def improve_rows(
    rows: np.ndarray,  # int64 [batch]
    offsets: np.ndarray,  # int64 [all rows + 1]
    entries: np.ndarray,  # ENTRY [all entries]
    fixed: np.ndarray,  # float32 [all columns, width]: V
    gramian: np.ndarray,  # float32 [width, width]: w₀VᵀV
    ridges: np.ndarray,  # float32 [all rows]: λ
    priors: np.ndarray,  # float32 [all rows, width]: m; or without rows, for zeros
    unobserved_weight: float,
    factors: np.ndarray,  # float32 [all rows, width], read and written
    losses: np.ndarray,  # float64 [all rows], written
    scratch: np.ndarray,  # float32 [1, width]
    cache_lines: tuple[int, ...],  # `cache_line_starts(fixed)`, with which `load` takes a whole row
    steps: int,
) -> None:
    """Updates `factors` and `losses` at `rows`. Each vector below is one SIMD value of `width` elements."""
    # Unsigned indices spare Numba its test for negative ones.
    last_entry = np.uintp(len(entries) - 1)
    gramian_trace = np.float32(0)
    for k in range(len(gramian)):
        gramian_trace += gramian[k, k]

    for row in rows:
        start, stop = np.uintp(offsets[row]), np.uintp(offsets[row + 1])
        solution = load(factors, row, cache_lines)

        # gradient = Hu − b, and the loss is u·(Hu − b) + Σ (w₀ + e)a(a − u·v). Both get their λ afterwards.
        gradient = 0 * solution  # zeros of the row's width
        loss = 0.0
        trace = gramian_trace
        for k in range(len(gramian)):
            gradient = gradient + load_scalar(factors, row, k) * load(gramian, k, cache_lines)
        for k in range(start, stop):
            for j in cache_lines:
                prefetch(fixed, entries[min(k + np.uintp(PREFETCH_DISTANCE), last_entry)]["index"], j)
            entry = entries[k]
            v = load(fixed, entry["index"], cache_lines)
            prediction = reduce_sum(v * solution)
            weighted_target = (unobserved_weight + entry["weight"]) * entry["target"]
            gradient = gradient + (entry["weight"] * prediction - weighted_target) * v
            loss += weighted_target * (entry["target"] - prediction)
            trace += entry["weight"] * reduce_sum(v * v)
        ridge = max(ridges[row], _MIN_RIDGE_SHARE * trace)
        gradient = gradient + ridge * solution
        if len(priors):
            prior = load(priors, row, cache_lines)
            gradient = gradient - ridges[row] * prior
            loss += ridges[row] * reduce_sum(prior * (prior - solution))
        loss += reduce_sum(solution * gradient)

        # The steps solve (H / scale)u = b / scale, so that their squares stay within float32.
        scale = max(trace + ridge, np.float32(1e-30))
        residual = -1 / scale * gradient
        direction = residual
        squared_residual = reduce_sum(residual * residual)
        converged_at = squared_residual * _TOLERANCE
        for _ in range(steps):
            # product = (H / scale) · direction. Single elements of a SIMD value are read through memory.
            store(scratch, 0, 0, direction)
            product = ridge * direction
            for k in range(len(gramian)):
                product = product + load_scalar(scratch, 0, k) * load(gramian, k, cache_lines)
            for k in range(start, stop):
                if stop - start > _MAX_CACHED_ENTRIES:
                    for j in cache_lines:
                        prefetch(fixed, entries[min(k + np.uintp(PREFETCH_DISTANCE), last_entry)]["index"], j)
                v = load(fixed, entries[k]["index"], cache_lines)
                product = product + entries[k]["weight"] * reduce_sum(v * direction) * v
            product = 1 / scale * product

            curvature = reduce_sum(direction * product)
            if curvature <= _MIN_CURVATURE:
                break
            step_size = squared_residual / curvature
            solution = solution + step_size * direction
            residual = residual - step_size * product
            loss -= step_size * squared_residual * scale

            previous_squared_residual = squared_residual
            squared_residual = reduce_sum(residual * residual)
            if squared_residual <= converged_at:
                break
            direction = residual + squared_residual / previous_squared_residual * direction

        store(factors, row, 0, solution)
        # The reported loss has the row's own λ, even where the steps used a larger one.
        losses[row] = loss - (ridge - ridges[row]) * reduce_sum(solution * solution)
