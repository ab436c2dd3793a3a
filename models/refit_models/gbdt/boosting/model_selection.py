"""Model selection: trials of several settings on the same held-out rows, and the choice of the best or of a blend.

A *blend* is the weighted mean of the raw scores of ensembles with different settings, its *members*, which err in
different ways. A *bag* is a blend of the very ensembles that cross-validation grew, which needs no further training.
The trials are the defaults' candidates, and under `tune_minutes` random changes to the best so far.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from refit_models.core.group import Group
from refit_models.gbdt.boosting.booster import Booster, BoostingSetup, Callback
from refit_models.gbdt.boosting.checkpoints import BoostingProgress
from refit_models.gbdt.boosting.early_stopping import EarlyStopping, LearningCurve, OnRound, SearchRows
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.defaults import ResolvedTreeConfig, chosen_settings
from refit_models.gbdt.losses import BoostingLoss
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.tree.row_blocks import HeldOut

_MOST_TRIALS_KEPT = 6
_MOST_TREES_IN_A_BAG = 3000  # the time of a prediction grows with them
_ROUNDS_IN_A_BAG = 1.25  # of the best number for one fold's ensemble, since their mean overfits later
_PICKS = 6  # so a blend's shares are sixths
_CHANGE = 0.35  # the chance that tuning changes each setting
_DEEPEST = 8

Member = dict[str, Any]
"""An ensemble to train: its `share` of a blend, its `rounds`, and its settings."""


class _Trial(NamedTuple):
    """One set of settings after early stopping, at its best round."""

    config: ResolvedTreeConfig
    rounds: int
    loss: float
    held_out: HeldOut
    trees: list[Forest]  # by round, for a bag


class Selection(NamedTuple):
    """The outcome of the trials: the members to train, and the model itself if it is a bag."""

    members: list[Member]
    held_out: HeldOut
    """With the blend's scores."""
    bag: list[Forest] | None
    """The mean of the folds' own ensembles, if that is to be the model."""
    bias: np.ndarray
    attempted_rounds: int
    """Of all trials and folds."""
    trials: int


def select(
    setup: BoostingSetup,
    rows: SearchRows,
    candidates: Sequence[ResolvedTreeConfig],
    given: TreeConfig,
    on_round: OnRound | None,
    progress: BoostingProgress,
) -> Selection:
    """Tries the candidates, tunes the settings that `given` leaves unset, and gives the best trials their shares.

    The first candidate's rounds go to `on_round`, and its search to `progress`. A lone candidate is tuned, and never
    blended.
    """
    trials: list[_Trial] = []
    attempts: list[tuple[int, np.ndarray]] = []

    def run(config: ResolvedTreeConfig, own: BoostingProgress, *callbacks: Callback) -> None:
        config = config.model_copy(update={"trees": setup.config.trees})  # as a warm start may have limited them
        booster = rows.booster(dataclasses.replace(setup, config=config))
        booster.boost(config.trees, callbacks)
        attempts.append((booster.copies * len(booster.rounds), booster.bias))
        trees = booster.rounds[: round(_ROUNDS_IN_A_BAG * own.best_rounds)]
        booster.rewind(own.best_weights)
        trials.append(_Trial(config, own.best_rounds, own.best_loss or 0, booster.held_out(), trees))
        trials[:] = sorted(trials, key=lambda trial: trial.loss)[:_MOST_TRIALS_KEPT]

    deadline = Deadline(given.tune_minutes or 0, setup.group)
    curve = [LearningCurve(progress, on_round)] if on_round else []
    run(candidates[0], progress, *curve, EarlyStopping(progress))
    for config in candidates[1:]:
        own = BoostingProgress()
        run(config, own, EarlyStopping(own))
    for config in _proposals(given, lambda: trials[0].config, deadline):
        own = BoostingProgress()
        run(config, own, EarlyStopping(own), deadline)

    if len(candidates) == 1:
        del trials[1:]
    shares = choose_shares([trial.held_out for trial in trials], setup.loss, setup.group).tolist()
    chosen = [(trial, share) for trial, share in zip(trials, shares, strict=True) if share]
    members = [_member(trial, share, rows.kept_share, len(candidates) > 1) for trial, share in chosen]
    scores = np.sum([share * trial.held_out.scores for trial, share in chosen], 0)
    bag, size = None, sum(len(trees) for trial, _ in chosen for trees in trial.trees)
    # The folds' ensembles have between them learnt every row, so their mean can serve.
    if len(candidates) > 1 and rows.holds_out_every_row and size <= _MOST_TREES_IN_A_BAG:
        means = [[mean_of_folds(trees, setup.outputs, rows.folds) for trees in trial.trees] for trial, _ in chosen]
        bag = blended_rounds(means, [share for _, share in chosen])
    counts, biases = zip(*attempts, strict=True)
    return Selection(members, trials[0].held_out._replace(scores=scores), bag, biases[0], sum(counts), len(counts))


def _member(trial: _Trial, share: float, kept_share: float, is_blended: bool) -> Member:
    """A trial as an ensemble to train on all the rows.

    More rows bear more rounds. A blend's rate, which is high for a quick search, is halved: no mean over folds will
    smooth it.
    """
    settings, rounds = chosen_settings(trial.config), trial.rounds / kept_share
    del settings["trees"]
    if is_blended and (growth := trial.config.learning_rate_growth):
        settings |= {"learning_rate": trial.config.learning_rate / 2, "learning_rate_growth": growth / 2}
        rounds *= 2
    return {"share": share, "rounds": round(rounds), **settings}


def choose_shares(candidates: Sequence[HeldOut], loss: BoostingLoss, group: Group) -> np.ndarray:
    """Each candidate's share of a blend, by greedy selection with replacement (Caruana et al. 2004).

    It picks, again and again, the candidate that most improves the mean of those picked. The shares are coarse, so they
    follow little of the held-out rows' noise.
    """
    counts, total = np.zeros(len(candidates)), np.zeros_like(candidates[0].scores)
    for picked in range(1, _PICKS + 1):
        means = (one._replace(scores=(total + one.scores) / picked) for one in candidates)
        losses = group.all_reduce(np.array([mean.total_loss(loss)[0] for mean in means]))
        best = int(losses.astype(np.float32).argmin())  # rounded, or ties would fall by the number of workers
        counts[best] += 1
        total += candidates[best].scores
    return counts / _PICKS


def mean_of_folds(trees: Forest, outputs: int, folds: int) -> Forest:
    """A round of trees that grew side by side, as a round of their mean."""
    return dataclasses.replace(trees, outputs=trees.outputs % np.int32(outputs)).scaled(1 / folds)


def blended_rounds(members: Sequence[Sequence[Forest]], shares: Sequence[float]) -> list[Forest]:
    """The rounds of a blend. Round i has each member's round i, so that the first rounds are a model too."""
    scaled = ([trees.scaled(share) for trees in rounds] for rounds, share in zip(members, shares, strict=True))
    return [Forest.concatenate(trees) for trees in itertools.zip_longest(*scaled, fillvalue=Forest.empty())]


class Deadline(Callback):
    """The end of the time for tuning. It goes by the chief's clock, so that all workers agree."""

    def __init__(self, minutes: float, group: Group) -> None:
        self._start, self._seconds, self._group = monotonic(), 60 * minutes, group

    def has_passed(self) -> bool:
        elapsed = self._group.broadcast(np.array([monotonic() - self._start]))[0]
        return bool(elapsed >= self._seconds)

    def should_stop(self, booster: Booster) -> bool:
        return self.has_passed()


def _proposals(
    given: TreeConfig, best: Callable[[], ResolvedTreeConfig], deadline: Deadline
) -> Iterator[ResolvedTreeConfig]:
    """Random changes to the best settings so far, while the time lasts. Whatever `given` sets stays as it is."""
    random = np.random.default_rng([given.seed, 2])
    while not deadline.has_passed():
        start = best()
        free = {name: value for name, value in _neighbours(start, random).items() if getattr(given, name) is None}
        if not free:
            return
        if changes := {name: value for name, value in free.items() if random.random() < _CHANGE}:
            yield start.model_copy(update=changes)


def _neighbours(config: ResolvedTreeConfig, random: np.random.Generator) -> dict[str, Any]:
    """A random value near the present one, for each setting that tuning may change."""

    def scaled(value: float, spread: float, low: float = 0, high: float = np.inf) -> float:
        return float(f"{np.clip(value * spread ** random.uniform(-1, 1), low, high):.2g}")

    return {
        "max_depth": int(np.clip(config.max_depth + random.choice([-2, -1, 1, 2]), 1, _DEEPEST)),
        "oblivious": not config.oblivious,
        "learning_rate": scaled(config.learning_rate, 2, 0.005, 0.5),
        "l2": scaled(config.l2, 10),
        "min_child_weight": scaled(config.min_child_weight, 100),
        "feature_fraction": scaled(config.feature_fraction, 2, 0.1, 1),
        "feature_fraction_per_level": scaled(config.feature_fraction_per_level, 2.5, 0.05, 1),
        "random_thresholds": int(random.choice([2, 4, 8, 16, 64, 255])),
        "category_penalty": float(random.choice([0, 0.1, 0.3, 0.6, 1])),
    }
