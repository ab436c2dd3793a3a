"""Notices data that has stopped arriving."""

import datetime
import itertools
import statistics
from collections.abc import Sequence

from refit_components.data.config import DAY, seconds
from refit_components.data.files import DataFile
from refit_components.validation.config import ChecksConfig

_EPOCH = datetime.date(1970, 1, 1).toordinal()


def staleness(config: ChecksConfig, files: Sequence[DataFile], now: float) -> str | None:
    """Why the data seems to have stopped arriving, if it does.

    A dated file is as old as its date, and any other as its last change.
    """
    train = [file for file in files if file.split == "train"]
    arrivals = {file: (file.span - _EPOCH) * DAY if file.dated and file.span else file.modified for file in train}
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
    old = f"{age / DAY:,.0f} days" if age > 2 * DAY else f"{age / 3600:.1f} hours"
    return f"The data may have stopped arriving: the newest file, {newest.path}, is {old} old (checks.max_age)."
