"""Tries several settings on the same held-out rows, and chooses the best or a blend."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from refit_models.gbdt.boosting.blending import blended_rounds, choose_shares, mean_of_folds
from refit_models.gbdt.boosting.booster import BoostingSetup
from refit_models.gbdt.boosting.checkpoints import BoostingProgress
from refit_models.gbdt.boosting.holding_out import SearchRows
from refit_models.gbdt.boosting.stopping import OnRound, search_rounds
from refit_models.gbdt.boosting.tuning import Deadline, proposals
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.defaults import ResolvedTreeConfig, chosen_settings
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.tree.row_blocks import HeldOut

_MOST_TRIALS_KEPT = 6
_MOST_TREES_IN_A_BAG = 3000  # the time of a prediction grows with them
_ROUNDS_IN_A_BAG = 1.25  # of the best number for one fold's ensemble, since their mean overfits later

Member = dict[str, Any]
"""An ensemble to train: its `share` of a blend, its `rounds`, and its settings."""


class _Trial(NamedTuple):
    config: ResolvedTreeConfig
    rounds: int
    loss: float
    held_out: HeldOut
    trees: list[Forest]  # for a bag


class Selection(NamedTuple):
    members: list[Member]
    held_out: HeldOut
    """With the blend's scores."""
    bag: list[Forest] | None
    """The mean of the folds' own ensembles, if that is to be the model."""
    bias: np.ndarray
    attempted_rounds: int
    trials: int


def select(
    setup: BoostingSetup,
    rows: SearchRows,
    candidates: Sequence[ResolvedTreeConfig],
    given: TreeConfig,
    on_round: OnRound | None,
    progress: BoostingProgress,
) -> Selection:
    """The first candidate's rounds go to `on_round`.

    A lone candidate is tuned, and never blended.
    """
    trials: list[_Trial] = []
    attempts: list[tuple[int, np.ndarray]] = []

    def run(config: ResolvedTreeConfig, own: BoostingProgress, **options: Any) -> None:
        config = config.model_copy(update={"trees": setup.config.trees})  # as a warm start may have limited them
        booster = search_rounds(dataclasses.replace(setup, config=config), rows, own, **options)
        attempts.append((booster.copies * len(booster.rounds), booster.bias))
        trees = booster.rounds[: round(_ROUNDS_IN_A_BAG * own.best_rounds)]
        booster.restore(booster.rounds[: len(own.best_weights)], own.best_weights)
        trials.append(_Trial(config, own.best_rounds, own.best_loss or 0, booster.held_out(), trees))
        trials[:] = sorted(trials, key=lambda trial: trial.loss)[:_MOST_TRIALS_KEPT]

    deadline = Deadline(given.tune_minutes or 0, setup.group)
    run(candidates[0], progress, on_round=on_round)
    for config in candidates[1:]:
        run(config, BoostingProgress())
    for config in proposals(given, lambda: trials[0].config, deadline):
        run(config, BoostingProgress(), is_cut_off=deadline.has_passed)

    if len(candidates) == 1:
        del trials[1:]
    shares = choose_shares([trial.held_out for trial in trials], setup.loss, setup.group).tolist()
    chosen = [(trial, share) for trial, share in zip(trials, shares, strict=True) if share]
    members = [_member(trial, share, rows.kept_share, len(candidates) > 1) for trial, share in chosen]
    scores = np.sum([share * trial.held_out.scores for trial, share in chosen], 0)
    bag, size = None, sum(len(trees) for trial, _ in chosen for trees in trial.trees)
    if len(candidates) > 1 and rows.holds_out_every_row and size <= _MOST_TREES_IN_A_BAG:
        means = [[mean_of_folds(trees, setup.outputs, rows.folds) for trees in trial.trees] for trial, _ in chosen]
        bag = blended_rounds(means, [share for _, share in chosen])
    counts, biases = zip(*attempts, strict=True)
    return Selection(members, trials[0].held_out._replace(scores=scores), bag, biases[0], sum(counts), len(counts))


def _member(trial: _Trial, share: float, kept_share: float, is_blended: bool) -> Member:
    """More rows bear more rounds. A blend's rate, high for a quick search, is halved: no mean will smooth it."""
    settings, rounds = chosen_settings(trial.config), trial.rounds / kept_share
    del settings["trees"]
    if is_blended and (growth := trial.config.learning_rate_growth):
        settings |= {"learning_rate": trial.config.learning_rate / 2, "learning_rate_growth": growth / 2}
        rounds *= 2
    return {"share": share, "rounds": round(rounds), **settings}
