"""The recommender's use of WALS: how interactions become its matrix, and what its factors say afterwards.

`TunedSettings` turns pairs into targets and weights, and starts a solver on them. Ratings first lose their `Biases`.
After training, `project_items` gives new items their factors, and `nearest_own_items` explains a recommendation.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.interactions import Interactions, SideInformation
from refit_models.recommender.top_k import NO_ITEM
from refit_models.training.arrays import Arrays
from refit_models.wals.config import SolverConfig, SweepConfig
from refit_models.wals.entries import pack
from refit_models.wals.estimator import WALS
from refit_models.wals.factors import Factors
from refit_models.wals.simd import aligned_zeros
from refit_models.wals.sweep import RidgePenalty, solve_exactly

BIAS_DAMPING = 5.0
"""A bias is the mean of its residuals and of this many zeros."""
_BIAS_ROUNDS = 5

_MOST_ITEMS = 1024  # listed items at once, which bounds the matrix of products


class TunedSettings(NamedTuple):
    """The settings that the search decides unless the job does: five of `RecommenderConfig`, and the half-life."""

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
        """Picks the settings out of a record's `chosen`, which holds other keys too."""
        return TunedSettings(**{name: chosen[name] for name in TunedSettings._fields if name in chosen})

    def start_solver(
        self, config: RecommenderConfig, pairs: Interactions, side: SideInformation, sweeps: int, factors: Arrays
    ) -> WALS:
        """Returns a solver on these pairs, before its first sweep.

        `factors` holds the `row_factors` and `column_factors` to start near, or is empty for a random start.
        """
        settings = config.model_dump(include=set(SweepConfig.model_fields)) | self._asdict()
        # These two shape the matrix, and the solver does not know them.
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
        """Returns the solver's matrix, [users, items], and a weight for each of its entries."""
        pairs = pairs.decayed(self.half_life_days)
        if pairs.are_ratings:
            return pairs.matrix(Biases.of(pairs).residuals(pairs)), pairs.weights
        return pairs.targets_and_weights(self.value_exponent)

    def noise_level(self, pairs: Interactions) -> float:
        """Estimates the λ that would prune all that noise alone puts into the factors.

        λ prunes the components whose singular value is below about λ / (w₀ + mean entry weight). Noise makes singular
        values up to √(entries per user) + √(entries per item), times the size of a target.
        """
        matrix, weights = self.targets_and_weights(pairs)
        sizes = np.abs(matrix.data) + 1e-12  # in the mean weight, each entry counts as much as its target
        mean_weight = self.unobserved_weight + pairs.global_sum(weights * sizes) / pairs.global_sum(sizes)
        targets = matrix.data if pairs.are_ratings else pairs.decayed(self.half_life_days).weights
        users, items = pairs.active_counts()
        return float(np.sqrt(pairs.global_sum(targets**2)) * (users**-0.5 + items**-0.5) * mean_weight) or 1.0

    def rescaled(self, ratio: float) -> TunedSettings:
        """Returns the settings for a problem whose `noise_level` is `ratio` times as high."""
        return self._replace(regularization=rounded(self.regularization * ratio))


@dataclass(frozen=True)
class Biases:
    """The part of ratings that needs no factors: a rating is about `mean + rows[user] + columns[item]`.

    WALS factorizes what is left (Koren, Bell and Volinsky 2009).
    """

    mean: float
    rows: np.ndarray  # float32 [users]
    columns: np.ndarray  # float32 [items]
    scale: tuple[float, float]
    """The least and the greatest rating."""

    @staticmethod
    def of(pairs: Interactions) -> Biases:
        """Fits them by alternating least squares. The pairs' totals are their ratings."""
        mean = pairs.global_sum(pairs.totals * pairs.weights) / pairs.global_sum(pairs.weights)

        def damped_means(indices: np.ndarray, residuals: np.ndarray, size: int) -> np.ndarray:
            sums = [np.bincount(indices, values, size) for values in (residuals * pairs.weights, pairs.weights)]
            totals, weights = pairs.group.all_reduce(np.array(sums, np.float64))
            return (totals / (weights + BIAS_DAMPING)).astype(np.float32)

        rows = np.zeros(pairs.shape[0], np.float32)
        for _ in range(_BIAS_ROUNDS):
            columns = damped_means(pairs.columns, pairs.totals - mean - rows[pairs.rows], pairs.shape[1])
            rows = damped_means(pairs.rows, pairs.totals - mean - columns[pairs.columns], pairs.shape[0])
        own = np.array([pairs.totals.min(initial=np.inf), pairs.totals.max(initial=-np.inf)])
        extremes = np.array(pairs.group.all_gather(own))  # [workers, 2]
        return Biases(mean, rows, columns, (float(extremes[:, 0].min()), float(extremes[:, 1].max())))

    def residuals(self, pairs: Interactions) -> np.ndarray:
        """Returns what is left of each rating, float32 [pairs]."""
        return pairs.totals - np.float32(self.mean) - self.rows[pairs.rows] - self.columns[pairs.columns]


def project_items(
    users: Factors, items: Factors, pairs: Interactions, user_means: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Solves for items that came after training, from the users who have had them.

    It returns their factors, [new items, rank], and their biases. Each item has the mean weight of the model's pairs.
    `pairs` are [the model's users, new items]. For ratings, `user_means` is the mean plus each user's bias; otherwise
    it is None, and the biases are zero.
    """
    settings, count = TunedSettings(**users.notes["settings"]), pairs.shape[1]
    # A user without factors says nothing about an item, and must not count towards its λ.
    pairs = pairs.take(users.vectors[pairs.rows].any(axis=1))
    biases = np.zeros(count, np.float32)
    if user_means is None:
        matrix, weights = pairs.targets_and_weights(settings.value_exponent, items.notes["typical_total"])
    else:
        residuals = pairs.totals - user_means[pairs.rows]
        biases[:] = np.bincount(pairs.columns, residuals, count) / (
            np.bincount(pairs.columns, None, count) + BIAS_DAMPING
        )
        matrix, weights = pairs.matrix(residuals - biases[pairs.columns]), pairs.weights

    fixed = aligned_zeros(*users.vectors.shape)
    fixed[:, : settings.rank] = users.vectors
    side_weights = np.ones(len(fixed), np.float32), np.full(count, items.notes["weight"], np.float32)
    packed = pack(matrix, *side_weights, weights, confidence=False, transpose=True, threads=None)
    config = SolverConfig(rank=settings.rank, unobserved_weight=settings.unobserved_weight)
    return solve_exactly(config, packed, RidgePenalty(**items.notes["ridge"]), fixed), biases


def nearest_own_items(
    factors: np.ndarray, liked: scipy.sparse.csr_matrix, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """Returns, for each recommendation, the user's `liked` item that explains it best, or `NO_ITEM`.

    `users` and `items` are [recommendations], in order of user, and `factors` are the items'. The explanation is the
    item itself if the user has had it, and otherwise the one whose factors have the largest positive product with its
    own. WALS scores an item by a weighted sum of much the same products.
    """
    reasons = np.full(len(items), NO_ITEM)
    # A batch ends with its user, or after `_MOST_ITEMS`.
    starts = np.flatnonzero((np.diff(users, prepend=-1) != 0) | (np.arange(len(users)) % _MOST_ITEMS == 0))
    for lines in np.split(np.arange(len(users)), starts)[1:]:
        user, listed = users[lines[0]], items[lines]
        if len(own := liked.indices[liked.indptr[user] : liked.indptr[user + 1]]):
            products = factors[listed] @ factors[own].T
            nearest = np.where(products.max(axis=1) > 0, own[products.argmax(axis=1)], NO_ITEM)
            reasons[lines] = np.where(np.isin(listed, own), listed, nearest)
    return reasons


def rounded(value: float) -> float:
    """Rounds to three significant digits, so that a search which comes back to a setting knows it again."""
    return float(f"{value:.3g}")


def _perturbed(factors: Arrays, seed: int) -> Arrays:
    """Adds a little noise, since alternating least squares cannot regrow a component that λ pruned to zero."""
    if not factors:
        return {}
    columns = factors["column_factors"]  # [items, rank]
    noise = np.random.default_rng(seed).standard_normal(columns.shape, np.float32)
    root_mean_squares = np.sqrt(np.mean(columns**2, axis=1, keepdims=True))
    return factors | {"column_factors": columns + 0.2 * root_mean_squares * noise}
