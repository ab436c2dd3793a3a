"""The search for the first stage's regularization, weights and half-life, on the validation split."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.factorization import Biases, TunedSettings, rounded
from refit_models.recommender.interactions import Interactions, SideInformation, sample_of_users
from refit_models.recommender.top_k import find_hits, relevant_items, top_columns, user_metrics
from refit_models.training.arrays import Arrays, StoredArrays
from refit_models.wals.estimator import WALS

_SEARCHED = ("regularization", "unobserved_weight", "value_exponent", "frequency_exponent")
_REFINED = ("regularization", "unobserved_weight")  # searched a second time, in half steps
_STEP_FACTORS = {"regularization": 1.4, "unobserved_weight": 3, "half_life_days": 2}
MIN_VALIDATION_USERS = 20  # with fewer, a search would follow noise
_MAX_VALIDATION_USERS = 5000
_MAX_VALIDATION_SCORES = 500_000_000  # users times items, in each trial
MAX_SEARCH_PAIRS = 2_000_000  # of a larger log, the trials learn from a sample of the users
_NDCG_CUTOFF = 100  # NDCG@100 is far less noisy than NDCG@10, and peaks at about the same settings
_MAX_MOVES = 5  # of one setting in one direction
_FIRST_TRIAL_SWEEPS, _LATER_TRIAL_SWEEPS = 12, 6


class SettingsSearch:
    """A coordinate search: moves one setting at a time for as long as that helps, in whole steps and then in halves.

    Each trial starts from the best factors so far. `trials` and `best_factors` are its whole state: given those of an
    interrupted search, it goes the same way without training again.
    """

    def __init__(
        self,
        config: RecommenderConfig,
        train: Interactions,
        validation: Interactions,
        side: SideInformation,
        banned: np.ndarray,
        starts: Interactions | None = None,
    ) -> None:
        """Picks the users to judge by, and the settings that are free to move.

        `banned` is bool [items], and `starts` is as in an `InteractionLog`.
        """
        self._config = config.model_copy(update={"max_steps": None})
        self._whole, self._side, self._banned = train, side, banned
        if train.count > MAX_SEARCH_PAIRS:
            sampled = sample_of_users(train.shape[0], MAX_SEARCH_PAIRS / train.count, config.seed)
            train = train.take(sampled[train.rows])
        self._train, self._validation = train, validation

        # A user can be judged who has something to find in validation, and factors from train or from a visit's start.
        starts = train.take(np.zeros(len(train), bool)) if starts is None or config.explicit else starts
        relevant = relevant_items(validation.liked, train.seen * config.exclude_seen + starts.seen, banned)
        judged, learned = (validation.seen, train.seen) if config.explicit else (relevant, train.liked + starts.liked)
        can_be_scored = (np.diff(judged.indptr) > 0) & (np.diff(learned.indptr) > 0)
        users = np.concatenate(train.group.all_gather(np.flatnonzero(can_be_scored)))
        most_users = np.clip(_MAX_VALIDATION_SCORES // train.shape[1], MIN_VALIDATION_USERS, _MAX_VALIDATION_USERS)
        self.users = np.sort(np.random.default_rng(config.seed).permutation(users)[:most_users])

        # Each worker scores those of the users whose pairs it holds.
        shard = train.group.shard(train.shape[0])
        self._local_users = self.users[(self.users >= shard.start) & (self.users < shard.stop)]
        self._relevant = relevant[self._local_users]
        self._left_out = (train.seen * config.exclude_seen + starts.seen)[self._local_users]
        self._starts = starts.liked[self._local_users]

        self._fixed = _fixed_settings(config)
        self.free_settings = [name for name in _SEARCHED if name not in self._fixed]
        if "value_exponent" in self.free_settings and _totals_have_one_magnitude(train):
            self.free_settings.remove("value_exponent")
        if self.free_settings and train.days is not None:
            # It goes first, since it changes the weight of every pair.
            self.free_settings.insert(0, "half_life_days")
        self.trials: dict[TunedSettings, float] = {}
        """Each one's NDCG@100, or for ratings its negated RMSE."""
        self.best_factors: Arrays = {}
        self._best = self._first_guess()

    @property
    def best(self) -> TunedSettings:
        """The best settings so far. If the trials learn from a sample, λ is rescaled to the whole of `train`."""
        best = self._best
        if self._train is self._whole or "regularization" in self._fixed:
            return best
        return best.rescaled(best.noise_level(self._whole) / best.noise_level(self._train))

    def run(self) -> Iterator[TunedSettings]:
        """Searches, and yields after each trial that it trains, so that the caller can save a checkpoint."""
        yield from self._try(self._best)
        for name in self.free_settings:
            yield from self._line_search(name, 1.0)
        for name in self.free_settings:
            if name in _REFINED:
                yield from self._line_search(name, 0.5)

    def get_state(self) -> StoredArrays:
        """Returns what a checkpoint holds."""
        return StoredArrays({"trials": list(self.trials.items())}, self.best_factors)

    def set_state(self, state: StoredArrays) -> None:
        """Before `run`, takes up what `get_state` gave."""
        self.trials = {TunedSettings(*settings): score for settings, score in state.metadata["trials"]}
        self.best_factors = state.arrays

    def _line_search(self, name: str, step_size: float) -> Iterator[TunedSettings]:
        """Lowers a setting while that helps. If it does not help at all, raises it."""
        origin = self._best
        for step in (-step_size, step_size):
            for _ in range(_MAX_MOVES):
                moved = self._moved(name, step)
                yield from self._try(moved)
                if self.trials[moved] <= self.trials[self._best]:
                    break
                self._best = moved
            if self._best != origin:
                return

    def _first_guess(self) -> TunedSettings:
        """Estimates the settings from the size of the data.

        The best λ is a share of the noise level, and the best half-life a share of the log's length.
        """
        train, explicit = self._train, self._config.explicit
        active = self._whole.active_counts()
        power_of_two_within_a_quarter = 2 ** int(np.log2(min(active)) - 2)
        is_small = self._whole.count < 2_000_000 and sum(active) < 30_000  # each user and item costs rank² in a sweep
        max_rank = 64 if explicit else 256 if is_small else 128
        rank = int(np.clip(power_of_two_within_a_quarter, 16, max_rank))

        guess = TunedSettings(rank, 0.0, unobserved_weight=0.2, value_exponent=0.5, frequency_exponent=1.0)
        if explicit:
            guess = guess._replace(frequency_exponent=0.5)
        if "half_life_days" in self.free_settings:
            guess = guess._replace(half_life_days=rounded(train.span_days() / 4) or 1.0)
        guess = guess._replace(**self._fixed)
        noise = guess.noise_level(train) * self._side.mean_weight
        return guess._replace(regularization=rounded((1 if explicit else 0.35) * noise))._replace(**self._fixed)

    def _moved(self, name: str, step: float) -> TunedSettings:
        """Returns the best settings with one changed.

        A whole step multiplies it by its factor, or adds ½ to an exponent.
        """
        best = self._best
        value = getattr(best, name)
        value = value * _STEP_FACTORS[name] ** step if name in _STEP_FACTORS else np.clip(value + step / 2, 0, 1.5)
        change: dict[str, Any] = {name: rounded(value)}
        moved = best._replace(**change)
        if name == "regularization" or "regularization" in self._fixed:
            return moved
        # λ follows the noise level, which makes the settings nearly independent.
        return moved.rescaled(moved.noise_level(self._train) / best.noise_level(self._train))

    def _try(self, settings: TunedSettings) -> Iterator[TunedSettings]:
        """Trains, scores and yields these settings, unless they have been tried."""
        if settings in self.trials:
            return
        sweeps = _LATER_TRIAL_SWEEPS if self.trials else _FIRST_TRIAL_SWEEPS
        solver = settings.start_solver(self._config, self._train, self._side, sweeps, self.best_factors)
        for _ in solver.sweeps():
            pass
        score = -self._validation_rmse(solver, settings) if self._config.explicit else self._validation_ndcg(solver)
        if score > max(self.trials.values(), default=-np.inf):
            self.best_factors = {"row_factors": solver.row_factors_, "column_factors": solver.column_factors_}
        self.trials[settings] = score
        yield settings

    def _validation_ndcg(self, solver: WALS) -> float:
        """Returns the mean NDCG of all workers' validation users."""
        users = solver.row_factors_[self._local_users] + projected(solver, self._starts)
        items = solver.column_factors_or_priors()
        ranked = top_columns(lambda batch: users[batch] @ items.T, self._left_out, self._banned, _NDCG_CUTOFF)
        local_ndcg = user_metrics(find_hits(ranked, self._relevant), np.diff(self._relevant.indptr))["ndcg"]
        return float(np.concatenate(self._train.group.all_gather(local_ndcg)).mean())

    def _validation_rmse(self, solver: WALS, settings: TunedSettings) -> float:
        """Returns the error of the predicted ratings of all workers' validation users."""
        pairs = self._validation.take(np.isin(self._validation.rows, self._local_users))
        users, items = solver.row_factors_[pairs.rows], solver.column_factors_or_priors()[pairs.columns]
        residuals = Biases.of(self._train.decayed(settings.half_life_days)).residuals(pairs)
        return float(np.sqrt(pairs.global_sum((residuals - np.einsum("ij,ij->i", users, items)) ** 2) / pairs.count))


def projected(solver: WALS, liked: scipy.sparse.csr_matrix) -> np.ndarray:
    """Returns the factors of new users who like these items, bool [users, items], and zeros for those who like none."""
    factors, having = np.zeros((liked.shape[0], solver.config.rank), np.float32), np.diff(liked.indptr) > 0
    if having.any():
        factors[having] = solver.project_rows(liked[having].astype(np.float32))
    return factors


def _fixed_settings(config: RecommenderConfig) -> dict[str, Any]:
    """Returns the settings that are not searched: the job states them, or settles them by another key."""
    implied: dict[str, Any] = {}
    if config.explicit:
        implied = {"unobserved_weight": 0.0, "value_exponent": 0.0}
    elif config.event_weights:
        implied = {"value_exponent": 1.0}  # a search could set it to 0, and so undo the job's weights
    return implied | config.model_dump(include=set(TunedSettings._fields), exclude_none=True)


def _totals_have_one_magnitude(pairs: Interactions) -> bool:
    """Whether all totals are equally large, in which case `value_exponent` changes nothing."""
    magnitudes = np.abs(pairs.totals[pairs.totals != 0])
    largest = pairs.global_max(magnitudes)
    smallest = -pairs.global_max(-magnitudes, initial=-np.inf)
    return bool(largest == smallest)
