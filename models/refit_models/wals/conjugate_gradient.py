"""Improves rows by conjugate gradient, without forming their normal equations (Takács, Pilászy and Tikk 2011).

A row u minimizes uᵀHu − 2bᵀu, where H = w₀VᵀV + λI + Σ eⱼvⱼvⱼᵀ and b = Σ (w₀ + eⱼ)aⱼvⱼ over its entries j, which have
weight e and target a. A step costs O(rank² + entries · rank).
"""

import numba
import numpy as np

from refit_models.wals.lanes import cell, load, prefetch, store, total

_AHEAD = 12  # entries between a prefetch and its use
_SINGULAR = np.float32(1e-6)  # λ is at least this share of H's trace; below it, steps follow rounding noise
_CACHED = 1024  # a row with fewer entries stays in cache after its first pass


@numba.njit(cache=True, nogil=True, error_model="numpy")
def improve_rows(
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
    lines: tuple[int, ...],
    steps: int,
) -> None:
    """Updates `factors` and `losses` at `rows`. `gramian` is w₀VᵀV, and `scratch` has room for one row."""
    last, shared_trace = np.uintp(len(entries) - 1), np.float32(0)
    for k in range(len(gramian)):
        shared_trace += gramian[k, k]
    for row in rows:
        start, stop = np.uintp(offsets[row]), np.uintp(offsets[row + 1])
        solution = load(factors, row, lines)

        # product = Hu − b, and the loss is u·(Hu − b) + Σ (w₀ + e)a(a − u·v). Both get their λ afterwards.
        product, loss, trace = 0 * solution, 0.0, shared_trace
        for k in range(len(gramian)):
            product = product + cell(factors, row, k) * load(gramian, k, lines)
        for k in range(start, stop):
            for j in lines:
                prefetch(fixed, entries[min(k + np.uintp(_AHEAD), last)]["index"], j)
            entry = entries[k]
            v = load(fixed, entry["index"], lines)
            score, pull = total(v * solution), (unobserved + entry["weight"]) * entry["target"]
            product = product + (entry["weight"] * score - pull) * v
            loss += pull * (entry["target"] - score)
            trace += entry["weight"] * total(v * v)
        ridge = max(ridges[row], _SINGULAR * trace)
        product = product + ridge * solution
        loss += total(solution * product)

        # The steps solve (H / size)u = b / size, so that their squares stay within float32.
        size = max(trace + ridge, np.float32(1e-30))
        residual = direction = -1 / size * product
        error = total(residual * residual)
        noise = error * 1e-10
        for _ in range(steps):
            store(scratch, 0, 0, direction)
            product = ridge * direction
            for k in range(len(gramian)):
                product = product + cell(scratch, 0, k) * load(gramian, k, lines)
            for k in range(start, stop):
                if stop - start > _CACHED:
                    for j in lines:
                        prefetch(fixed, entries[min(k + np.uintp(_AHEAD), last)]["index"], j)
                v = load(fixed, entries[k]["index"], lines)
                product = product + entries[k]["weight"] * total(v * direction) * v
            product = 1 / size * product
            curvature = total(direction * product)
            if curvature <= 1e-36:
                break
            length = error / curvature
            solution, residual = solution + length * direction, residual - length * product
            loss -= length * error * size
            previous, error = error, total(residual * residual)
            if error <= noise:
                break
            direction = residual + error / previous * direction
        store(factors, row, 0, solution)
        losses[row] = loss - (ridge - ridges[row]) * total(solution * solution)
