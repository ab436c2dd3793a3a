"""Chooses regularization and weights by their NDCG on the validation split."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from refit_models.training.arrays import Arrays, StoredArrays
from refit_models.wals.config import RecommenderConfig, SweepConfig
from refit_models.wals.interactions import Interactions
from refit_models.wals.ranking import find_hits, top_columns, user_metrics
from refit_models.wals.solver.estimator import WALS

SEARCHED = ("regularization", "unobserved_weight", "value_exponent", "frequency_exponent")
_REFINED = ("regularization", "unobserved_weight")  # searched a second time, in half steps
MIN_VALIDATION_USERS = 20  # with fewer, a search would follow noise
_MAX_VALIDATION_USERS = 5000
_NDCG_CUTOFF = 100  # NDCG@100 is far less noisy than NDCG@10, and peaks at about the same settings
_MAX_MOVES = 5  # of one setting in one direction
_FIRST_TRIAL_SWEEPS, _LATER_TRIAL_SWEEPS = 12, 6


class TunedSettings(NamedTuple):
    """The fields of `RecommenderConfig` that the data decides unless the job does."""

    rank: int
    regularization: float
    unobserved_weight: float
    value_exponent: float
    frequency_exponent: float

    def start_solver(self, config: RecommenderConfig, pairs: Interactions, sweeps: int, factors: Arrays) -> WALS:
        """A solver on these pairs, before its first sweep.

        `factors` holds the `row_factors` and `column_factors` to start near, or is empty for a random start.
        """
        settings = config.model_dump(include=set(SweepConfig.model_fields)) | self._asdict()
        matrix, weights = pairs.targets_and_weights(settings.pop("value_exponent"))
        solver = WALS(**settings, max_sweeps=sweeps)
        return solver.start(matrix, entry_weights=weights, group=pairs.group, **_perturbed(factors, config.seed))


class SettingsSearch:
    """A coordinate search: moves one setting at a time for as long as that helps, in whole steps and then in halves.

    Each trial starts from the best factors so far. `trials` and `best_factors` are its whole state: given those of an
    interrupted search, it goes the same way without training again.
    """

    def __init__(
        self, config: RecommenderConfig, train: Interactions, validation: Interactions, banned: np.ndarray
    ) -> None:
        """`banned` is bool [items]."""
        self._config = config.model_copy(update={"max_steps": None})
        self._train, self._banned = train, banned

        relevant = validation.liked.multiply(~banned).tocsr()  # bool [users, items]
        # On booleans, `a > b` is `a and not b`. Either comparison drops the stored zeros.
        relevant = relevant > train.seen if config.exclude_seen else relevant > 0
        can_be_scored = (np.diff(relevant.indptr) > 0) & (np.diff(train.liked.indptr) > 0)
        users = np.concatenate(train.group.all_gather(np.flatnonzero(can_be_scored)))
        self.users = np.sort(np.random.default_rng(config.seed).permutation(users)[:_MAX_VALIDATION_USERS])

        shard = train.group.shard(train.shape[0])
        self._local_users = self.users[(self.users >= shard.start) & (self.users < shard.stop)]
        self._relevant = relevant[self._local_users]
        if config.exclude_seen:
            self._left_out = train.seen[self._local_users]
        else:
            self._left_out = scipy.sparse.csr_matrix(self._relevant.shape, dtype=bool)

        self.free_settings = [name for name in SEARCHED if getattr(config, name) is None]
        if "value_exponent" in self.free_settings and _totals_have_one_magnitude(train):
            self.free_settings.remove("value_exponent")
        self.trials: dict[TunedSettings, float] = {}
        self.best_factors: Arrays = {}
        self.best = self._first_guess()

    def run(self) -> Iterator[TunedSettings]:
        """Yields each trial that it trains."""
        yield from self._try(self.best)
        for name in self.free_settings:
            yield from self._line_search(name, 1.0)
        for name in self.free_settings:
            if name in _REFINED:
                yield from self._line_search(name, 0.5)

    def get_state(self) -> StoredArrays:
        """What a checkpoint holds."""
        return StoredArrays({"trials": list(self.trials.items())}, self.best_factors)

    def set_state(self, state: StoredArrays) -> None:
        """Before `run`, takes up what `get_state` gave."""
        self.trials = {TunedSettings(*settings): score for settings, score in state.metadata["trials"]}
        self.best_factors = state.arrays

    def _line_search(self, name: str, step_size: float) -> Iterator[TunedSettings]:
        """Lowers a setting while that helps. If it does not help at all, raises it."""
        origin = self.best
        for step in (-step_size, step_size):
            for _ in range(_MAX_MOVES):
                moved = self._moved(name, step)
                yield from self._try(moved)
                if self.trials[moved] <= self.trials[self.best]:
                    break
                self.best = moved
            if self.best != origin:
                return

    def _first_guess(self) -> TunedSettings:
        """λ prunes the components whose singular value is below about λ / (w₀ + mean entry weight). Noise alone makes
        singular values up to √(entries per user) + √(entries per item), and the best threshold is a share of that."""
        train = self._train
        users = np.count_nonzero(train.group.all_reduce(np.bincount(train.rows, minlength=train.shape[0])))
        items = np.count_nonzero(train.group.all_reduce(np.bincount(train.columns, minlength=train.shape[1])))
        power_of_two_within_a_quarter = 2 ** int(np.log2(min(users, items)) - 2)
        max_rank = 256 if train.count < 2_000_000 else 128
        rank = int(np.clip(power_of_two_within_a_quarter, 16, max_rank))

        guess = TunedSettings(rank, 0.0, unobserved_weight=0.2, value_exponent=0.5, frequency_exponent=1.0)
        given = self._config.model_dump(include=set(TunedSettings._fields), exclude_none=True)
        noise = np.sqrt(train.global_sum(train.weights**2)) * (users**-0.5 + items**-0.5)
        regularization = _rounded(0.35 * noise * self._mean_weight(guess._replace(**given)))
        return guess._replace(regularization=regularization)._replace(**given)

    def _mean_weight(self, settings: TunedSettings) -> float:
        """w₀ plus the mean weight of an entry, in which each entry counts as much as its target."""
        matrix, weights = self._train.targets_and_weights(settings.value_exponent)
        targets = matrix.data + 1e-12
        return settings.unobserved_weight + self._train.global_sum(weights * targets) / self._train.global_sum(targets)

    def _moved(self, name: str, step: float) -> TunedSettings:
        """The best settings with one changed. A whole step multiplies λ by 1.4 or w₀ by 3, or adds ½ to an exponent."""
        best = self.best
        value = getattr(best, name)
        if name == "regularization":
            return best._replace(regularization=_rounded(value * 1.4**step))
        value = value * 3**step if name == "unobserved_weight" else np.clip(value + step / 2, 0, 1.5)
        change: dict[str, Any] = {name: _rounded(value)}
        moved = best._replace(**change)
        if "regularization" not in self.free_settings:
            return moved
        # λ follows the weights, which keeps the threshold and makes the settings nearly independent.
        regularization = best.regularization * self._mean_weight(moved) / self._mean_weight(best)
        return moved._replace(regularization=_rounded(regularization))

    def _try(self, settings: TunedSettings) -> Iterator[TunedSettings]:
        """Trains, scores and yields these settings, unless they have been tried."""
        if settings in self.trials:
            return
        sweeps = _LATER_TRIAL_SWEEPS if self.trials else _FIRST_TRIAL_SWEEPS
        solver = settings.start_solver(self._config, self._train, sweeps, self.best_factors)
        for _ in solver.sweeps():
            pass
        score = self._validation_ndcg(solver)
        if score > max(self.trials.values(), default=-1):
            self.best_factors = {"row_factors": solver.row_factors_, "column_factors": solver.column_factors_}
        self.trials[settings] = score
        yield settings

    def _validation_ndcg(self, solver: WALS) -> float:
        users, items = solver.row_factors_[self._local_users], solver.column_factors_
        ranked = top_columns(lambda batch: users[batch] @ items.T, self._left_out, self._banned, _NDCG_CUTOFF)
        local_ndcg = user_metrics(find_hits(ranked, self._relevant), np.diff(self._relevant.indptr))["ndcg"]
        return float(np.concatenate(self._train.group.all_gather(local_ndcg)).mean())


def _totals_have_one_magnitude(pairs: Interactions) -> bool:
    """Then `value_exponent` changes nothing."""
    magnitudes = np.abs(pairs.totals[pairs.totals != 0])
    largest = pairs.global_max(magnitudes)
    smallest = -pairs.global_max(-magnitudes, initial=-np.inf)
    return bool(largest == smallest)


def _perturbed(factors: Arrays, seed: int) -> Arrays:
    """The factors with a little noise. Alternating least squares cannot regrow a component that λ pruned to zero."""
    if not factors:
        return {}
    columns = factors["column_factors"]  # [items, rank]
    noise = np.random.default_rng(seed).standard_normal(columns.shape, np.float32)
    root_mean_squares = np.sqrt(np.mean(columns**2, axis=1, keepdims=True))
    return factors | {"column_factors": columns + 0.2 * root_mean_squares * noise}


def _rounded(value: float) -> float:
    """To three significant digits."""
    return float(f"{value:.3g}")
