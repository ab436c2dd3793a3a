"""Brings what an earlier release stored up to date, at the moment of reading.

Each function takes plain data (a dict from JSON, or named arrays) in any format that was ever released, and returns
it in today's. So the rest of the code knows one format only. Files on disk are never rewritten.

Format 1 is commit 7f3915c, and format 2 is commit cd37cab.
"""

from __future__ import annotations

from typing import Any

# The registry: events, versions and job settings


def job_settings(stored: Any, resolved: Any, non_defaults: Any) -> Any:
    """A version's stored job, with the keys that its release did not write.

    A key that the stored job lacks was at its default. So it is taken from today's job where it is at its default
    there too, and otherwise stays absent, and differs.

    Args:
        stored: The version's job, or a part of it.
        resolved: The same part of today's job, with all its keys.
        non_defaults: The same again, with only the keys that are not at their defaults.
    """
    if isinstance(stored, list) and isinstance(resolved, list) and len(stored) == len(resolved):
        items = zip(stored, resolved, non_defaults or [None] * len(stored), strict=True)
        return [job_settings(*item) for item in items]
    if not (isinstance(stored, dict) and isinstance(resolved, dict)):
        return stored
    non_defaults = non_defaults or {}
    defaults = {key: value for key, value in resolved.items() if key not in non_defaults}
    if stored.get("kind") != resolved.get("kind"):  # another kind's keys are not later ones
        defaults = {key: value for key, value in defaults.items() if value is None}
    return defaults | {key: job_settings(own, resolved.get(key), non_defaults.get(key)) for key, own in stored.items()}


# Evaluations and checks


# Slot plans


def slot_plan(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of a model's `slots.json`. Format 2 is today's. `format` keeps the number that was stored.

    Under `{a: b, b: c}`, format 1 read an `a` as `b`, and its graph then made a `c` of that, in training too. Today a
    value is turned back into `a` before it enters the graph, so that it is replaced only once. A model of format 1 must
    not get that, so its graph is not told of a replacement whose result is replaced again.
    """
    if stored["format"] > 1:
        return stored
    replacements = {column["name"]: column.get("replace", {}) for column in stored["table"]["columns"]}
    graph_replace = {
        name: {old: new for old, new in pairs.items() if new not in pairs}
        for name, pairs in replacements.items()
        if any(new in pairs for new in pairs.values())
    }
    return stored | {"graph_replace": graph_replace or None}


# Boosted trees


# Networks


# Translators


# Recommenders
