"""Time zones as tables of offsets, which NumPy and a SavedModel can both look up."""

import functools
import re

import numpy as np

OFFSET = r"z|utc|gmt|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?"
"""The pattern of the zone at the end of a written time."""
_DAY, _MINUTE = 86_400, 60
_FIRST_DAY, _LAST_DAY = -25_567, 47_482  # 1900 and 2100, in days since 1970


def offset_seconds(text: str) -> int:
    """Returns how far a zone that matches OFFSET is ahead of UTC. No zone, "", gives 0."""
    if not (match := re.fullmatch(r"([-+])(\d\d):?(\d\d)?", text)):
        return 0
    return int(f"{match[1]}1") * (3600 * int(match[2]) + 60 * int(match[3] or 0))


def offset_text(seconds: int) -> str:
    """Writes an offset as in ISO 8601: +09:00."""
    return f"{'-' if seconds < 0 else '+'}{abs(seconds) // 3600:02d}:{abs(seconds) // 60 % 60:02d}"


@functools.cache
def offset_table(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the Unix times at which a zone's offset changes, and the offsets before, between and after them.

    `zone` is a name such as America/New_York, or matches OFFSET.
    """
    if re.fullmatch(f"(?i)|{OFFSET}", zone):
        return np.zeros(1), np.full(2, float(offset_seconds(zone)))
    import pandas as pd

    def looked_up(times: np.ndarray) -> np.ndarray:
        utc = pd.to_datetime(times.ravel(), unit="s")
        clock = utc.tz_localize("UTC").tz_convert(zone).tz_localize(None)
        return np.reshape((clock - utc).total_seconds().to_numpy(), times.shape)

    # No library lists the changes. So their days are found first, and then the minute in each.
    days = np.arange(_FIRST_DAY, _LAST_DAY) * _DAY
    daily = looked_up(days)
    (changing,) = np.diff(daily).nonzero()
    minutes = looked_up(days[changing, None] + np.arange(0, _DAY + 1, _MINUTE))  # [changes, minutes]
    changes = days[changing] + _MINUTE * (minutes != minutes[:, :1]).argmax(1)
    return np.append(days[0], changes).astype(float), np.concatenate([daily[:1], daily[:1], daily[changing + 1]])


def offsets_at(times: np.ndarray, zone: str) -> np.ndarray:
    """Returns the zone's offset in seconds at each Unix time."""
    changes, offsets = offset_table(zone)
    return offsets[np.searchsorted(changes, times, side="right")].astype(np.int64)
