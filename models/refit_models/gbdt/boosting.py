"""A whole fit: find the number of rounds on held-out rows, then train the ensemble."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.batches import Fold, Placed, Rows, Stretch
from refit_models.gbdt.blocks import Table
from refit_models.gbdt.booster import Booster, Setup
from refit_models.gbdt.checkpoints import Checkpoints, Progress
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.defaults import Settled, settle
from refit_models.gbdt.ensemble import Ensemble
from refit_models.gbdt.forest import Forest
from refit_models.gbdt.newton import leaf_rule
from refit_models.gbdt.preparing import BlockMaker, set_up
from refit_models.gbdt.surveying import survey
from refit_models.group import ALONE, Group
from refit_models.slots import SlotLayout

OnRound = Callable[[int, float, float | None], None]

_FEWEST_VALIDATION_ROWS = 500  # with fewer, the best round is mostly noise, so cross-validation finds it


def fit(
    config: TreeConfig,
    train: Rows,
    validation: Rows | None = None,
    *,
    classes: int,
    on_round: OnRound | None = None,
    parent: Ensemble | None = None,
    checkpoints: str | Path | None = None,
    checkpoint_seconds: float = 30,
    group: Group = ALONE,
) -> Ensemble:
    """Trains an ensemble.

    Args:
        config: The settings.
        train: The rows, or batches of them that can be iterated more than once.
        validation: Rows for early stopping. If there are none or few, it holds out training rows in turn.
        classes: The number of classes, or 0 for regression.
        on_round: Gets each round's number from 1, and its mean training and validation losses. The final training
            after early stopping is not reported.
        parent: An ensemble to continue, for the same slots and ids. See `renumber`.
        checkpoints: A folder for progress. A fit with the same rows and settings goes on from there.
        checkpoint_seconds: The time between checkpoints.
        group: Workers that each call `fit` alike, with their own stretch of `train` and of `validation`. All get the
            ensemble of one worker with all the stretches in order, unless `examples_per_layer` is set.
    """
    if classes < 0 or classes == 1:
        raise InputError(f"A classifier needs at least two classes, and the labels have {classes}. Check the label.")
    tables = [train] if validation is None else [train, validation]
    found = survey(tables, classes, config.seed, group)
    counts, stretches, layout = found.counts, found.stretches, found.sample.slots.layout
    setup = set_up(settle(config, sum(counts), classes, layout), found, classes, parent, group)
    make_blocks = BlockMaker(setup, found.sample, sum(counts))
    del found
    config = setup.config

    splits = [(make_blocks(kept), make_blocks(held)) for kept, held in _splits(config, stretches, counts)]
    everything = splits[0][0] + splits[0][1]
    store = None
    if checkpoints is not None:
        arrays = (array for block in everything.blocks for array in block.contents())
        store = Checkpoints(checkpoints, checkpoint_seconds, setup, layout, arrays)
    progress = (store.load() if store else None) or Progress()
    if on_round:
        for index, losses in enumerate(progress.curve):
            on_round(index + 1, *losses)

    if not (config.early_stopping and config.train_on_validation):
        booster = _search(setup, splits, progress, on_round, store)
        return _ensemble(setup, layout, booster, progress.best_weights if config.early_stopping else booster.weights)
    if progress.searching:
        _search(setup, splits, progress, on_round, store if len(splits) == 1 else None)
        progress.searching = False
    rounds = round(progress.best_rounds * sum(counts) / splits[0][0].rows)  # more rows bear more rounds
    booster = Booster(setup, everything)
    if store:
        store.restore(booster)
    while len(booster.rounds) < len(setup.inherited) + min(rounds, config.trees):
        booster.step()
        if store:
            store.save_if_due(progress, booster)
    return _ensemble(setup, layout, booster, booster.weights)


def _splits(config: TreeConfig, tables: list[Stretch], counts: list[int]) -> list[tuple[Placed, Placed]]:
    """The pairs of training and validation rows."""
    given, rows = sum(counts[1:]), sum(counts)
    may_pool = config.train_on_validation and given < _FEWEST_VALIDATION_ROWS
    if not config.early_stopping or (given and not may_pool):
        return [(tables[0], tables[1] if given else [])]
    folds = 5 if rows < 20_000 else 10
    used = min(folds, math.ceil(2000 * folds / rows)) if config.train_on_validation else 1
    return [
        (Fold(tables, rows, i, folds, config.seed, False), Fold(tables, rows, i, folds, config.seed, True))
        for i in range(used)
    ]


def _search(
    setup: Setup,
    splits: Sequence[tuple[Table, Table]],
    progress: Progress,
    on_round: OnRound | None,
    store: Checkpoints | None,
) -> Booster:
    """Boosts all splits in step, and notes the round at which their validation loss is least. Returns the first run."""
    boosters = [Booster(setup, *split) for split in splits]
    config, first = setup.config, boosters[0]
    validates = first.validation.rows and (config.early_stopping or on_round)

    def mean_losses() -> tuple[float, float | None]:
        """On the training rows, if anybody listens, and on the validation rows."""
        totals = [
            (each.total_loss(each.train) if on_round else 0, each.total_loss(each.validation)) for each in boosters
        ]
        train, held = setup.group.sum(np.sum(totals, 0, np.float64)).tolist()
        train_weight, held_weight = (sum(table.weight for table in side) for side in zip(*splits, strict=True))
        return train / train_weight, held / held_weight if validates else None

    if store:
        store.restore(first)
    if config.early_stopping and progress.best_loss is None:
        progress.best_loss, progress.best_weights = mean_losses()[1], list(first.weights)
    for done in range(len(first.rounds) - len(setup.inherited), config.trees):
        if config.early_stopping and done - progress.best_rounds >= config.patience:
            break
        for booster in boosters:
            booster.step()
        loss, held = mean_losses() if validates or on_round else (0, None)
        if held is not None and progress.best_loss is not None and held < progress.best_loss:
            progress.best_rounds, progress.best_loss, progress.best_weights = done + 1, held, list(first.weights)
        if on_round:
            progress.curve.append((loss, held))
            on_round(done + 1, *progress.curve[-1])
        if store:
            store.save_if_due(progress, first)
    return first


def _ensemble(setup: Setup, layout: SlotLayout, booster: Booster, weights: Sequence[float]) -> Ensemble:
    """The booster's first rounds, as many as there are weights."""
    config = setup.config
    attempted = len(booster.rounds) * setup.outputs // leaf_rule(config, setup.outputs).outputs
    rounds = _averaged(booster.rounds, weights, len(setup.inherited), config.average_last)
    ensemble = Ensemble.of(layout, setup.features, rounds, booster.bias, attempted)
    return dataclasses.replace(ensemble, settings={name: getattr(config, name) for name in Settled.__annotations__})


def _averaged(rounds: Sequence[Forest], weights: Sequence[float], inherited: int, last: float | None) -> list[Forest]:
    """The mean of the last ensembles: of T rounds, round i ≥ s is scaled by (T − i) / (T − s)."""
    new = len(weights) - inherited
    count = max(1, min(new, 1 if last is None else last if isinstance(last, int) else round(last * new)))
    factors = np.minimum(1, np.arange(len(weights), 0, -1) / count) * weights
    return [trees.scaled(factor) for trees, factor in zip(rounds, factors, strict=False)]
