"""One sweep of WALS: the factors of one side are solved for, while those of the other side are fixed.

Every cell has at least the weight w₀, so each row's normal equations hold w₀VᵀV. A sweep computes that Gramian once,
after which a row costs only its stored entries. Each row is shrunk with the strength that `RidgePenalty` gives it,
towards zero or towards the prior that `mapped_factors` predicts from its features.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from refit_models.core.cores import map_on_threads, thread_count
from refit_models.wals import cholesky, conjugate_gradient
from refit_models.wals.config import SolverConfig
from refit_models.wals.entries import PackedRows
from refit_models.wals.simd import aligned_zeros, cache_line_starts

_GRAMIAN_BLOCK = 4096  # rows summed in float32; fixed, so that threads and shards change no bit
_GRAMIAN_TASKS = 16  # fixed for the same reason
_TASK_WORK = 1 << 21  # entries times rank; a smaller task is not worth a thread
_TASKS_PER_THREAD = 16

_MAP_PENALTY = 10.0  # α, in units of the mean λ: a feature counts for half when about this many columns have it
_MAP_STEPS = 10


@dataclass(frozen=True)
class MatrixSide:
    """One side of the problem: the rows of the matrix, or its columns. An index is one such row or column."""

    packed: PackedRows
    factors: np.ndarray  # float32 [indices, width], from `aligned_zeros`
    ridges: np.ndarray  # float32 [indices]: λ
    priors: np.ndarray  # float32 [indices, width]: m, what λ shrinks towards; or without rows, for zeros

    def penalty(self) -> float:
        """Returns Σ λᵢ‖uᵢ − mᵢ‖², over the indices that have factors."""
        distances = self.factors
        if len(self.priors):
            distances = (self.factors - self.priors) * self.factors.any(axis=1, keepdims=True)
        return float(np.sum(self.ridges * np.einsum("ij,ij->i", distances, distances), dtype=np.float64))


@dataclass(frozen=True)
class RidgePenalty:
    """The regularization of a row with n entries: λ · ((n + floor) / mean)^ν (Rendle et al. 2022)."""

    regularization: float
    exponent: float
    floor: float
    mean: float

    @staticmethod
    def of(config: SolverConfig, counts: np.ndarray, other_side_size: int) -> RidgePenalty:
        """Returns the penalty of a side whose indices have `counts` entries."""
        floor = config.unobserved_weight * other_side_size
        mean = float(counts.sum() / max(np.count_nonzero(counts), 1) + floor)
        return RidgePenalty(config.regularization, config.frequency_exponent, floor, mean or 1.0)

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        return (self.regularization * ((counts + self.floor) / self.mean) ** self.exponent).astype(np.float32)


class Sweep:
    """A pass over one side. It takes batches of indices in any order, and is complete when it has had every index."""

    def __init__(self, config: SolverConfig, side: MatrixSide, fixed: np.ndarray) -> None:
        """`fixed` are the other side's factors, [its indices, width]."""
        self._config, self._side, self._fixed = config, side, fixed
        self._gramian = aligned_zeros(fixed.shape[1], fixed.shape[1])
        self._gramian[:] = config.unobserved_weight * gramian(fixed, config.threads)
        self.pending = np.ones(len(side.factors), bool)
        self.losses = np.zeros(len(side.factors))  # each index's weighted squared error, plus its penalty

    def update(self, indices: np.ndarray) -> None:
        """Solves for those of these distinct indices that the sweep has not had."""
        indices = indices[self.pending[indices]]
        self.pending[indices] = False
        offsets = self._side.packed.offsets
        counts = offsets[indices + 1] - offsets[indices]
        has_entries = counts > 0
        if has_entries.any():
            tasks = self._split_into_tasks(indices[has_entries], counts[has_entries])
            map_on_threads(self._solve, tasks, self._config.threads)

    def _split_into_tasks(self, indices: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        """Cuts the indices into consecutive parts of about equal work.

        Besides its entries, an index costs as much as rank / 2 more, for the product with the Gramian.
        """
        rank = self._config.rank
        cumulative_work = np.cumsum(counts + rank // 2) * rank
        total_work = cumulative_work[-1]
        task_count = min(total_work // _TASK_WORK + 1, _TASKS_PER_THREAD * thread_count(self._config.threads))
        cuts = np.searchsorted(cumulative_work, np.arange(1, task_count) * (total_work // task_count))
        return np.split(indices, cuts)

    def _solve(self, indices: np.ndarray) -> None:
        """Runs a kernel on one thread. Tasks write to different rows, and so need no lock."""
        config, side, width = self._config, self._side, self._fixed.shape[1]
        common_arguments = (
            indices,
            side.packed.offsets,
            side.packed.entries,
            self._fixed,
            self._gramian,
            side.ridges,
            side.priors,
            np.float32(config.unobserved_weight),
            side.factors,
            self.losses,
        )
        if config.solver == "cg":
            scratch = aligned_zeros(1, width)
            conjugate_gradient.improve_rows(*common_arguments, scratch, cache_line_starts(self._fixed), config.cg_steps)
        else:
            scratch = aligned_zeros(cholesky.SCRATCH_ROWS, width)
            cholesky.solve_rows(*common_arguments, scratch, aligned_zeros(width, width), config.rank)


def solve_exactly(config: SolverConfig, packed: PackedRows, ridge: RidgePenalty, fixed: np.ndarray) -> np.ndarray:
    """Returns the factors of these rows, [rows, rank], given the other side's from `aligned_zeros`."""
    counts = np.diff(packed.offsets)
    side = MatrixSide(packed, aligned_zeros(len(counts), config.rank), ridge(counts), aligned_zeros(0, config.rank))
    Sweep(config.model_copy(update={"solver": "exact"}), side, fixed).update(np.arange(len(counts)))
    return side.factors[:, : config.rank]


def mapped_factors(features: scipy.sparse.csr_matrix, factors: np.ndarray, ridges: np.ndarray) -> np.ndarray:
    """Predicts the columns' factors from their features, by a linear map (Agarwal and Chen 2009).

    It returns XW, float32 [columns, rank], for the W that minimizes Σⱼ λⱼ‖vⱼ − xⱼW‖² + α‖W‖². `features` X is [columns,
    features], and `ridges` λ is zero for a column that says nothing about W. Each of the rank's components takes a few
    steps of conjugate gradient, preconditioned by the diagonal.
    """
    # Λ, scaled so that its mean over the columns that count is 1.
    relative = (ridges * (np.count_nonzero(ridges) / (ridges.sum() or 1))).astype(np.float32)
    weighted = scipy.sparse.csr_matrix(features.T.multiply(relative))  # [features, columns]: XᵀΛ
    diagonal = (features.power(2).T @ relative + np.float32(_MAP_PENALTY))[:, None]

    def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.divide(above, below, out=np.zeros_like(above), where=below > 0)

    residual = weighted @ factors  # [features, rank]
    solution, direction = np.zeros_like(residual), residual / diagonal
    squared_residual = np.einsum("ij,ij->j", residual, direction)
    for _ in range(_MAP_STEPS):
        product = weighted @ (features @ direction) + _MAP_PENALTY * direction
        step_size = ratio(squared_residual, np.einsum("ij,ij->j", direction, product))
        solution += step_size * direction
        residual -= step_size * product
        previous, scaled = squared_residual, residual / diagonal
        squared_residual = np.einsum("ij,ij->j", residual, scaled)
        direction = scaled + ratio(squared_residual, previous) * direction
    return features @ solution


def gramian(factors: np.ndarray, threads: int | None) -> np.ndarray:
    """Returns VᵀV, float64 [width, width], for factors V from `aligned_zeros`."""
    width = factors.shape[1]

    def sum_blocks(starts: np.ndarray) -> np.ndarray:
        sums = np.zeros((width, width))
        for start in starts:
            block = aligned_zeros(width, width)
            cholesky.add_gramian(block, factors[start : start + _GRAMIAN_BLOCK])
            sums += block
        return sums

    block_starts = np.arange(0, len(factors), _GRAMIAN_BLOCK)
    tasks = np.array_split(block_starts, np.clip(len(block_starts), 1, _GRAMIAN_TASKS))
    # The kernel fills only the upper triangle.
    upper = np.triu(sum(map_on_threads(sum_blocks, tasks, threads)))
    return upper + np.triu(upper, 1).T
