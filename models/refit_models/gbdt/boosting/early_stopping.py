"""Early stopping: boosts until the loss on held-out rows no longer falls.

Chooses the rows that early stopping goes by: the validation rows, or folds of all the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from refit_models.core.distributed.group import Group
from refit_models.gbdt.boosting.booster import Booster, BoostingSetup
from refit_models.gbdt.boosting.checkpoints import BoostingCheckpoints, BoostingProgress
from refit_models.gbdt.config import TreeConfig
from refit_models.gbdt.data.binned_rows import mixed
from refit_models.gbdt.tree.row_blocks import NO_ROWS, BlockTable

OnRound = Callable[[int, float, float | None], None]


def search_rounds(
    setup: BoostingSetup,
    rows: "SearchRows",
    progress: BoostingProgress,
    on_round: OnRound | None = None,
    store: BoostingCheckpoints | None = None,
    is_cut_off: Callable[[], bool] = lambda: False,
) -> Booster:
    """Notes the best round in `progress`. Without early stopping, it just adds `trees` rounds."""
    booster, config = Booster(setup, rows.train, rows.validation, rows.folds), setup.config
    validates = config.early_stopping or (rows.validation.rows and on_round)

    def mean_losses() -> tuple[float, float | None]:
        """On the training rows, if anybody listens, and on the held-out rows."""
        sums = np.array([booster.training_loss() if on_round else (0, 1), booster.held_out_loss()], np.float64)
        (train, train_weight), (held, held_weight) = setup.group.all_reduce(sums).tolist()
        return train / train_weight, held / held_weight if validates else None

    if store:
        store.restore(booster)
    if config.early_stopping and progress.best_loss is None:
        progress.best_loss, progress.best_weights = mean_losses()[1], list(booster.weights)
    for done in range(len(booster.rounds) - len(setup.parent_rounds), config.trees):
        if (config.early_stopping and done - progress.best_rounds >= config.patience) or is_cut_off():
            break
        booster.step()
        loss, held = mean_losses() if validates or on_round else (0, None)
        if held is not None and progress.best_loss is not None and held < progress.best_loss:
            progress.best_rounds, progress.best_loss, progress.best_weights = done + 1, held, list(booster.weights)
        if on_round:
            progress.curve.append((loss, held))
            on_round(done + 1, *progress.curve[-1])
        if store:
            store.save_if_due(progress, booster)
    if not config.early_stopping:
        progress.best_rounds, progress.best_weights = config.trees, list(booster.weights)
    return booster


ValidationKind = Literal["chosen", "later", "random"]
"""How the validation rows differ from the others: as the user knows, by their time, or not at all."""

_MOST_ROWS_FOR_ALL_FOLDS = 50_000
_FEWEST_VALIDATION_ROWS = 500  # with fewer, the best round is mostly noise, so cross-validation finds it
_HELD_OUT_ROWS = 2000  # cross-validation runs only as many folds as it takes to hold out this many rows
_MOST_HELD_OUT_ROWS = 25_000
_PARTS_NOT_WORTH_A_FIT = 20  # to hold out one of this many costs less in loss than a second fit is worth
_SKETCH = 20_000  # the smallest keys, from which their number is estimated
_MOST_REPEATS = 10  # on average; beyond that, like rows are the nature of the table, and new rows will be like them too


@dataclass(frozen=True)
class SearchRows:
    train: BlockTable
    validation: BlockTable = NO_ROWS
    folds: int = 0
    """If any, so many ensembles grow side by side on `train`, each without the rows of its fold."""
    kept_share: float = 1.0
    """The share of all the rows that an ensemble learns."""

    @property
    def holds_out_every_row(self) -> bool:
        return self.folds * (1 - self.kept_share) > 0.999

    @property
    def is_nearly_everything(self) -> bool:
        return bool(self.folds) and self.kept_share >= 1 - 1 / _PARTS_NOT_WORTH_A_FIT


def hold_out(
    config: TreeConfig, train: BlockTable, validation: BlockTable, kind: ValidationKind, blends: bool, group: Group
) -> SearchRows:
    """A small table's blend takes all five folds, as their ensembles may become the model."""
    everything = train + validation
    rows = everything.rows
    all_folds = blends and rows < _MOST_ROWS_FOR_ALL_FOLDS
    is_pooled = kind != "later" and (validation.rows < _FEWEST_VALIDATION_ROWS or (all_folds and kind == "random"))
    if not config.early_stopping or (validation.rows and not (is_pooled and config.train_on_validation)):
        return SearchRows(train, validation, kept_share=train.rows / rows)
    parts = 5 if rows < 20_000 or all_folds else max(10, rows // _MOST_HELD_OUT_ROWS)
    needed = parts if all_folds else min(parts, math.ceil(_HELD_OUT_ROWS * parts / rows))
    folds = needed if config.train_on_validation else 1
    for block, part_of_row in zip(everything.blocks, _parts(everything, parts, config.seed, group), strict=True):
        block.assign_folds(np.minimum(part_of_row, folds).astype(np.uint8))
    return SearchRows(everything, folds=folds, kept_share=1 - 1 / parts)


def _parts(table: BlockTable, parts: int, seed: int, group: Group) -> list[np.ndarray]:
    """Each block's rows' parts. Rows stay together that share a key, or else that the trees cannot tell apart."""
    salt = mixed(np.array([seed], np.uint64))
    has_keys = group.all_reduce(np.array([sum(block.keys is None for block in table.blocks)], np.int64))[0] == 0
    keys = [mixed((block.keys if has_keys else block.content_keys()) + salt) for block in table.blocks]
    smallest = _smallest(keys, table.rows, group)
    distinct = len(smallest) if len(smallest) < _SKETCH else _SKETCH * 2.0**64 / float(smallest[-1])
    if distinct < (2 if has_keys else table.rows / _MOST_REPEATS):
        keys = [mixed(block.positions() + salt) for block in table.blocks]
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
