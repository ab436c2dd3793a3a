"""Trains a recommender: settles its settings, then fits on train plus validation."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.errors import InputError
from refit_models.wals.checkpoints import read_checkpoint, write_checkpoint
from refit_models.wals.config import RecommenderConfig
from refit_models.wals.factors import Factors
from refit_models.wals.interactions import Interactions
from refit_models.wals.search import FEWEST_USERS, Search, Settings, revived
from refit_models.wals.solver import WALS, SweepResult
from refit_models.wals.sweep import Ridge

CHECKPOINT_SECONDS = 20.0
_COLD_SWEEPS, _WARM_SWEEPS = 24, 8
_STALE = 1.3  # settings are searched again once the data has grown or shrunk by this factor


@dataclass(frozen=True)
class Log:
    """A job's interactions, numbered by two lists of raw ids."""

    row_ids: Sequence[str]
    column_ids: Sequence[str]
    train: Interactions
    validation: Interactions
    withheld: Interactions | None = None  # the eval bucket of `data.train`: seen, but never learned from
    latest: Interactions | None = None  # the newest stretch that is learned from, if popularity should go by that


@dataclass(frozen=True)
class Recommender:
    """All that is served, and how it came about."""

    config: RecommenderConfig
    settings: Settings
    rows: Factors
    columns: Factors
    seen: Any  # CSR [rows, columns]
    popularity: np.ndarray
    typical_total: float
    ridge: Ridge  # for projecting a new user
    history: list[SweepResult]
    trials: dict[Settings, float]  # each one's NDCG@100 on validation
    warnings: list[str]


def train_recommender(
    config: RecommenderConfig,
    log: Log,
    *,
    parent: tuple[Factors, Factors] | None = None,
    checkpoints: Path | None = None,
    on_trial: Callable[[int], None] = lambda _: None,
    on_sweep: Callable[[SweepResult], None] = lambda _: None,
) -> Recommender:
    """Resumes from `checkpoints` if the same training left one there. A warm start begins from `parent`.

    Workers whose interactions are `shared` among them all get the same recommender.
    """
    if not log.train.sum(log.train.totals > 0):
        raise InputError(
            f"No pair of {config.row} and {config.column} in the training rows has a positive total, so there is "
            "nothing to recommend. Check data.where and model.value, or give more data."
        )
    pairs = Interactions.combine([log.train, log.validation]).normalized()
    warnings = []
    if absent := set(config.never_recommend).difference(log.column_ids):
        warnings.append(f"model.never_recommend: no {config.column} in the data is {min(absent)!r}.")
    ranked = config.model_copy(update={"rank": parent[0].vectors.shape[1]}) if parent else config
    search = Search(ranked, log.train.normalized(), log.validation, banned_mask(log.column_ids, config.never_recommend))
    progress = _Progress(checkpoints, config, log, parent)

    inherited = _inherited(config, parent[0].notes, pairs.count) if parent else None
    if not inherited and search.free and len(search.users) < FEWEST_USERS:
        warnings.append(
            f"Only {len(search.users)} users can be judged on validation, too few to search for settings, so they were "
            "estimated from the size of the data."
        )
    elif not inherited and search.free:
        # The search never starts from the parent, which has learned from today's validation rows.
        progress.search(search, on_trial)
    settings, factors = inherited or search.best, search.best_factors
    if parent:
        factors = {"row_factors": parent[0].lookup(log.row_ids), "column_factors": parent[1].lookup(log.column_ids)}
    sweeps = config.max_sweeps or (_WARM_SWEEPS if factors else _COLD_SWEEPS)
    model = settings.start(config, pairs, sweeps, **revived(factors, config.seed))
    progress.fit(model, on_sweep)

    # Ids that occur only in an eval file are no part of the model.
    seen = (pairs if log.withheld is None else Interactions.combine([pairs, log.withheld])).seen_by_all()
    rows, columns = np.flatnonzero(np.diff(seen.indptr)), np.flatnonzero(np.bincount(seen.indices))
    notes = {"settings": settings._asdict(), "given": _given(config), "pairs": pairs.count}
    notes = parent[0].notes if parent and inherited else notes
    return Recommender(
        config,
        settings,
        Factors(config.row, np.array(log.row_ids, object)[rows].tolist(), model.row_factors_[rows], notes),
        Factors(config.column, np.array(log.column_ids, object)[columns].tolist(), model.column_factors_[columns]),
        seen[rows][:, columns],
        pairs.popularity(log.latest)[columns],
        pairs.typical_total,
        model.ridges_[0],
        model.history_,
        search.trials,
        warnings,
    )


def banned_mask(ids: Sequence[str], banned: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(frozenset(banned).__contains__, ids), bool, len(ids))


def _given(config: RecommenderConfig) -> dict[str, Any]:
    """The part of the job that decides what a search would choose."""
    return config.model_dump(include={*Settings._fields, "value", "exclude_seen"})


def warm_start_obstacle(config: RecommenderConfig, log: Log, parent: tuple[Factors, Factors]) -> str | None:
    """Why these factors cannot be a parent, if they cannot."""
    rows, columns = parent
    if (rows.name, columns.name) != (config.row, config.column):
        return f"the champion recommends {columns.name} to {rows.name}"
    if config.rank not in (None, rows.vectors.shape[1]):
        return f"the champion has rank {rows.vectors.shape[1]}, not {config.rank}"
    if set(columns.ids).isdisjoint(log.column_ids):
        return "the champion knows none of today's items"
    return None


def _inherited(config: RecommenderConfig, notes: dict[str, Any], pairs: int) -> Settings | None:
    """The parent's settings, while they still fit."""
    if notes["given"] == _given(config) and 1 / _STALE < pairs / notes["pairs"] < _STALE:
        return Settings(**notes["settings"])
    return None


class _Progress:
    """Runs the search and the final fit, saves them now and then, and picks them up again."""

    def __init__(
        self, directory: Path | None, config: RecommenderConfig, log: Log, parent: Sequence[Factors] | None
    ) -> None:
        digest = hashlib.sha256(config.model_dump_json(exclude={"threads"}).encode())
        arrays = [
            array
            for part in (log.train, log.validation)
            for array in (part.rows, part.columns, part.totals, part.weights)
        ]
        for array in [np.array(log.train.shape), *arrays, *(side.vectors for side in parent or ())]:
            digest.update(np.ascontiguousarray(array).data)
        self._group = log.train.group
        name = hashlib.sha256(np.concatenate(self._group.gather(np.frombuffer(digest.digest(), np.uint8))).data)
        # Each problem has its own folder, so that no other's checkpoint is ever taken up.
        self._directory = directory and directory / name.hexdigest()[:16]
        self._shards, self._saved = config.shards, time.monotonic()

    def search(self, search: Search, on_trial: Callable[[int], None]) -> None:
        folder = self._directory and self._directory / "search"
        if folder and (stored := read_checkpoint(folder)):
            search.trials = {Settings(*settings): score for settings, score in stored[0]["trials"]}
            search.best_factors = stored[1]
        self._group.expect_same_checkpoint(len(search.trials), self._directory)
        for _ in search.run():
            if folder and self._due():
                write_checkpoint(folder, {"trials": list(search.trials.items())}, search.best_factors, self._shards)
            on_trial(len(search.trials))
        if folder and self._group.is_chief:
            write_checkpoint(folder, {"trials": list(search.trials.items())}, search.best_factors, self._shards)

    def fit(self, model: WALS, on_sweep: Callable[[SweepResult], None]) -> None:
        folder = self._directory and self._directory / "fit"
        if folder and read_checkpoint(folder):
            model.restore(folder)
        self._group.expect_same_checkpoint(model.completed_steps_, self._directory)
        for result in model.sweeps():
            if folder and self._due():
                model.save(folder)
            on_sweep(result)

    def _due(self) -> bool:
        if not self._group.is_chief or time.monotonic() - self._saved < CHECKPOINT_SECONDS:
            return False
        self._saved = time.monotonic()
        return True
