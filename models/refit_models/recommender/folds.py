"""Divides a log into a past to retrieve from and a future to rank for, several times over."""

from collections.abc import Iterator

import numpy as np

from refit_models.recommender.lines import Lines

_LEAST_PAST = 0.2  # of the lines; a shorter past is too unlike the one that is served
_RANDOM_PARTS = 10


def folds(lines: Lines, horizon_days: float | None, repeats: bool, seed: int) -> Iterator[tuple[Lines, Lines]]:
    """With a horizon, the futures are stretches of that length, from the newest back.

    Without one they are random tenths: of the lines if `repeats` are to be recommended, and otherwise of the pairs.
    """
    if horizon_days is None or lines.days is None:
        units = np.arange(len(lines)) if repeats else np.unique(lines.pair_keys(), return_inverse=True)[1]
        parts = np.random.default_rng(seed).integers(_RANDOM_PARTS, size=len(lines))[units]
        for part in range(_RANDOM_PARTS):
            yield lines.take(parts != part), lines.take(parts == part)
        return
    stretches = (lines.day_range()[1] - lines.days) // horizon_days
    for stretch in np.unique(stretches):
        past = stretches > stretch
        if past.mean() < _LEAST_PAST and (stretch or not past.any()):
            return
        yield lines.take(past), lines.take(stretches == stretch)
