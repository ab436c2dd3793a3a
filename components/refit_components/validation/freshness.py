"""Notices data that has stopped arriving."""

import itertools
import statistics
from collections.abc import Iterable, Sequence

from refit_components.data.config import DAY, EPOCH, seconds
from refit_components.data.files import DataFile
from refit_components.data.spec import LogSpec
from refit_components.validation.config import ChecksConfig


def staleness(config: ChecksConfig, files: Sequence[DataFile], now: float) -> str | None:
    """Why the data seems to have stopped arriving, if it does.

    A dated file is as old as its date, and any other as its last change.
    """
    if not (train := [file for file in files if file.split == "train"]):
        return None
    arrivals = {file: (file.span - EPOCH) * DAY if file.dated and file.span else file.modified for file in train}
    newest = max(arrivals, key=arrivals.__getitem__)
    if config.max_age:
        limit = float(seconds(config.max_age))
    elif newest.span is not None:
        distances = [later - earlier for earlier, later in itertools.pairwise(sorted(set(arrivals.values())))]
        limit = 3 * max(statistics.median(distances or [0]), DAY)
    else:
        return None
    if (age := now - arrivals[newest]) <= limit:
        return None
    return f"The data may have stopped arriving: the newest file, {newest.path}, is {_age(age)} old (checks.max_age)."


def stopped_log(config: ChecksConfig, logs: Iterable[LogSpec], now: float) -> str | None:
    """Why a log seems to have stopped arriving, if one does. It names the one that has been silent longest."""
    for log in sorted(logs, key=lambda log: log.newest):
        if (age := now - log.newest) > (seconds(config.max_age) if config.max_age else log.patience):
            return f"The log {log.name} may have stopped arriving: its last event is {_age(age)} old (checks.max_age)."
    return None


def _age(age: float) -> str:
    return f"{age / DAY:,.0f} days" if age > 2 * DAY else f"{age / 3600:.1f} hours"
