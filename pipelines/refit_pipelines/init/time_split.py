"""Proposes a split by time. A random one lets a model learn from the future, and reports more than it will achieve."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from refit_components.data import inference
from refit_components.data.inference import DATES
from refit_components.data.values.dates import DAY, parse_dates
from refit_models.core.errors import InputError
from refit_pipelines.init import guesses
from refit_pipelines.init.draft import Draft
from refit_pipelines.init.sample import Sample

_EVAL_SHARE, _MOST_GAPS = 0.1, 0.05
_NO_TIME_OF_THE_ROW = "birth|dob|born|expir|export|load|ingest|etl"
_OF_A_CUSTOMER = "last|first|sign.?up|join|regist|since|hire"
_OF_THE_EVENT = "time|date|day|^d[st]$|^ts$|event|creat|order|start"


def propose_time_split(draft: Draft, samples: Sequence[Sample], label: str | None) -> None:
    """`samples` are of the training files."""
    sample, holdouts = samples[0], {}
    for name in sample.cells:
        is_time = sample.statistics[name].count(*DATES) or guesses.is_numeric_time(sample, name)
        if is_time and name != label and not re.search(_NO_TIME_OF_THE_ROW, name, re.I):
            with contextlib.suppress(InputError):  # `init` warns of dates that it cannot read
                holdouts[name] = _holdout(_seconds([one for one in samples if name in one.cells], name))
    names = sorted(
        filter(holdouts.get, holdouts),
        key=lambda name: (bool(re.search(_OF_A_CUSTOMER, name, re.I)), not re.search(_OF_THE_EVENT, name, re.I)),
    )
    if not names:
        return
    draft.set("data.time", names[0], "when a row happened")
    draft.set("data.holdout", holdouts[names[0]], "the newest rows judge the model, as it will meet later ones")
    if len(names) > 1 or re.search(_OF_A_CUSTOMER, names[0], re.I):
        instead = f"name another column, such as {names[1]!r}, or " if len(names) > 1 else ""
        draft.warnings.append(
            f"The split is by {names[0]!r}. If that is not when a row happened, {instead}take out time and holdout."
        )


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
