"""Early stopping, which ends boosting when the loss on held-out rows no longer falls, and the choice of those rows.

They are the validation rows where there are enough. Otherwise all the rows are cut into parts for cross-validation, and
each *fold* holds out one part.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from refit_models.core.group import Group
from refit_models.gbdt.boosting.booster import Booster, BoostingSetup, Callback
from refit_models.gbdt.boosting.checkpoints import BoostingProgress
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.data.binned_rows import content_keys, hashed
from refit_models.gbdt.defaults import MANY_ROWS
from refit_models.gbdt.tree.row_blocks import NO_ROWS, BlockTable

OnRound = Callable[[int, float, float | None], None]
"""Takes a round's number from 1, its mean training loss, and its mean held-out loss if there is one."""


ValidationKind = Literal["chosen", "later", "random"]
"""How the validation rows differ from the others: as the user knows, by their time, or not at all."""

_MOST_ROWS_FOR_ALL_FOLDS = 50_000
_FEWEST_VALIDATION_ROWS = 500  # with fewer, the best round is mostly noise, so cross-validation finds it
_HELD_OUT_ROWS = 2000  # cross-validation runs only as many folds as it takes to hold out this many rows
_MOST_HELD_OUT_ROWS = 25_000
_PARTS_NOT_WORTH_A_FIT = 20  # to hold out one of this many costs less in loss than a second fit is worth
_SKETCH = 20_000  # the smallest keys, from which their number is estimated
_MOST_REPEATS = 10  # on average; beyond that, like rows are the nature of the table, and new rows will be like them too


class LearningCurve(Callback):
    """Adds each round's losses to `progress.curve`, and reports them."""

    def __init__(self, progress: BoostingProgress, on_round: OnRound) -> None:
        self._progress, self._on_round = progress, on_round

    def after_round(self, booster: Booster) -> None:
        self._progress.curve.append(booster.mean_losses())
        self._on_round(booster.new_rounds, *self._progress.curve[-1])


class EarlyStopping(Callback):
    """Notes the round with the least held-out loss in `progress`, and stops `patience` rounds after it."""

    def __init__(self, progress: BoostingProgress) -> None:
        self._progress = progress

    def before_boosting(self, booster: Booster) -> None:
        progress = self._progress
        if progress.best_loss is None:  # no round at all may be best, as after a warm start
            progress.best_loss, progress.best_weights = booster.mean_held_out_loss(), list(booster.weights)

    def should_stop(self, booster: Booster) -> bool:
        return booster.new_rounds - self._progress.best_rounds >= booster.setup.config.patience

    def after_round(self, booster: Booster) -> None:
        progress, rounds = self._progress, booster.new_rounds
        # A `LearningCurve` that ran first has already paid for this round's loss.
        loss = progress.curve[-1][1] if len(progress.curve) == rounds else booster.mean_held_out_loss()
        assert loss is not None and progress.best_loss is not None
        if loss < progress.best_loss:
            progress.best_rounds, progress.best_loss, progress.best_weights = rounds, loss, list(booster.weights)


@dataclass(frozen=True)
class SearchRows:
    """The rows on which the number of rounds, and any other settings, are searched for."""

    train: BlockTable
    validation: BlockTable = NO_ROWS
    folds: int = 0
    """If any, so many ensembles grow side by side on `train`, each without the rows of its fold."""
    kept_share: float = 1.0
    """The share of all the rows that an ensemble learns."""

    def booster(self, setup: BoostingSetup) -> Booster:
        """A new booster on these rows."""
        return Booster(setup, self.train, self.validation, self.folds)

    @property
    def holds_out_every_row(self) -> bool:
        return self.folds * (1 - self.kept_share) > 0.999

    @property
    def is_nearly_everything(self) -> bool:
        """Whether a fold learns so much of the rows that a second fit on all of them would not pay."""
        return bool(self.folds) and self.kept_share >= 1 - 1 / _PARTS_NOT_WORTH_A_FIT


def pools_validation(config: TreeConfig, rows: Sequence[int], kind: ValidationKind, blends: bool) -> bool:
    """Whether the validation rows join the others, for cross-validation. `rows` counts those of each table.

    Later ones never do: the model would learn their future.
    """
    is_few = rows[-1] < _FEWEST_VALIDATION_ROWS or (_takes_all_folds(sum(rows), blends) and kind == "random")
    return config.early_stopping and config.train_on_validation and kind != "later" and is_few


def _takes_all_folds(rows: int, blends: bool) -> bool:
    """A small table's blend takes all five folds, as their ensembles may become the model."""
    return blends and rows < _MOST_ROWS_FOR_ALL_FOLDS


def hold_out(config: TreeConfig, train: BlockTable, validation: BlockTable, blends: bool, group: Group) -> SearchRows:
    """Chooses the held-out rows: those of `validation`, or else folds, which it tells the blocks of `train`."""
    rows = train.rows + validation.rows
    if validation.rows or not config.early_stopping:
        return SearchRows(train, validation, kept_share=train.rows / rows)
    all_folds = _takes_all_folds(rows, blends)
    fewest_parts = _PARTS_NOT_WORTH_A_FIT if rows >= MANY_ROWS else 10
    parts = 5 if rows < 20_000 or all_folds else max(fewest_parts, rows // _MOST_HELD_OUT_ROWS)
    needed = parts if all_folds else min(parts, math.ceil(_HELD_OUT_ROWS * parts / rows))
    folds = needed if config.train_on_validation else 1
    for block, part_of_row in zip(train.blocks, _parts(train, parts, config.seed, group), strict=True):
        block.assign_folds(np.minimum(part_of_row, folds).astype(np.uint8))
    return SearchRows(train, folds=folds, kept_share=1 - 1 / parts)


def _parts(table: BlockTable, parts: int, seed: int, group: Group) -> list[np.ndarray]:
    """The part of each row, block by block.

    Rows stay together that share a key, or else that the trees cannot tell apart.
    """
    salt = hashed(np.array([seed], np.uint64))
    has_keys = group.all_reduce(np.array([sum(block.keys is None for block in table.blocks)], np.int64))[0] == 0
    keys = [hashed((block.keys if has_keys else content_keys(block.rows)) + salt) for block in table.blocks]
    smallest = _smallest(keys, table.rows, group)
    # The k-th smallest of n uniform keys lies near k / n of their range, which gives n.
    distinct = len(smallest) if len(smallest) < _SKETCH else _SKETCH * 2.0**64 / float(smallest[-1])
    # With so few distinct keys, rows go by their positions instead.
    if distinct < (2 if has_keys else table.rows / _MOST_REPEATS):
        keys = [hashed(block.positions() + salt) for block in table.blocks]
        smallest = _smallest(keys, table.rows, group)
    if len(smallest) < _SKETCH:  # few keys are dealt out in turn, which leaves no part empty by chance
        return [np.searchsorted(smallest, own) % parts for own in keys]
    return [own.astype(np.uint32) % np.uint32(parts) for own in keys]


def _smallest(keys: list[np.ndarray], rows: int, group: Group) -> np.ndarray:
    """Up to `_SKETCH` distinct keys of all workers, ascending. A low limit mostly spares sorting them all."""
    for share in (2 * _SKETCH / rows, 1):
        limit = np.uint64(min(int(share * 2**64), 2**64 - 1))
        own = np.unique(np.concatenate([np.zeros(0, np.uint64), *(some[some <= limit] for some in keys)]))[:_SKETCH]
        found = np.unique(np.concatenate(group.all_gather(own.view(np.int64))).view(np.uint64))[:_SKETCH]
        if len(found) == _SKETCH or share >= 1:
            break
    return found
