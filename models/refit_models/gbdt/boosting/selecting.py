"""Tries several settings on the same held-out rows, and chooses the best or a blend."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from refit_models.gbdt.boosting.blending import choose_shares
from refit_models.gbdt.boosting.booster import BoostingSetup
from refit_models.gbdt.boosting.checkpoints import BoostingProgress
from refit_models.gbdt.boosting.holding_out import SearchRows
from refit_models.gbdt.boosting.stopping import OnRound, search_rounds
from refit_models.gbdt.boosting.tuning import Deadline, proposals
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.defaults import ResolvedTreeConfig, chosen_settings
from refit_models.gbdt.tree.row_blocks import HeldOut

_MOST_TRIALS_KEPT = 6

Member = dict[str, Any]
"""An ensemble to train: its `share` of a blend, its `rounds`, and its settings."""


class _Trial(NamedTuple):
    config: ResolvedTreeConfig
    rounds: int
    loss: float
    held_out: HeldOut


def select(
    setup: BoostingSetup,
    rows: SearchRows,
    candidates: Sequence[ResolvedTreeConfig],
    given: TreeConfig,
    on_round: OnRound | None,
    progress: BoostingProgress,
) -> tuple[list[Member], HeldOut]:
    """The members, and their blend's scores of the held-out rows. The first candidate's rounds go to `on_round`.

    A lone candidate is tuned, and never blended.
    """
    trials: list[_Trial] = []

    def run(config: ResolvedTreeConfig, own: BoostingProgress, **options: Any) -> None:
        config = config.model_copy(update={"trees": setup.config.trees})  # as a warm start may have limited them
        booster = search_rounds(dataclasses.replace(setup, config=config), rows, own, **options)
        booster.restore(booster.rounds[: len(own.best_weights)], own.best_weights)
        trials.append(_Trial(config, own.best_rounds, own.best_loss or 0, booster.held_out()))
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
    members = [{"share": share, "rounds": trial.rounds, **chosen_settings(trial.config)} for trial, share in chosen]
    scores = np.sum([share * trial.held_out.scores for trial, share in chosen], 0)
    return members, trials[0].held_out._replace(scores=scores)
