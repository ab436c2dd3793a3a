"""Lengths of time as programs write them. A model takes them as seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_FORMS = (
    # A spreadsheet's 25:30, Python's "1 day, 1:30:00", pandas's "-1 days +23:00:00" and PostgreSQL's "1 day 01:30:00".
    r"(?:(?P<days>-?\d{1,9}) days?,? \+?)?(?P<minus>-?)(?P<hours>\d{1,9}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?",
    # ISO 8601, without the months and years, whose lengths vary.
    r"P(?:(?P<days>-?\d{1,9})D)?T(?P<minus>)(?:(?P<hours>-?\d{1,9})H)?(?:(?P<minutes>-?\d{1,9})M)?"
    r"(?:(?P<seconds>-?\d+(?:\.\d+)?(?:e[-+]?\d\d?)?)S)?",
)
DURATION = "|".join(form.replace("?P<", "?P<_" + str(number)) for number, form in enumerate(_FORMS))
"""The pattern of any of them."""


def parse_durations(texts: pa.Array) -> np.ndarray:
    """Returns the seconds in each text, and NaN for one that is no duration."""
    total = np.full(len(texts), np.nan)
    for form in _FORMS:
        found = pc.extract_regex(texts, f"^{form}$")
        if len(parts := found.drop_null()):
            days, *clock = (
                pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()).to_numpy() * seconds
                for name, seconds in _SECONDS.items()
            )
            is_negative = pc.equal(parts.field("minus"), "-").to_numpy(False)
            total[found.is_valid().to_numpy(False)] = days + np.where(is_negative, -1, 1) * sum(clock)
    return total


def whole_seconds(texts: pa.Array) -> pa.Array:
    """Rewrites a stored duration, as `cells.plain` spells it, as its whole seconds.

    That is how the hash of a key reads it, and a version from before columns had units.
    """
    stored = pc.starts_with(texts, "PT")
    if not pc.any(stored).as_py():
        return texts
    seconds = pa.array(np.trunc(parse_durations(texts)), from_pandas=True).cast(pa.string())
    return pc.coalesce(pc.if_else(stored, seconds, texts), texts)
