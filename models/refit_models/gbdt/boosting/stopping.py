"""Early stopping: boosts until the loss on held-out rows no longer falls."""

from collections.abc import Callable

import numpy as np

from refit_models.gbdt.boosting.booster import Booster, BoostingSetup
from refit_models.gbdt.boosting.checkpoints import BoostingCheckpoints, BoostingProgress
from refit_models.gbdt.boosting.holding_out import SearchRows

OnRound = Callable[[int, float, float | None], None]


def search_rounds(
    setup: BoostingSetup,
    rows: SearchRows,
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
