"""Checks a job's `schedule`, and writes it in Kubeflow's dialect of cron."""

from __future__ import annotations

import re

_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS = (("minute", 0, 59, ()), ("hour", 0, 23, ()), ("day", 1, 31, ()), ("month", 1, 12, _MONTHS))
_WEEKDAY = ("weekday", 0, 7, _WEEKDAYS)


def checked_cron(schedule: str) -> str:
    fields = schedule.split()
    if schedule in _SHORTHANDS:
        return schedule
    if len(fields) != 5:
        raise ValueError('write cron\'s five fields (minute, hour, day, month, weekday), such as "0 3 * * *".')
    for text, field in zip(fields, (*_FIELDS, _WEEKDAY), strict=True):
        _values(text, *field)
    return " ".join(fields)


def kubeflow_cron(schedule: str) -> str:
    """Kubeflow's first field is seconds, so it would run "0 3 * * *" every hour. Its Sunday is 0, never 7."""
    if schedule in _SHORTHANDS:
        return schedule
    *fields, weekdays = schedule.split()
    if "7" in weekdays:
        weekdays = ",".join(map(str, sorted({day % 7 for day in _values(weekdays, *_WEEKDAY)})))
    return " ".join(["0", *fields, weekdays])


def _values(text: str, title: str, lowest: int, highest: int, names: tuple[str, ...]) -> set[int]:
    numbers = {spelling: n for n in range(lowest, highest + 1) for spelling in (str(n), f"{n:02}")}
    numbers |= {name: number for number, name in enumerate(names, lowest)}
    values: set[int] = set()
    for part in text.lower().split(","):
        match = re.fullmatch(r"(\w+)(?:-(\w+))?(?:/([1-9][0-9]?))?", re.sub(r"^\*(?=/|$)", f"{lowest}-{highest}", part))
        first = numbers.get(match[1]) if match else None
        last = numbers.get(match[2] or (str(highest) if match[3] else match[1])) if match else None
        if not match or first is None or last is None or first > last:
            raise ValueError(f"{part!r} is no {title}; use *, {lowest} to {highest}, a range, a list or a /step.")
        values.update(range(first, last + 1, int(match[3] or 1)))
    return values
