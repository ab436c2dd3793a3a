"""One sweep: the rows of one side are solved against the other side, which stands still."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from refit_models.wals import cholesky, conjugate_gradient
from refit_models.wals.config import SolverConfig
from refit_models.wals.entries import Entries
from refit_models.wals.lanes import aligned_zeros, lines_of

_GRAMIAN_BLOCK = 4096  # rows summed in float32; fixed, so that threads and shards change no bit
_TASK_WORK = 1 << 21  # entries times rank; a smaller task is not worth a thread


@dataclass(frozen=True)
class Side:
    """The rows of the matrix, or its columns."""

    entries: Entries
    factors: np.ndarray  # from `aligned_zeros`
    ridges: np.ndarray  # float32, each index's λ

    def penalty(self) -> float:
        return float(np.sum(self.ridges * np.einsum("ij,ij->i", self.factors, self.factors), dtype=np.float64))


@dataclass(frozen=True)
class Ridge:
    """λ as a function of a row's number of entries n: λ · ((n + floor) / mean)^ν (Rendle et al. 2022)."""

    regularization: float
    exponent: float
    floor: float
    mean: float

    @staticmethod
    def of(config: SolverConfig, counts: np.ndarray, others: int) -> Ridge:
        """For a side with these numbers of entries, facing `others` indices."""
        floor = config.unobserved_weight * others
        mean = float(counts.sum() / max(np.count_nonzero(counts), 1) + floor)
        return Ridge(config.regularization, config.frequency_exponent, floor, mean or 1.0)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        return (self.regularization * ((counts + self.floor) / self.mean) ** self.exponent).astype(np.float32)


class Sweep:
    """Takes batches of indices in any order, and is complete when it has had every index."""

    def __init__(self, config: SolverConfig, side: Side, fixed: np.ndarray) -> None:
        self._config, self._side, self._fixed = config, side, fixed
        self._gramian = aligned_zeros(fixed.shape[1], fixed.shape[1])
        self._gramian[:] = config.unobserved_weight * gramian(fixed, config.threads)
        self.pending = np.ones(len(side.factors), bool)
        self.losses = np.zeros(len(side.factors))  # each index's weighted squared error, plus its penalty

    def update(self, indices: np.ndarray) -> None:
        """Solves for those of these distinct indices that the sweep has not had."""
        indices = indices[self.pending[indices]]
        self.pending[indices] = False
        offsets, rank = self._side.entries.offsets, self._config.rank
        counts = offsets[indices + 1] - offsets[indices]
        indices, work = indices[counts > 0], np.cumsum(counts[counts > 0] + rank // 2) * rank
        if len(indices):
            tasks = min(work[-1] // _TASK_WORK + 1, 16 * _threads(self._config.threads))
            cuts = np.searchsorted(work, np.arange(1, tasks) * (work[-1] // tasks))
            in_parallel(self._solve, np.split(indices, cuts), self._config.threads)

    def _solve(self, indices: np.ndarray) -> None:
        config, side, width = self._config, self._side, self._fixed.shape[1]
        problem = (*side.entries, self._fixed, self._gramian, side.ridges, np.float32(config.unobserved_weight))
        if config.solver == "cg":
            scratch, lines = aligned_zeros(1, width), lines_of(self._fixed)
            conjugate_gradient.improve_rows(
                indices, *problem, side.factors, self.losses, scratch, lines, config.cg_steps
            )
        else:
            scratch, matrix = aligned_zeros(cholesky.SCRATCH_ROWS, width), aligned_zeros(width, width)
            cholesky.solve_rows(indices, *problem, side.factors, self.losses, scratch, matrix, config.rank)


def gramian(factors: np.ndarray, threads: int | None) -> np.ndarray:
    """VᵀV in float64, for factors from `aligned_zeros`."""
    width = factors.shape[1]

    def of_blocks(starts: np.ndarray) -> np.ndarray:
        sums = np.zeros((width, width))
        for start in starts:
            block = aligned_zeros(width, width)
            cholesky.add_gramian(block, factors[start : start + _GRAMIAN_BLOCK])
            sums += block
        return sums

    starts = np.arange(0, len(factors), _GRAMIAN_BLOCK)
    upper = np.triu(sum(in_parallel(of_blocks, np.array_split(starts, min(len(starts), 16) or 1), threads)))
    return upper + np.triu(upper, 1).T


def in_parallel(function: Callable[[Any], Any], tasks: Iterable[Any], threads: int | None) -> list[Any]:
    """`map` on threads. The kernels release the interpreter's lock."""
    tasks = list(tasks)
    workers = min(_threads(threads), len(tasks))
    if workers <= 1:
        return list(map(function, tasks))
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, tasks))


def _threads(wanted: int | None) -> int:
    return wanted or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
