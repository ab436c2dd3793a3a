"""The rows and labels of `data.train.predict`: a row for each known key at each cut-off.

The cut-offs lie one label's length apart, and count back from the end of the log. So every label's window has closed,
and none reaches past the next cut-off, or from training into `eval`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from refit_components.data.config import DAY, Source, seconds
from refit_components.data.spec import LogSpec
from refit_components.events.history import Database
from refit_components.events.logs import TypedLog, closed_until
from refit_models.core.errors import InputError

_FEWEST, _MOST = 3, 400  # cut-offs: there are three splits
_ENOUGH_ROWS = 1_000_000
_UNITS = "Note that m is minutes: a month is 30d."


@dataclass(frozen=True)
class Cutoffs:
    """So many moments, `within` seconds apart, of which the last is that long before `end`."""

    end: int
    within: int
    count: int

    @staticmethod
    def of(log: TypedLog, made: Source, holdout: int, keys: int) -> Cutoffs:
        """All that the log has room for, or of very many keys the newest. `holdout` is in seconds."""
        within = seconds(made.within or "")
        if log.spec.is_daily and within % DAY:
            raise InputError(f"data.train.within: the log has only dates, so give whole days. {_UNITS}")
        end, needed = closed_until(log, within), _FEWEST * math.ceil(holdout / within)
        room = math.ceil((end - log.spec.oldest) / within) - 1
        if needed > _MOST:
            raise InputError(f"data.holdout spans over {_MOST // _FEWEST} times data.train.within. {_UNITS}")
        if room < needed:
            raise InputError(
                f"The log {made.predict} spans {max(end - log.spec.oldest, 0) / DAY:,.1f} days, and training, "
                f"validation and eval need over {needed * within / DAY:,.1f}. Shorten `within` or data.holdout."
            )
        return Cutoffs(end, within, min(room, _MOST, max(2 * needed, _ENOUGH_ROWS // keys)))


def labelled_rows(
    cutoffs: Cutoffs, made: Source, logs: Sequence[tuple[LogSpec, pa.Table]], time: str, label: str
) -> pa.Table:
    """Returns the key, the cut-off as `time`, and the `label`. A key is known from its first event in any log."""
    end, within = cutoffs.end, cutoffs.within
    target, events = next(pair for pair in logs if pair[0].name == made.predict)
    sightings = pa.concat_tables(pa.table({"key": own[log.key.name], "time": own[log.time.name]}) for log, own in logs)
    amounts = events[made.sum] if made.sum else np.ones(len(events))
    outcome = "sum(amount) FILTER (isfinite(amount))" if made.sum else "count(*)" if made.count else "1"
    rows = Database().query(
        f"""
        WITH known AS (SELECT key, min(time) AS since FROM sightings GROUP BY key),
        cutoffs AS (SELECT {end} - {within} * (range + 1) AS cutoff FROM range({cutoffs.count})),
        outcomes AS (
            SELECT key, {end} - {within} * (({end} - 1 - time) // {within} + 1) AS cutoff, {outcome} AS outcome
            FROM events WHERE time < {end} GROUP BY key, cutoff
        )
        SELECT key, cutoff, coalesce(outcome, 0)
        FROM known JOIN cutoffs ON since < cutoff LEFT JOIN outcomes USING (key, cutoff)
        ORDER BY cutoff, key
        """,
        sightings=sightings,
        events=pa.table({"key": events[target.key.name], "time": events[target.time.name], "amount": amounts}),
    )
    moments = rows[1].cast(pa.timestamp("s", "UTC" if target.time.zone else None))
    return pa.table([rows[0], moments, rows[2]], [target.row_key, time, label])
