"""Proposes a split by time. A random one lets a model learn from the future, and reports more than it will achieve."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from refit_components.data.schema import inference
from refit_components.data.schema.profile import DATES
from refit_components.data.splits.newest import DAY
from refit_components.data.values.dates import parse_dates
from refit_models.errors import InputError
from refit_pipelines.init import guesses
from refit_pipelines.init.sample import Sample

_EVAL_SHARE, _MOST_GAPS = 0.1, 0.01
_NOT_OF_THE_EVENT = "birth|dob|born|expir|export|load|ingest|etl"
_OF_THE_EVENT = "time|date|day|^d[st]$|^ts$|event|creat|order|start"


def time_split(samples: Sequence[Sample], label: str | None = None) -> tuple[str, str] | None:
    """The column of `data.time` and the holdout, from samples of the files."""
    names = [name for name in samples[0].cells if name != label and not re.search(_NOT_OF_THE_EVENT, name, re.I)]
    for name in sorted(names, key=lambda name: not re.search(_OF_THE_EVENT, name, re.I)):
        if samples[0].statistics[name].count(*DATES) or guesses.is_numeric_time(samples[0], name):
            with contextlib.suppress(InputError):  # `init` warns of dates that it cannot read
                if holdout := _holdout(_seconds([sample for sample in samples if name in sample.cells], name)):
                    return name, holdout
    return None


def _seconds(samples: Sequence[Sample], name: str) -> np.ndarray:
    day_first = inference.day_is_first(sample.statistics[name] for sample in samples)
    parsed = (parse_dates(sample.cells[name], day_first).cast(pa.int64()).to_numpy(False) for sample in samples)
    return np.concatenate(list(parsed)).astype(float)


def _holdout(seconds: np.ndarray) -> str | None:
    """About a tenth of the rows, in whole weeks where there are enough. Most rows must be left for training."""
    if np.isnan(seconds).mean() > _MOST_GAPS:
        return None
    seconds = seconds[~np.isnan(seconds)]
    newest = np.quantile(seconds, 0.999, method="lower")  # past a mistyped year
    length = min(newest - np.quantile(seconds, 1 - _EVAL_SHARE), _EVAL_SHARE * (newest - seconds.min()))
    length = max(length, np.diff(np.unique(seconds[seconds <= newest])[-2:]).max(initial=0))
    for unit, size in (("d", DAY), ("h", 3600), ("m", 60)):
        count = max(math.ceil(length / size), 1)
        count = 7 * round(count / 7) if unit == "d" and count > 14 else count
        if (seconds <= newest - 2 * count * size).mean() >= 0.4:
            return f"{count}{unit}"
    return None
