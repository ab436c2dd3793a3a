"""The estimator `WALS`: weighted alternating least squares on a sparse matrix.

With the columns' factors fixed, the loss is a separate ridge regression for each row, and the other way round. So
training alternates between the two sides, and `sweep` solves those regressions.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic
from numpy.typing import ArrayLike

from refit_models.core import migrations
from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.training.arrays import StoredArrays, load_sharded
from refit_models.training.checkpoints import Checkpointer
from refit_models.wals.config import SolverConfig
from refit_models.wals.entries import PackedRows, canonical_csr, checked_weights, pack, redistribute
from refit_models.wals.simd import aligned_zeros
from refit_models.wals.sweep import MatrixSide, RidgePenalty, Sweep, mapped_factors, solve_exactly

_ROWS, _COLUMNS = 0, 1  # axes; the other side of `axis` is `1 - axis`
_INITIAL_NORM = 0.1  # of a random vector
_SAVED_FILE = "checkpoint.npz"


class SweepResult(NamedTuple):
    """The state of the loss after one sweep."""

    completed_sweeps: int
    loss: float
    root_weighted_squared_error: float  # √(Σ W(A − u·v)² / Σ W), over all cells


class _Restored(NamedTuple):
    """A checkpoint that was restored before `start`, and so waits for its matrix."""

    checkpoint: StoredArrays
    directory: str | Path
    factors: list[np.ndarray]  # by axis, from `aligned_zeros`


class WALS:
    """Factorizes a sparse matrix A into row factors U and column factors V.

    Minimizes Σᵢⱼ Wᵢⱼ(Aᵢⱼ − uᵢ·vⱼ)² + λ(‖U‖² + ‖V‖²) (Hu, Koren and Volinsky 2008).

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
        self._sides: list[MatrixSide] = []
        self._sweep: Sweep | None = None
        self._restored: _Restored | None = None
        self.history_: list[SweepResult] = []
        self.completed_steps_ = 0

    @property
    def row_factors_(self) -> np.ndarray:
        """U, float32 [rows, rank]. A row without entries has zeros."""
        return self._factors(_ROWS)[:, : self.config.rank]

    @property
    def column_factors_(self) -> np.ndarray:
        """V, float32 [columns, rank]. A column without entries has zeros."""
        return self._factors(_COLUMNS)[:, : self.config.rank]

    def column_factors_or_priors(self) -> np.ndarray:
        """Returns `column_factors_`, in which a column without entries has the factors that its features predict."""
        factors, priors = self.column_factors_, self._side(_COLUMNS).priors[:, : self.config.rank]
        return np.where(factors.any(axis=1, keepdims=True), factors, priors) if len(priors) else factors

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
        group: Group = SINGLE_WORKER,
        column_features: Any = None,
    ) -> WALS:
        """Takes the matrix and sets the first factors: those given, and random ones wherever those are zero.

        `entry_weights` multiply RᵢCⱼ, one for each of the matrix's entries in the order of canonical CSR.

        With `column_features` X, a sparse matrix of [columns, features], λ‖V‖² becomes λ‖V − XW‖². The map W is fitted
        again before each sweep of the rows.

        In a `group`, each worker gives a matrix of the whole shape, with the entries of its `shard` of the rows. It
        solves for its shard of the rows and of the columns, and after each sweep all have the same factors.
        """
        config, csr = self.config, canonical_csr(matrix)
        if not min(csr.shape):
            raise InputError(f"The matrix has shape {csr.shape}. WALS needs at least one row and one column.")
        shard = group.shard(csr.shape[0])
        if csr.indptr[shard.stop] - csr.indptr[shard.start] != csr.nnz:
            raise InputError(f"Worker {group.rank} takes the entries of rows {shard.start} to {shard.stop - 1} only.")
        if entry_weights is not None:
            if matrix.format != "csr" or not matrix.has_canonical_format:
                raise InputError(
                    "entry_weights need a matrix whose order is settled. Call tocsr() and sum_duplicates()."
                )
            entry_weights = checked_weights("entry_weights", entry_weights, csr.nnz)
        self._features = None if column_features is None else canonical_csr(column_features)
        if self._features is not None and self._features.shape[0] != csr.shape[1]:
            raise InputError(f"column_features needs a row for each of the {csr.shape[1]} columns.")
        self._group = group
        self._check_weights(csr.shape)

        packed = self._pack_both_sides(csr, entry_weights)
        counts = [group.all_reduce(np.diff(side.offsets)) for side in packed]  # by axis, each index's entries
        self.ridges_ = [
            RidgePenalty.of(config, counts[axis], np.count_nonzero(counts[1 - axis])) for axis in (_ROWS, _COLUMNS)
        ]
        # Only columns have features, and so priors. An array without rows tells the kernels to shrink towards zero.
        prior_counts = 0, 0 if self._features is None else csr.shape[1]
        self._sides = [
            MatrixSide(
                packed[axis],
                self._initial_factors(axis, counts[axis], given),
                self.ridges_[axis](counts[axis]),
                aligned_zeros(prior_counts[axis], config.rank),
            )
            for axis, given in ((_ROWS, row_factors), (_COLUMNS, column_factors))
        ]
        local_entry_weight = packed[_ROWS].entries["weight"].sum(dtype=np.float64, keepdims=True)
        entry_weight = float(group.all_reduce(local_entry_weight)[0])
        # Σ W over all cells, by which the squared error is divided.
        self._total_weight = config.unobserved_weight * csr.shape[0] * csr.shape[1] + entry_weight
        self._sweep = None
        self.history_ = []
        self.completed_steps_ = 0
        self._fit_priors()
        restored, self._restored = self._restored, None
        if restored:
            self._go_back_to(restored.checkpoint, restored.directory)
        return self

    def sweeps(self) -> Iterator[SweepResult]:
        """Trains until `max_sweeps` or `max_steps`, and yields after each sweep."""
        config = self.config
        while self.completed_sweeps_ < config.max_sweeps:
            pending = self._current_sweep().pending
            for shard in np.array_split(np.arange(len(pending)), config.shards):
                remaining = shard[pending[shard]]
                batch_size = config.batch_size or len(pending)
                for first in range(0, len(remaining), batch_size):
                    if config.max_steps and self.completed_steps_ >= config.max_steps:
                        self._gather_shards()
                        return
                    self._step(remaining[first : first + batch_size])
            yield self.history_[-1]

    def update(self, indices: ArrayLike) -> None:
        """Solves for one batch of indices.

        One step on a batch of rows if `completed_sweeps_` is even, otherwise of columns.

        Batches may come in any order and may overlap. The sweep ends when it has had every index.
        """
        batch = np.unique(indices)
        count = len(self._current_sweep().pending)
        if len(batch) and (batch.dtype.kind not in "iu" or batch[0] < 0 or batch[-1] >= count):
            side = "row" if self._axis == _ROWS else "column"
            raise InputError(f"This sweep takes {side} indices: whole numbers from 0 to {count - 1}.")
        self._step(batch.astype(np.int64))

    def project_rows(self, matrix: Any, weights: ArrayLike = 1.0) -> np.ndarray:
        """Returns the exact factors of new rows, [new rows, rank], and leaves the model as it is.

        `matrix` is [new rows, columns], and `weights` is their R.
        """
        return self._project(_ROWS, canonical_csr(matrix), weights)

    def project_columns(self, matrix: Any, weights: ArrayLike = 1.0) -> np.ndarray:
        """Returns the exact factors of new columns, [new columns, rank], and leaves the model as it is.

        `matrix` is [rows, new columns], and `weights` is their C.
        """
        return self._project(_COLUMNS, canonical_csr(matrix).T.tocsr(), weights)

    def save(self, directory: str | Path) -> None:
        """Writes a checkpoint. A kill leaves the previous one in use."""
        metadata, arrays = self._restored.checkpoint if self._restored else self.get_state()
        problem = {
            "settings": self.config.model_dump(mode="json", exclude={"threads"}),
            "ridges": [dataclasses.astuple(ridge) for ridge in self.ridges_],
        }
        checkpointer = Checkpointer(Path(directory, _SAVED_FILE), fingerprint="")
        checkpointer.save(metadata | problem, arrays | self._given_weights())

    def restore(self, directory: str | Path) -> WALS:
        """Goes back to the newest checkpoint, even one from the middle of a sweep.

        A new object takes the saved weights, and the saved value of each setting that it was not given. It has its
        factors and projects at once, and its next `fit` or `start`, on the same matrix, goes on from the checkpoint.
        """
        checkpoint = _load_saved(Path(directory))
        if checkpoint is None:
            raise InputError(f"{directory} holds no checkpoint. Write one with save().")
        if self._sides:
            self._go_back_to(checkpoint, directory)
        else:
            self._wait_for_matrix(checkpoint, directory)
        return self

    def _go_back_to(self, checkpoint: StoredArrays, directory: str | Path) -> None:
        """Restores a solver that has its matrix."""
        found = checkpoint.arrays["rows"].shape, checkpoint.arrays["columns"].shape
        wanted = self.row_factors_.shape, self.column_factors_.shape
        if found != wanted:
            raise InputError(f"{directory} holds factors of shapes {found}, not {wanted}. Use its matrix and rank.")
        self.set_state(checkpoint)

    def _wait_for_matrix(self, checkpoint: StoredArrays, directory: str | Path) -> None:
        """Restores a solver that has no matrix yet, as far as its factors and projections need."""
        metadata, arrays = migrations.upgrade_saved_solver(
            *checkpoint, self.config.model_dump(), self._given_weights(), directory
        )
        sides, saved = (arrays["rows"], arrays["columns"]), metadata["settings"]
        config = SolverConfig(**saved | self.config.model_dump(exclude_unset=True))
        if config.rank != saved["rank"]:
            raise InputError(f"{directory} holds factors of rank {saved['rank']}, not {config.rank}. Leave `rank` out.")
        self.config = config
        self.row_weights, self.column_weights = arrays.get("row_weights"), arrays.get("column_weights")
        self.ridges_ = [RidgePenalty(*fields) for fields in metadata["ridges"]]
        self._check_weights((len(sides[_ROWS]), len(sides[_COLUMNS])))
        self._restored = _Restored(checkpoint, directory, [aligned_zeros(*side.shape) for side in sides])
        self.row_factors_[:], self.column_factors_[:] = sides
        self.history_ = [SweepResult(*result) for result in metadata["history"]]
        self.completed_steps_ = metadata["steps"]

    def get_state(self) -> StoredArrays:
        """Returns what a checkpoint holds. The arrays are views, which change as training goes on."""
        arrays = {"rows": self.row_factors_, "columns": self.column_factors_}
        if self._features is not None:
            arrays["priors"] = self._side(_COLUMNS).priors
        if self._sweep:
            arrays |= {"pending": self._sweep.pending, "losses": self._sweep.losses}
        return StoredArrays({"history": self.history_, "steps": self.completed_steps_}, arrays)

    def set_state(self, state: StoredArrays) -> None:
        """After `start` on the same matrix and with the same rank, goes back to what `get_state` gave."""
        metadata, arrays = state
        self.row_factors_[:] = arrays["rows"]
        self.column_factors_[:] = arrays["columns"]
        if "priors" in arrays and self._features is not None:
            self._side(_COLUMNS).priors[:] = arrays["priors"]
        self.history_ = [SweepResult(*result) for result in metadata["history"]]
        self.completed_steps_ = metadata["steps"]
        self._sweep = None
        # It was saved in the middle of a sweep.
        if "pending" in arrays:
            sweep = self._current_sweep()
            sweep.pending, sweep.losses = arrays["pending"], arrays["losses"]

    @property
    def _axis(self) -> int:
        """The side that the current sweep solves for."""
        return self.completed_sweeps_ % 2

    def _side(self, axis: int) -> MatrixSide:
        if not self._sides:
            raise AttributeError("This WALS has no factors yet. Call fit() or start() first.")
        return self._sides[axis]

    def _factors(self, axis: int) -> np.ndarray:
        return self._restored.factors[axis] if self._restored else self._side(axis).factors

    def _given_weights(self) -> dict[str, np.ndarray]:
        """R and C as they are saved: one that is None is left out."""
        given = {"row_weights": self.row_weights, "column_weights": self.column_weights}
        return {name: np.asarray(value, np.float32) for name, value in given.items() if value is not None}

    def _check_weights(self, shape: tuple[int, int]) -> None:
        self._weights = [
            checked_weights("row_weights", self.row_weights, shape[0]),
            checked_weights("column_weights", self.column_weights, shape[1]),
        ]

    def _pack_both_sides(self, matrix: Any, entry_weights: np.ndarray | None) -> tuple[PackedRows, PackedRows]:
        """Returns the entries of this worker's shard of the rows, and those of its shard of the columns."""
        # Redistributing holds the columns twice, so the rows are packed only after that.
        columns = redistribute(self._pack(matrix, *self._weights, entry_weights, transpose=True), self._group)
        return self._pack(matrix, *self._weights, entry_weights, transpose=False), columns

    @property
    def _pack(self) -> Callable[..., PackedRows]:
        return functools.partial(pack, confidence=self.config.values == "confidence", threads=self.config.threads)

    def _initial_factors(self, axis: int, counts: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        """Returns one side's first factors, float32 [indices, width]. An index without entries always gets zeros."""
        rank = self.config.rank
        factors = aligned_zeros(len(counts), rank)
        has_entries = counts > 0
        if given is not None:
            if np.shape(given) != (len(counts), rank) or not np.isfinite(given).all():
                name = "row_factors" if axis == _ROWS else "column_factors"
                raise InputError(f"{name} must be finite and of shape {(len(counts), rank)}.")
            factors[has_entries, :rank] = given[has_entries]
        if axis == _COLUMNS:  # rows are solved for first, and need no random start
            unset = has_entries & ~factors.any(axis=1)
            noise = np.random.default_rng(self.config.seed).standard_normal((unset.sum(), rank), np.float32)
            factors[unset, :rank] = noise * (_INITIAL_NORM / rank**0.5)
        return factors

    def _current_sweep(self) -> Sweep:
        if self._sweep is None:
            self._sweep = Sweep(self.config, self._side(self._axis), self._side(1 - self._axis).factors)
        return self._sweep

    def _step(self, indices: np.ndarray) -> None:
        sweep = self._current_sweep()
        sweep.update(indices)
        self.completed_steps_ += 1
        if not sweep.pending.any():
            self._finish_sweep(sweep)

    def _finish_sweep(self, sweep: Sweep) -> None:
        """Records the loss of a sweep that has had every index, and turns to the other side."""
        self._gather_shards()
        penalties = [side.penalty() for side in self._sides]
        # The sweep's losses include the penalty of its own side.
        squared_error = max(float(sweep.losses.sum()) - penalties[self._axis], 0.0)
        loss = squared_error + sum(penalties)
        if not np.isfinite(loss):
            raise InputError("The loss overflowed float32. Scale the values or the weights down, or regularize more.")
        root_error = (squared_error / (self._total_weight or 1)) ** 0.5
        self.history_.append(SweepResult(self.completed_sweeps_ + 1, loss, root_error))
        self._sweep = None
        if self._axis == _ROWS:
            self._fit_priors()

    def _fit_priors(self) -> None:
        """Fits the map from the columns' features to their factors again, if there are features."""
        if self._features is not None:
            side, factors = self._side(_COLUMNS), self.column_factors_
            # A column without factors says nothing about the map. The floor lets the others count when λ is 0.
            ridges = np.maximum(side.ridges, 1e-30) * factors.any(axis=1)
            side.priors[:, : self.config.rank] = mapped_factors(self._features, factors, ridges)

    def _gather_shards(self) -> None:
        """Gives every worker what the others have solved in the current sweep."""
        self._group.all_gather_in_place(self._side(self._axis).factors)
        if self._sweep:
            self._group.all_gather_in_place(self._sweep.losses)

    def _project(self, axis: int, matrix: Any, weights: ArrayLike) -> np.ndarray:
        """Returns factors, [new indices, rank], for a `matrix` of [new indices, the other side's indices]."""
        fixed = self._factors(1 - axis)
        count, other_side_size = matrix.shape
        if other_side_size != len(fixed):
            other_side = "columns" if axis == _ROWS else "rows"
            raise InputError(f"The matrix needs the model's {len(fixed)} {other_side}, not {other_side_size}.")
        new_weights = checked_weights("weights", weights, count)
        if self.row_weights is None or self.column_weights is None:
            # Training weighed every cell w₀, and so must a projection.
            new_weights[:] = 0
        packed = self._pack(matrix, new_weights, self._weights[1 - axis], None, transpose=False)
        return solve_exactly(self.config, packed, self.ridges_[axis], fixed)


def _load_saved(folder: Path) -> StoredArrays | None:
    """Reads what `WALS.save` wrote, or returns None if the folder holds nothing of the kind."""
    path = folder / _SAVED_FILE
    if not path.exists() and (sharded := migrations.find_sharded_solver(folder)):
        return load_sharded(sharded)
    return Checkpointer(path, fingerprint="").load()
