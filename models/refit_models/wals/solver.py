"""Weighted alternating least squares on a sparse matrix."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic
from numpy.typing import ArrayLike

from refit_models.errors import InputError
from refit_models.group import ALONE, Group
from refit_models.wals.checkpoints import read_checkpoint, write_checkpoint
from refit_models.wals.config import SolverConfig
from refit_models.wals.entries import Entries, canonical, checked_weights, own_share, pack
from refit_models.wals.lanes import aligned_zeros
from refit_models.wals.sweep import Ridge, Side, Sweep, in_parallel


class SweepResult(NamedTuple):
    """Where a sweep left the model."""

    completed_sweeps: int
    loss: float
    root_weighted_squared_error: float  # √(Σ W(A − u·v)² / Σ W), over all cells


class WALS:
    """Minimizes Σᵢⱼ Wᵢⱼ(Aᵢⱼ − uᵢ·vⱼ)² + λ(‖U‖² + ‖V‖²) (Hu, Koren and Volinsky 2008).

    For a stored entry, A is its value and W = w₀ + RᵢCⱼ; for every other cell, A = 0 and W = w₀. Repeated entries add
    up. `row_weights` R and `column_weights` C are each a number, one number for each index, or None, which makes every
    weight w₀. The other settings are the fields of `SolverConfig`.

    `fit` is `start` and then `sweeps`. To feed batches yourself, call `start` and then `update`.
    """

    def __init__(
        self, *, row_weights: ArrayLike | None = 1.0, column_weights: ArrayLike | None = 1.0, **settings: Any
    ) -> None:
        try:
            self.config = SolverConfig(**settings)
        except pydantic.ValidationError as error:
            raise InputError("; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())) from None
        self.row_weights, self.column_weights = row_weights, column_weights
        self._sides: list[Side] = []
        self._sweep: Sweep | None = None
        self.history_: list[SweepResult] = []
        self.completed_steps_ = 0

    @property
    def row_factors_(self) -> np.ndarray:
        """float32 [rows, rank]; zero for a row without entries."""
        return self._side(0).factors[:, : self.config.rank]

    @property
    def column_factors_(self) -> np.ndarray:
        """float32 [columns, rank]; zero for a column without entries."""
        return self._side(1).factors[:, : self.config.rank]

    @property
    def completed_sweeps_(self) -> int:
        return len(self.history_)

    def fit(self, matrix: Any, **start: Any) -> WALS:
        """Trains until `max_sweeps` or `max_steps`. It takes the arguments of `start`."""
        for _ in self.start(matrix, **start).sweeps():
            pass
        return self

    def start(
        self,
        matrix: Any,
        *,
        entry_weights: ArrayLike | None = None,
        row_factors: np.ndarray | None = None,
        column_factors: np.ndarray | None = None,
        group: Group = ALONE,
    ) -> WALS:
        """Takes the matrix and sets the first factors: those given, and random ones wherever those are zero.

        `entry_weights` multiply RᵢCⱼ, one for each of the matrix's entries in the order of canonical CSR.

        In a `group`, each worker gives a matrix of the whole shape, with the entries of its `share` of the rows. It
        solves for its share of the rows and of the columns, and after each sweep all have the same factors.
        """
        config, original, matrix = self.config, matrix, canonical(matrix)
        if not min(matrix.shape):
            raise InputError(f"The matrix has shape {matrix.shape}. WALS needs at least one row and one column.")
        share = group.share(matrix.shape[0])
        if matrix.indptr[share.stop] - matrix.indptr[share.start] != matrix.nnz:
            raise InputError(f"Worker {group.index} takes the entries of rows {share.start} to {share.stop - 1} only.")
        if entry_weights is not None:
            if original.format != "csr" or not original.has_canonical_format:
                raise InputError(
                    "entry_weights need a matrix whose order is settled. Call tocsr() and sum_duplicates()."
                )
            entry_weights = checked_weights("entry_weights", entry_weights, matrix.nnz)
        self._weights = [
            checked_weights("row_weights", self.row_weights, matrix.shape[0]),
            checked_weights("column_weights", self.column_weights, matrix.shape[1]),
        ]
        rows, columns = self._weights

        def packed(axis: int) -> Entries:
            confidence = config.values == "confidence"
            own = pack(matrix, rows, columns, entry_weights, confidence=confidence, transpose=bool(axis))
            return own_share(own, group) if axis else own

        # Dealing holds the columns twice, so a group packs its rows only after that.
        threads = config.threads if matrix.nnz > 100_000 and group.size == 1 else 1
        self._group, entries = group, in_parallel(packed, (1, 0), threads)[::-1]
        counts = [group.sum(np.diff(side.offsets)) for side in entries]
        self.ridges_ = [Ridge.of(config, counts[axis], np.count_nonzero(counts[1 - axis])) for axis in (0, 1)]
        self._sides = [
            Side(entries[axis], self._first_factors(axis, counts[axis], given), self.ridges_[axis](counts[axis]))
            for axis, given in enumerate((row_factors, column_factors))
        ]
        entry_weight = float(group.sum(entries[0].entries["weight"].sum(dtype=np.float64, keepdims=True))[0])
        self._total_weight = config.unobserved_weight * matrix.shape[0] * matrix.shape[1] + entry_weight
        self._sweep, self.history_, self.completed_steps_ = None, [], 0
        return self

    def sweeps(self) -> Iterator[SweepResult]:
        """Trains until `max_sweeps` or `max_steps`, and yields after each sweep."""
        config = self.config
        while self.completed_sweeps_ < config.max_sweeps:
            pending = self._current_sweep().pending
            for shard in np.array_split(np.arange(len(pending)), config.shards):
                left, size = shard[pending[shard]], config.batch_size or len(pending)
                for first in range(0, len(left), size):
                    if config.max_steps and self.completed_steps_ >= config.max_steps:
                        self._pool()
                        return
                    self._step(left[first : first + size])
            yield self.history_[-1]

    def update(self, indices: ArrayLike) -> None:
        """One step on a batch of rows if `completed_sweeps_` is even, otherwise of columns.

        Batches may come in any order and may overlap. The sweep ends when it has had every index.
        """
        batch, count = np.unique(indices), len(self._current_sweep().pending)
        if len(batch) and (batch.dtype.kind not in "iu" or batch[0] < 0 or batch[-1] >= count):
            side = ("row", "column")[self.completed_sweeps_ % 2]
            raise InputError(f"This sweep takes {side} indices: whole numbers from 0 to {count - 1}.")
        self._step(batch.astype(np.int64))

    def project_rows(self, matrix: Any, weights: ArrayLike = 1.0) -> np.ndarray:
        """The exact factors of new rows, [new rows, columns], whose R is `weights`. The model does not change."""
        return self._project(0, canonical(matrix), weights)

    def project_columns(self, matrix: Any, weights: ArrayLike = 1.0) -> np.ndarray:
        """The exact factors of new columns, [rows, new columns], whose C is `weights`. The model does not change."""
        return self._project(1, canonical(matrix).T.tocsr(), weights)

    def save(self, directory: str | Path) -> None:
        """Writes a checkpoint. A kill leaves the previous one in use."""
        arrays = {"rows": self.row_factors_, "columns": self.column_factors_}
        if self._sweep:
            arrays |= {"pending": self._sweep.pending, "losses": self._sweep.losses}
        state = {"history": self.history_, "steps": self.completed_steps_}
        write_checkpoint(Path(directory), state, arrays, self.config.shards)

    def restore(self, directory: str | Path) -> WALS:
        """After `start` on the same matrix, goes back to the newest checkpoint, even one from the middle of a sweep."""
        checkpoint = read_checkpoint(Path(directory))
        if checkpoint is None:
            raise InputError(f"{directory} holds no checkpoint. Write one with save().")
        state, arrays = checkpoint
        found, wanted = (
            (arrays["rows"].shape, arrays["columns"].shape),
            (self.row_factors_.shape, self.column_factors_.shape),
        )
        if found != wanted:
            raise InputError(f"{directory} holds factors of shapes {found}, not {wanted}. Use its matrix and rank.")
        self.row_factors_[:], self.column_factors_[:] = arrays["rows"], arrays["columns"]
        self.history_ = list(itertools.starmap(SweepResult, state["history"]))
        self.completed_steps_, self._sweep = state["steps"], None
        if "pending" in arrays:
            sweep = self._current_sweep()
            sweep.pending, sweep.losses = arrays["pending"], arrays["losses"]
        return self

    def _side(self, axis: int) -> Side:
        if not self._sides:
            raise AttributeError("This WALS has no factors yet. Call fit() or start() first.")
        return self._sides[axis]

    def _first_factors(self, axis: int, counts: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        rank = self.config.rank
        factors, fresh = aligned_zeros(len(counts), rank), counts > 0
        if given is not None:
            if np.shape(given) != (len(counts), rank) or not np.isfinite(given).all():
                name = ("row_factors", "column_factors")[axis]
                raise InputError(f"{name} must be finite and of shape {(len(counts), rank)}.")
            factors[fresh, :rank] = given[fresh]
            fresh &= ~factors.any(axis=1)
        if axis:  # rows go first, and need no start of their own
            noise = np.random.default_rng(self.config.seed).standard_normal((fresh.sum(), rank), np.float32)
            factors[fresh, :rank] = noise * (0.1 / rank**0.5)
        return factors

    def _current_sweep(self) -> Sweep:
        if self._sweep is None:
            axis = self.completed_sweeps_ % 2
            self._sweep = Sweep(self.config, self._side(axis), self._side(1 - axis).factors)
        return self._sweep

    def _step(self, indices: np.ndarray) -> None:
        sweep = self._current_sweep()
        sweep.update(indices)
        self.completed_steps_ += 1
        if sweep.pending.any():
            return
        self._pool()
        penalties = [side.penalty() for side in self._sides]
        error = max(float(sweep.losses.sum()) - penalties[self.completed_sweeps_ % 2], 0.0)
        loss = error + sum(penalties)
        if not np.isfinite(loss):
            raise InputError("The loss overflowed float32. Scale the values or the weights down, or regularize more.")
        self.history_.append(SweepResult(self.completed_sweeps_ + 1, loss, (error / (self._total_weight or 1)) ** 0.5))
        self._sweep = None

    def _pool(self) -> None:
        self._group.pool(self._side(self.completed_sweeps_ % 2).factors)
        if self._sweep:
            self._group.pool(self._sweep.losses)

    def _project(self, axis: int, matrix: Any, weights: ArrayLike) -> np.ndarray:
        config, fixed = self.config.model_copy(update={"solver": "exact"}), self._side(1 - axis).factors
        count, others = matrix.shape
        if others != len(fixed):
            raise InputError(f"The matrix needs the model's {len(fixed)} {('columns', 'rows')[axis]}, not {others}.")
        own = checked_weights("weights", weights, count)
        if self.row_weights is None or self.column_weights is None:
            own[:] = 0
        entries = pack(
            matrix, own, self._weights[1 - axis], None, confidence=config.values == "confidence", transpose=False
        )
        side = Side(entries, aligned_zeros(count, config.rank), self.ridges_[axis](np.diff(entries.offsets)))
        Sweep(config, side, fixed).update(np.arange(count))
        return side.factors[:, : config.rank]
