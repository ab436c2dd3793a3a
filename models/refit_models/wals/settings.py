"""The settings that the data decides, and the solver that they make."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from refit_models.training.arrays import Arrays
from refit_models.wals.config import RecommenderConfig, SweepConfig
from refit_models.wals.interactions import Interactions, SideInformation
from refit_models.wals.ratings import Biases
from refit_models.wals.solver.estimator import WALS


class TunedSettings(NamedTuple):
    """The fields of `RecommenderConfig` that the data decides unless the job does, and the pairs' half-life."""

    rank: int
    regularization: float
    unobserved_weight: float
    value_exponent: float
    frequency_exponent: float
    half_life_days: float | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @staticmethod
    def from_json(chosen: dict[str, Any]) -> TunedSettings:
        return TunedSettings(**{name: chosen[name] for name in TunedSettings._fields if name in chosen})

    def start_solver(
        self, config: RecommenderConfig, pairs: Interactions, side: SideInformation, sweeps: int, factors: Arrays
    ) -> WALS:
        """A solver on these pairs, before its first sweep.

        `factors` holds the `row_factors` and `column_factors` to start near, or is empty for a random start.
        """
        settings = config.model_dump(include=set(SweepConfig.model_fields)) | self._asdict()
        del settings["value_exponent"], settings["half_life_days"]
        matrix, weights = self.targets_and_weights(pairs)
        solver = WALS(**settings, max_sweeps=sweeps, row_weights=side.row_weights, column_weights=side.column_weights)
        return solver.start(
            matrix,
            entry_weights=weights,
            column_features=side.item_features,
            group=pairs.group,
            **_perturbed(factors, config.seed),
        )

    def targets_and_weights(self, pairs: Interactions) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
        """The solver's matrix, and a weight for each of its entries."""
        pairs = pairs.faded(self.half_life_days)
        if pairs.are_ratings:
            return pairs.matrix(Biases.of(pairs).residuals(pairs)), pairs.weights
        return pairs.targets_and_weights(self.value_exponent)

    def noise_level(self, pairs: Interactions) -> float:
        """The λ that would prune all that noise alone puts into the factors.

        λ prunes the components whose singular value is below about λ / (w₀ + mean entry weight). Noise makes singular
        values up to √(entries per user) + √(entries per item), times the size of a target.
        """
        matrix, weights = self.targets_and_weights(pairs)
        sizes = np.abs(matrix.data) + 1e-12  # in the mean weight, each entry counts as much as its target
        mean_weight = self.unobserved_weight + pairs.global_sum(weights * sizes) / pairs.global_sum(sizes)
        targets = matrix.data if pairs.are_ratings else pairs.faded(self.half_life_days).weights
        users, items = pairs.active_counts()
        return float(np.sqrt(pairs.global_sum(targets**2)) * (users**-0.5 + items**-0.5) * mean_weight) or 1.0

    def rescaled(self, ratio: float) -> TunedSettings:
        """For a problem whose `noise_level` is `ratio` times as high."""
        return self._replace(regularization=rounded(self.regularization * ratio))


def rounded(value: float) -> float:
    """To three significant digits."""
    return float(f"{value:.3g}")


def _perturbed(factors: Arrays, seed: int) -> Arrays:
    """The factors with a little noise. Alternating least squares cannot regrow a component that λ pruned to zero."""
    if not factors:
        return {}
    columns = factors["column_factors"]  # [items, rank]
    noise = np.random.default_rng(seed).standard_normal(columns.shape, np.float32)
    root_mean_squares = np.sqrt(np.mean(columns**2, axis=1, keepdims=True))
    return factors | {"column_factors": columns + 0.2 * root_mean_squares * noise}
