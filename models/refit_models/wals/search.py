"""Chooses regularization and weights by their NDCG on the validation split."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refit_models.wals.config import RecommenderConfig, SweepConfig
from refit_models.wals.interactions import Interactions
from refit_models.wals.ranking import find_hits, top_columns, user_metrics
from refit_models.wals.solver import WALS

SEARCHED = ("regularization", "unobserved_weight", "value_exponent", "frequency_exponent")
FEWEST_USERS = 20  # with fewer in validation, a search would follow noise
_MOST_USERS = 5000
_DEPTH = 100  # NDCG@100 is far less noisy than NDCG@10, and peaks at about the same settings
_FIRST_SWEEPS, _FURTHER_SWEEPS = 12, 6


class Settings(NamedTuple):
    """The fields of `RecommenderConfig` that the data decides unless the job does."""

    rank: int
    regularization: float
    unobserved_weight: float
    value_exponent: float
    frequency_exponent: float

    def start(self, config: RecommenderConfig, pairs: Interactions, sweeps: int, **factors: np.ndarray | None) -> WALS:
        """A solver on these pairs, before its first sweep."""
        settings = config.model_dump(include=set(SweepConfig.model_fields)) | self._asdict()
        matrix, weights = pairs.problem(settings.pop("value_exponent"))
        return WALS(**settings, max_sweeps=sweeps).start(matrix, entry_weights=weights, group=pairs.group, **factors)


class Search:
    """Moves one setting at a time for as long as that helps, first in long steps and then in short ones.

    Each trial starts from the best factors so far. `trials` and `best_factors` are its whole state: given those of an
    interrupted search, it goes the same way without training again.
    """

    def __init__(
        self, config: RecommenderConfig, train: Interactions, validation: Interactions, banned: np.ndarray
    ) -> None:
        self._config, self._train, self._banned = config.model_copy(update={"max_steps": None}), train, banned
        relevant = validation.liked.multiply(~banned).tocsr()
        relevant = relevant > train.seen if config.exclude_seen else relevant > 0
        users = np.flatnonzero((np.diff(relevant.indptr) > 0) & (np.diff(train.liked.indptr) > 0))
        users = np.concatenate(train.group.gather(users))
        self.users = np.sort(np.random.default_rng(config.seed).permutation(users)[:_MOST_USERS])
        share = train.group.share(train.shape[0])
        self._own = self.users[(self.users >= share.start) & (self.users < share.stop)]
        self._relevant, self._left_out = relevant[self._own], train.seen[self._own] * config.exclude_seen

        sizes = np.abs(train.totals[train.totals != 0])
        self.free = [name for name in SEARCHED if getattr(config, name) is None]
        if "value_exponent" in self.free and train.largest(sizes) == -train.largest(-sizes, -np.inf):
            self.free.remove("value_exponent")
        self.trials: dict[Settings, float] = {}
        self.best_factors: dict[str, np.ndarray] = {}
        self.best = self._first_guess()

    def run(self) -> Iterator[Settings]:
        """Yields each trial that it trains."""
        yield from self._try(self.best)
        for stride, names in ((1.0, self.free), (0.5, [name for name in self.free if name in SEARCHED[:2]])):
            for name in names:
                for direction in (-stride, stride):
                    origin = self.best
                    for _ in range(5):
                        moved = self._moved(name, direction)
                        yield from self._try(moved)
                        if self.trials[moved] <= self.trials[self.best]:
                            break
                        self.best = moved
                    if self.best != origin:
                        break

    def _first_guess(self) -> Settings:
        """λ prunes the components whose singular value is below about λ / (w₀ + mean entry weight). Noise alone makes
        singular values up to √(entries per user) + √(entries per item), and the best threshold is a share of that."""
        train, config = self._train, self._config
        users, items = (
            np.count_nonzero(train.group.sum(np.bincount(ids, minlength=size)))
            for ids, size in zip((train.rows, train.columns), train.shape, strict=True)
        )
        rank = int(np.clip(2 ** int(np.log2(min(users, items)) - 2), 16, 256 if train.count < 2_000_000 else 128))
        guess = Settings(rank, 0.0, unobserved_weight=0.2, value_exponent=0.5, frequency_exponent=1.0)
        given = config.model_dump(include=set(Settings._fields), exclude_none=True)
        noise = np.sqrt(train.sum(train.weights**2)) * (users**-0.5 + items**-0.5)
        regularization = _rounded(0.35 * noise * self._pull(guess._replace(**given)))
        return guess._replace(regularization=regularization)._replace(**given)

    def _pull(self, settings: Settings) -> float:
        """The mean weight of an entry, by its target."""
        targets, weights = self._train.problem(settings.value_exponent)
        shares = targets.data + 1e-12
        return settings.unobserved_weight + self._train.sum(weights * shares) / self._train.sum(shares)

    def _moved(self, name: str, steps: float) -> Settings:
        best, value = self.best, getattr(self.best, name)
        if name == "regularization":
            return best._replace(regularization=_rounded(value * 1.4**steps))
        value = value * 3**steps if name == "unobserved_weight" else np.clip(value + steps / 2, 0, 1.5)
        moved = Settings._make((best._asdict() | {name: _rounded(value)}).values())
        if "regularization" not in self.free:
            return moved
        # λ follows the weights, which keeps the threshold and makes the settings nearly independent.
        return moved._replace(regularization=_rounded(best.regularization * self._pull(moved) / self._pull(best)))

    def _try(self, settings: Settings) -> Iterator[Settings]:
        if settings in self.trials:
            return
        sweeps = _FURTHER_SWEEPS if self.trials else _FIRST_SWEEPS
        model = settings.start(self._config, self._train, sweeps, **revived(self.best_factors, self._config.seed))
        for _ in model.sweeps():
            pass
        rows, columns = model.row_factors_[self._own], model.column_factors_
        ranked = top_columns(lambda part: rows[part] @ columns.T, self._left_out, self._banned, _DEPTH)
        own = user_metrics(find_hits(ranked, self._relevant), np.diff(self._relevant.indptr))["ndcg"]
        score = float(np.concatenate(self._train.group.gather(own)).mean())
        if score > max(self.trials.values(), default=-1):
            self.best_factors = {"row_factors": model.row_factors_, "column_factors": columns}
        self.trials[settings] = score
        yield settings


def revived(factors: dict[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
    """The factors with a little noise. Alternating least squares cannot regrow a component that λ pruned to zero."""
    if not factors:
        return {}
    columns = factors["column_factors"]
    noise = np.random.default_rng(seed).standard_normal(columns.shape, np.float32)
    return factors | {"column_factors": columns + 0.2 * np.sqrt(np.mean(columns**2, axis=1, keepdims=True)) * noise}


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
