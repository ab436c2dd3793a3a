"""Divides a log into a past to retrieve from and a future to rank for, several times over."""

from collections.abc import Iterator

import numpy as np

from refit_models.recommender.lines import Lines

_LEAST_PAST = 0.2  # of the lines; a shorter past is too unlike the one that is served
_RANDOM_PARTS = 16


def folds(lines: Lines, horizon_days: float | None, repeats: bool, seed: int) -> Iterator[tuple[Lines, Lines]]:
    """With a horizon, the futures are stretches of that length, from the newest back.

    Without one, random parts stand for the stretches: of the lines if `repeats` are wanted, and otherwise of the pairs.
    There too no past holds a newer future. If it did, a ranker could learn which pairs occur in no future, and so look
    good on the newest folds while it buries the pairs that are still to come.
    """
    if horizon_days is None or lines.days is None:
        units = np.arange(len(lines)) if repeats else np.unique(lines.pair_keys(), return_inverse=True)[1]
        stretches = np.random.default_rng(seed).integers(_RANDOM_PARTS, size=len(lines))[units]
    else:
        stretches = (lines.day_range()[1] - lines.days) // horizon_days
    for stretch in np.unique(stretches):
        past = stretches > stretch
        if past.mean() < _LEAST_PAST and (stretch or not past.any()):
            return
        yield lines.take(past), lines.take(stretches == stretch)
