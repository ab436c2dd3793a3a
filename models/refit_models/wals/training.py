"""Trains a recommender: chooses its settings, then fits on train plus validation."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from refit_models.core.errors import InputError
from refit_models.training.checkpoints import Checkpointer
from refit_models.wals.checkpoints import search_and_fit_checkpointers
from refit_models.wals.config import RecommenderConfig
from refit_models.wals.factors import Factors
from refit_models.wals.interactions import InteractionLog, Interactions
from refit_models.wals.ranking import banned_mask
from refit_models.wals.ratings import Biases
from refit_models.wals.recommender import Recommender
from refit_models.wals.search import MIN_VALIDATION_USERS, SettingsSearch
from refit_models.wals.settings import TunedSettings
from refit_models.wals.solver.estimator import WALS, SweepResult
from refit_models.wals.warm_start import inherited_settings, settings_notes

CHECKPOINT_SECONDS = 20.0
_COLD_SWEEPS, _WARM_SWEEPS = 24, 8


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
    """Resumes from `checkpoints` if the same training left one there.

    A warm start begins from `parent`, which `decide_warm_start` must have accepted. Workers whose interactions are
    `sharded` among them all get the same recommender. Given `settings`, it searches for none.
    """
    if not (config.explicit or log.train.global_sum(log.train.totals > 0)):
        raise InputError(
            f"No pair of {config.row} and {config.column} in the training rows has a positive total, so there is "
            "nothing to recommend. Check data.where and model.value, or give more data."
        )
    pairs = Interactions.combine([log.train, log.validation]).normalized()
    warnings = []
    search_checkpointer = fit_checkpointer = None
    if checkpoints:
        search_checkpointer, fit_checkpointer = search_and_fit_checkpointers(
            checkpoints, config, log, parent or (), CHECKPOINT_SECONDS
        )

    # The settings are the parent's if they still fit, and are otherwise searched for or estimated.
    search_config = config.model_copy(update={"rank": parent[0].vectors.shape[1]}) if parent else config
    banned = banned_mask(log.column_ids, config)
    search = SettingsSearch(search_config, log.train.normalized(), log.validation, log.side, banned)
    inherited = inherited_settings(config, parent[0].notes, pairs.count) if parent else None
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
    notes = parent[0].notes if parent and inherited == settings else settings_notes(config, settings, pairs.count)

    # The final fit starts from the parent's factors, or from those of the best trial, or at random.
    factors = search.best_factors
    if parent:
        factors = {"row_factors": parent[0].lookup(log.row_ids), "column_factors": parent[1].lookup(log.column_ids)}
    sweeps = config.max_sweeps or (_WARM_SWEEPS if factors else _COLD_SWEEPS)
    solver = settings.start_solver(config, pairs, log.side, sweeps, factors)
    _run_fit(solver, fit_checkpointer, on_sweep)

    # Ids that occur only in an eval file are no part of the model.
    known_pairs = pairs if log.withheld is None else Interactions.combine([pairs, log.withheld])
    seen = known_pairs.seen_by_all()
    rows = np.flatnonzero(np.diff(seen.indptr))
    is_known = np.bincount(seen.indices, minlength=seen.shape[1]) > 0
    if log.side.item_features is not None:
        is_known |= np.diff(log.side.item_features.indptr) > 0
    columns = np.flatnonzero(is_known)
    row_ids = np.array(log.row_ids, object)[rows].tolist()
    column_ids = np.array(log.column_ids, object)[columns].tolist()
    faded, biases = pairs.faded(settings.half_life_days), None
    if config.explicit:
        whole = Biases.of(faded)
        biases = Biases(whole.mean, whole.rows[rows], whole.columns[columns])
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
        trials=search.trials,
        warnings=warnings,
    )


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
