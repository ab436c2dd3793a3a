"""Refuses a log that does not go with the rows: its keys, its zone or its unit of time are not theirs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.config import DAY
from refit_components.data.spec import Column, LogSpec
from refit_components.data.values.cells import shown
from refit_components.events.pieces import loosely
from refit_models.core.errors import InputError

_BY_CHANCE = 0.02  # up to this share of keys may differ only in their spelling, and still be different keys


@dataclass(frozen=True)
class KeyMatch:
    """How the distinct keys of a log, in one range, meet those of the other side."""

    shared: int
    respelt: list[tuple[str, str]]
    """Keys that only the log has, each with another spelling of it that only the other side has."""
    examples: tuple[list[str], list[str]]
    """Up to one key of each side."""

    @staticmethod
    def of(logged: pa.ChunkedArray, others: pa.ChunkedArray) -> KeyMatch:
        own, other = (side.unique().drop_null() for side in (logged, others))
        lone, missed = own.filter(pc.invert(pc.is_in(own, other))), other.filter(pc.invert(pc.is_in(other, own)))
        places = pc.index_in(loosely(lone), value_set=loosely(missed))
        pairs = zip(
            lone.filter(places.is_valid()).to_pylist(), missed.take(places.drop_null()).to_pylist(), strict=True
        )
        return KeyMatch(len(own) - len(lone), list(pairs), (own[:1].to_pylist(), other[:1].to_pylist()))


def refuse_other_keys(spec: LogSpec, matches: Sequence[KeyMatch], others: str) -> None:
    """Raises InputError if a log shares no key with `others`, or misses some only by how it writes them."""
    shared, respelt = sum(one.shared for one in matches), [pair for one in matches for pair in one.respelt]
    if len(respelt) > _BY_CHANCE * shared:
        problem, (own, other) = f"{len(respelt):,} keys of the log are written otherwise in {others}", respelt[0]
    elif not shared:
        problem = f"no {spec.key.name!r} of the log is in {others}"
        own, other = (next((key for one in matches for key in one.examples[side]), "") for side in (0, 1))
    else:
        return
    raise InputError(
        f"data.events.{spec.name}.key: {problem}. The log has such keys as {shown(own)}, and the other side "
        f"{shown(other)}. Write them alike."
    )


def refuse_other_zone(spec: LogSpec, time: Column) -> None:
    """Raises InputError unless both the log's times and the rows' have a zone, or neither."""
    if bool(spec.time.zone) != bool(time.zone):
        sides = [f"the log's {spec.time.name!r}", f"the rows' {time.name!r}"][:: 1 if spec.time.zone else -1]
        raise InputError(
            f"data.events.{spec.name}.time: {sides[0]} has a time zone or counts from 1970, and {sides[1]} has no "
            "zone. So a row could see hours of its own future. Write both with their offsets, or both without."
        )


def refuse_other_times(spec: LogSpec, time: str, informed: int, first: float) -> None:
    """Raises InputError if no row is `informed` by an event, or if the `first` comes ten years after the last event."""
    if not informed or first - spec.newest > 3650 * DAY:
        start, end = (np.datetime64(int(moment), "s") for moment in (first, spec.newest))
        raise InputError(
            f"data.events.{spec.name}.time: no row comes shortly after an event of its key. The rows start at "
            f"{start}, and the log ends at {end}. Are {time!r} and {spec.time.name!r} in the same unit?"
        )
