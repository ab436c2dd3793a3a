"""Follows unusual spans through a time split, until a model that has learnt them has passed the gate.

There the newest rows lie in `eval` alone. The judged model cannot show whether they do harm, and the final fit, which
would learn them, has no later rows to be judged on.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from refit_components.data.reading.reader import cells_of
from refit_components.data.spans import SpanVerdict
from refit_components.data.spec import SplitRule, TableSpec
from refit_components.data.values.dates import unix_seconds
from refit_components.screening.deliveries import Delivery, RowFilter
from refit_components.screening.results import Stretch


def stretch_of(verdict: SpanVerdict, delivery: Delivery, filters: Sequence[RowFilter], time: str) -> Stretch:
    times = np.concatenate([unix_seconds(cells_of(table, time)) for table in delivery.passing(*filters)])
    return Stretch(span=verdict, start=np.nanmin(times), end=np.nanmax(times))


def still_delivered(stretches: Sequence[Stretch], digests: Collection[str]) -> list[Stretch]:
    """A span that was mended has another digest. Of rows without spans, that cannot be told."""
    return [one for one in stretches if not one.span.name or one.span.digest in digests]


def unproven(stretches: Sequence[Stretch], spec: TableSpec) -> tuple[Stretch, ...]:
    """Those that are not yet wholly in `train`."""
    return tuple(one for one in stretches if one.end > (spec.split.cutoff or 0) - spec.holdout)


def suspects(stretches: Sequence[Stretch], split: SplitRule) -> tuple[SpanVerdict, ...]:
    return tuple(one.span for one in stretches if one.span.name and one.start <= (split.cutoff or 0))
