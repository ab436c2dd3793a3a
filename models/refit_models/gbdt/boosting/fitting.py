"""A whole fit: find the number of rounds on held-out rows, then train the ensemble."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from refit_models.distributed.group import SINGLE_WORKER, Group
from refit_models.errors import InputError
from refit_models.gbdt.boosting.booster import Booster, BoostingSetup
from refit_models.gbdt.boosting.checkpoints import BoostingCheckpoints, BoostingProgress
from refit_models.gbdt.boosting.preparing import BlockMaker, set_up
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.data.batches import CrossValidationFold, PositionedBatches, TableShard, TrainingRows
from refit_models.gbdt.data.profiling import profile_tables
from refit_models.gbdt.defaults import ResolvedTreeConfig, resolve_defaults
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.tree.leaf_values import leaf_rule
from refit_models.gbdt.tree.row_blocks import BlockTable
from refit_models.slots import SlotLayout

OnRound = Callable[[int, float, float | None], None]

_FEWEST_VALIDATION_ROWS = 500  # with fewer, the best round is mostly noise, so cross-validation finds it
_HELD_OUT_ROWS = 2000  # cross-validation runs only as many folds as it takes to hold out this many rows


def fit(
    config: TreeConfig,
    train: TrainingRows,
    validation: TrainingRows | None = None,
    *,
    classes: int,
    on_round: OnRound | None = None,
    parent: Ensemble | None = None,
    checkpoints: str | Path | None = None,
    checkpoint_seconds: float = 30,
    group: Group = SINGLE_WORKER,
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
        group: Workers that each call `fit` alike, with their own shard of `train` and of `validation`. All get the
            ensemble of one worker with all the shards in order, unless `examples_per_layer` is set.
    """
    if classes < 0 or classes == 1:
        raise InputError(f"A classifier needs at least two classes, and the labels have {classes}. Check the label.")
    tables = [train] if validation is None else [train, validation]
    profile = profile_tables(tables, classes, config.seed, group)
    counts, shards, layout = profile.counts, profile.shards, profile.sample.slots.layout
    setup = set_up(resolve_defaults(config, sum(counts), classes, layout), profile, classes, parent, group)
    make_blocks = BlockMaker(setup, profile.sample, sum(counts))
    del profile  # frees the sample
    config = setup.config

    folds = [(make_blocks(kept), make_blocks(held)) for kept, held in _folds(config, shards, counts)]
    first_train, first_validation = folds[0]
    everything = first_train + first_validation
    store = None
    if checkpoints is not None:
        arrays = (array for block in everything.blocks for array in block.contents())
        store = BoostingCheckpoints(Path(checkpoints), checkpoint_seconds, setup, layout, arrays)
    progress = store.load() if store else BoostingProgress()
    if on_round:
        for index, losses in enumerate(progress.curve):
            on_round(index + 1, *losses)

    if not (config.early_stopping and config.train_on_validation):
        booster = _search_rounds(setup, folds, progress, on_round, store)
        return _ensemble(setup, layout, booster, progress.best_weights if config.early_stopping else booster.weights)
    if progress.searching:
        # A checkpoint holds one booster, so cross-validation goes without.
        _search_rounds(setup, folds, progress, on_round, store if len(folds) == 1 else None)
        progress.searching = False
    rounds = round(progress.best_rounds * sum(counts) / first_train.rows)  # more rows bear more rounds
    booster = Booster(setup, everything)
    if store:
        store.restore(booster)
    while len(booster.rounds) < len(setup.parent_rounds) + min(rounds, config.trees):
        booster.step()
        if store:
            store.save_if_due(progress, booster)
    return _ensemble(setup, layout, booster, booster.weights)


def _folds(
    config: TreeConfig, tables: list[TableShard], counts: list[int]
) -> list[tuple[PositionedBatches, PositionedBatches]]:
    """The pairs of training and validation rows."""
    rows, validation_rows = sum(counts), sum(counts[1:])
    may_pool = config.train_on_validation and validation_rows < _FEWEST_VALIDATION_ROWS
    if not config.early_stopping or (validation_rows and not may_pool):
        return [(tables[0], tables[1] if validation_rows else [])]
    parts = 5 if rows < 20_000 else 10
    parts_to_hold_out = min(parts, math.ceil(_HELD_OUT_ROWS * parts / rows)) if config.train_on_validation else 1
    return [
        (
            CrossValidationFold(tables, rows, index, parts, config.seed, held_out=False),
            CrossValidationFold(tables, rows, index, parts, config.seed, held_out=True),
        )
        for index in range(parts_to_hold_out)
    ]


def _search_rounds(
    setup: BoostingSetup,
    folds: Sequence[tuple[BlockTable, BlockTable]],
    progress: BoostingProgress,
    on_round: OnRound | None,
    store: BoostingCheckpoints | None,
) -> Booster:
    """Boosts all folds in step, and notes the round at which their validation loss is least. Returns the first run."""
    boosters = [Booster(setup, *fold) for fold in folds]
    config, first = setup.config, boosters[0]
    validates = first.validation.rows and (config.early_stopping or on_round)

    def mean_losses() -> tuple[float, float | None]:
        """On the training rows, if anybody listens, and on the validation rows."""
        totals = [
            (booster.total_loss(booster.train) if on_round else 0, booster.total_loss(booster.validation))
            for booster in boosters
        ]
        train, held = setup.group.all_reduce(np.sum(totals, 0, np.float64)).tolist()
        train_weight = sum(booster.train.weight for booster in boosters)
        held_weight = sum(booster.validation.weight for booster in boosters)
        return train / train_weight, held / held_weight if validates else None

    if store:
        store.restore(first)
    if config.early_stopping and progress.best_loss is None:
        progress.best_loss, progress.best_weights = mean_losses()[1], list(first.weights)
    for done in range(len(first.rounds) - len(setup.parent_rounds), config.trees):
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


def _ensemble(setup: BoostingSetup, layout: SlotLayout, booster: Booster, weights: Sequence[float]) -> Ensemble:
    """The booster's first rounds, as many as there are weights."""
    config = setup.config
    attempted = len(booster.rounds) * setup.outputs // leaf_rule(config, setup.outputs).outputs
    rounds = _averaged(booster.rounds, weights, len(setup.parent_rounds), config.average_last)
    ensemble = Ensemble.of(layout, setup.features, rounds, booster.bias, attempted)
    return dataclasses.replace(
        ensemble, settings={name: getattr(config, name) for name in ResolvedTreeConfig.__annotations__}
    )


def _averaged(
    rounds: Sequence[Forest], weights: Sequence[float], parent_rounds: int, last: float | None
) -> list[Forest]:
    """The mean of the last n ensembles: of T rounds, round i is scaled by min(1, (T − i) / n)."""
    new_rounds = len(weights) - parent_rounds
    if last is None:
        count = 1
    elif isinstance(last, int):
        count = last
    else:
        count = round(last * new_rounds)
    count = max(1, min(new_rounds, count))
    ensembles_with_round = np.arange(len(weights), 0, -1)  # T − i
    factors = np.minimum(1, ensembles_with_round / count) * weights
    return [trees.scaled(factor) for trees, factor in zip(rounds, factors, strict=False)]
