"""Trains a recommender's first stage: chooses the settings, then fits WALS on train plus validation.

A warm start takes the champion's factors and, while they still fit the data, its settings. The search and the fit each
keep a checkpoint, from which a run that was killed resumes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from refit_models.core import migrations
from refit_models.core.errors import InputError
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.factorization import Biases, TunedSettings
from refit_models.recommender.interactions import InteractionLog, Interactions
from refit_models.recommender.model import Recommender
from refit_models.recommender.search import MIN_VALIDATION_USERS, SettingsSearch
from refit_models.recommender.top_k import banned_mask
from refit_models.training.checkpoints import Checkpointer, run_fingerprint
from refit_models.training.warm_start import WarmStart
from refit_models.wals.estimator import WALS, SweepResult
from refit_models.wals.factors import Factors

CHECKPOINT_SECONDS = 20.0
_COLD_SWEEPS, _WARM_SWEEPS = 24, 8

_MAX_SIZE_RATIO = 1.3  # settings are searched again once the data has grown or shrunk by this factor


def train_recommender(
    config: RecommenderConfig,
    log: InteractionLog,
    *,
    parent: tuple[Factors, Factors] | None = None,
    settings: TunedSettings | None = None,
    checkpoints: Path | None = None,
    on_trial: Callable[[int], None] = lambda _: None,
    on_sweep: Callable[[SweepResult], None] = lambda _: None,
) -> Recommender:
    """Trains the first stage on a log. In a group, every worker gives its own users' pairs and gets the same result.

    - `parent`: the users' and the items' factors to start from, which `decide_warm_start` must have accepted.
    - `settings`: those of an earlier run, which a final fit repeats. There is then no search.
    - `checkpoints`: a folder. Training resumes from it if the same run left a checkpoint there.
    - `on_trial`, `on_sweep`: are called after each trial of the search, and after each sweep of the fit.
    """
    if not (config.explicit or log.train.global_sum(log.train.totals > 0)):
        raise InputError(
            f"No pair of {config.row} and {config.column} in the training rows has a positive total, so there is "
            "nothing to recommend. Check data.where and model.value, or give more data."
        )
    pairs = Interactions.combine([log.train, log.validation]).normalized()
    warnings = []
    search_checkpointer, fit_checkpointer = (
        _checkpointers(checkpoints, config, log, parent or ()) if checkpoints else (None, None)
    )

    # The settings are the parent's if they still fit, and are otherwise searched for or estimated.
    search_config = config.model_copy(update={"rank": parent[0].vectors.shape[1]}) if parent else config
    banned = banned_mask(log.column_ids, config)
    search = SettingsSearch(search_config, log.train.normalized(), log.validation, log.side, banned, log.starts)
    inherited = _inherited_settings(config, parent[0].notes, pairs.count) if parent else None
    if not (settings or inherited) and search.free_settings:
        if len(search.users) >= MIN_VALIDATION_USERS:
            # The search never starts from the parent, which has learned from today's validation rows.
            _run_search(search, search_checkpointer, on_trial)
        else:
            warnings.append(
                f"Only {len(search.users)} users can be judged on validation, too few to search for settings, so they "
                "were estimated from the size of the data."
            )
    settings = settings or inherited or search.best
    # Inherited settings keep the size of the data at their search, so that slow growth also leads to a new one.
    notes = parent[0].notes if parent and inherited == settings else _settings_notes(config, settings, pairs.count)

    # The final fit starts from the parent's factors, or from those of the best trial, or at random.
    factors = search.best_factors
    if parent:
        factors = {"row_factors": parent[0].lookup(log.row_ids), "column_factors": parent[1].lookup(log.column_ids)}
    sweeps = config.max_sweeps or (_WARM_SWEEPS if factors else _COLD_SWEEPS)
    solver = settings.start_solver(config, pairs, log.side, sweeps, factors)
    _run_fit(solver, fit_checkpointer, on_sweep)
    return _assemble(config, log, pairs, settings, solver, notes, search.trials, warnings)


def decide_warm_start(
    config: RecommenderConfig, log: InteractionLog, parent: tuple[Factors, Factors] | None
) -> WarmStart[tuple[Factors, Factors]]:
    """Decides whether a run can start from `parent`, the champion's factors of users and of items."""

    def cold_reason(factors: tuple[Factors, Factors]) -> str | None:
        rows, columns = factors
        if (rows.name, columns.name) != (config.row, config.column):
            return f"the champion recommends {columns.name} to {rows.name}"
        if bool(rows.notes["given"].get("explicit")) != bool(config.explicit):
            return "only one of the champion and this job predicts ratings"
        if config.rank not in (None, rows.vectors.shape[1]):
            return f"the champion has rank {rows.vectors.shape[1]}, not {config.rank}"
        if set(columns.ids).isdisjoint(log.column_ids):
            return "the champion knows none of today's items"
        return None

    return WarmStart.decide(parent, cold_reason)


def _inherited_settings(config: RecommenderConfig, notes: dict[str, Any], pair_count: int) -> TunedSettings | None:
    """Returns the settings in the parent's `notes`, if they still fit the job and the size of the data."""
    size_ratio = pair_count / notes["pairs"]
    is_same_job = migrations.upgrade_search_inputs(notes["given"]) == _search_inputs(config)
    if is_same_job and 1 / _MAX_SIZE_RATIO < size_ratio < _MAX_SIZE_RATIO:
        return TunedSettings(**notes["settings"])
    return None


def _settings_notes(config: RecommenderConfig, settings: TunedSettings, pair_count: int) -> dict[str, Any]:
    """Returns what `_inherited_settings` needs to know in a later run. It is stored with the users' factors."""
    return {"settings": settings._asdict(), "given": _search_inputs(config), "pairs": pair_count}


def _search_inputs(config: RecommenderConfig) -> dict[str, Any]:
    """Returns the part of the job that decides what a search would choose."""
    weights = "value", "event_weights", "row_weights", "column_weights"
    return config.model_dump(include={*TunedSettings._fields, *weights, "explicit", "exclude_seen"}, exclude_none=True)


def _checkpointers(
    folder: Path, config: RecommenderConfig, log: InteractionLog, parent: Sequence[Factors]
) -> tuple[Checkpointer, Checkpointer]:
    """Returns the checkpointer of the search, and that of the final fit.

    Each problem has a subfolder of its own, so that runs which share `folder` keep their checkpoints.
    """
    group, pairs = log.train.group, (*log.train.arrays, *log.validation.arrays)
    arrays = np.array(log.train.shape), *pairs, *(side.vectors for side in parent), *log.side.arrays
    fingerprint = run_fingerprint(config.model_dump_json(exclude={"threads"}), arrays, group)
    search, fit = (
        Checkpointer(folder / fingerprint / stage / "checkpoint.npz", fingerprint, group, seconds=CHECKPOINT_SECONDS)
        for stage in ("search", "fit")
    )
    return search, fit


def _run_search(search: SettingsSearch, checkpointer: Checkpointer | None, on_trial: Callable[[int], None]) -> None:
    if checkpointer and (checkpoint := checkpointer.load()):
        search.set_state(checkpoint)
    for _ in search.run():
        if checkpointer and checkpointer.is_due():
            checkpointer.save(*search.get_state())
        on_trial(len(search.trials))
    if checkpointer:  # so that a run which is killed in the final fit does not search again
        checkpointer.save(*search.get_state())


def _run_fit(solver: WALS, checkpointer: Checkpointer | None, on_sweep: Callable[[SweepResult], None]) -> None:
    if checkpointer and (checkpoint := checkpointer.load()):
        solver.set_state(checkpoint)
    for result in solver.sweeps():
        if checkpointer and checkpointer.is_due():
            checkpointer.save(*solver.get_state())
        on_sweep(result)


def _assemble(
    config: RecommenderConfig,
    log: InteractionLog,
    pairs: Interactions,
    settings: TunedSettings,
    solver: WALS,
    notes: dict[str, Any],
    trials: dict[TunedSettings, float],
    warnings: list[str],
) -> Recommender:
    """Gathers all that is served from the `solver`, which was fitted on `pairs`, and from the log."""
    # Ids that occur only in an eval file are no part of the model.
    known_pairs = pairs if log.withheld is None else Interactions.combine([pairs, log.withheld])
    seen = known_pairs.seen_by_all()
    rows = np.flatnonzero(np.diff(seen.indptr))
    is_known = np.bincount(seen.indices, minlength=seen.shape[1]) > 0
    if log.side.item_features is not None:
        # An item of the catalogue is served even without a pair, with the factors that its features predict.
        is_known |= np.diff(log.side.item_features.indptr) > 0
    columns = np.flatnonzero(is_known)
    row_ids = np.array(log.row_ids, object)[rows].tolist()
    column_ids = np.array(log.column_ids, object)[columns].tolist()
    decayed, biases = pairs.decayed(settings.half_life_days), None
    if config.explicit:
        whole = Biases.of(decayed)
        biases = Biases(whole.mean, whole.rows[rows], whole.columns[columns], whole.scale)
    pair_weights = np.full(seen.shape[1], np.mean(log.side.row_weights) * log.side.column_weights, np.float32)
    # What it takes to project an item that comes after training.
    column_notes = {
        "ridge": dataclasses.asdict(solver.ridges_[1]),
        "typical_total": pairs.typical_total,
        "weight": log.side.mean_weight,
    }
    buyers = pairs.group.all_reduce(np.bincount(pairs.columns, minlength=seen.shape[1]))
    seen = seen[rows][:, columns].sorted_indices()
    return Recommender(
        config=config,
        settings=settings,
        rows=Factors(config.row, row_ids, solver.row_factors_[rows], notes),
        columns=Factors(config.column, column_ids, solver.column_factors_or_priors()[columns], column_notes),
        seen=seen.astype(bool),
        seen_is_liked=seen.data == 2,
        popularity=pairs.popularity(log.latest)[columns],
        buyers=buyers[columns],
        biases=biases,
        pair_weights=pair_weights[columns],
        typical_total=pairs.typical_total,
        ridge=solver.ridges_[0],
        history=solver.history_,
        trials=trials,
        warnings=warnings,
    )
