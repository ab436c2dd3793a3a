"""Brings what an earlier release stored up to date, at the moment of reading.

Each function takes plain data (a dict from JSON, or named arrays) in any format that was ever released, and returns
it in today's. So the rest of the code knows one format only. Files on disk are never rewritten.

Format 1 is commit 7f3915c, and format 2 is commit cd37cab.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from refit_models.core.errors import InputError

# The registry: events, versions and job settings

UNDIGESTED_MODEL_FILES = (
    "saved_model.pb",
    "variables/variables.index",
    "variables/variables.data-*",
    "assets.extra/refit/slots.json",
)
UNDIGESTED_VERSION_FILES = (
    *(f"saved_model/{name}" for name in UNDIGESTED_MODEL_FILES),
    *("FeatureStats.pb", "schema.pbtxt", "checks.json", "job.json"),
    *("evaluation/evaluation.json", "training/training.json"),
)
"""An event of format 1 does not list its version's files. These patterns match those that every such version had."""


def event(fields: dict[str, Any]) -> dict[str, Any]:
    """An event of the log. Up to format 2 a version had only sentences, and one of them forbade `refit promote`."""
    record, prefix = fields.get("record"), "TensorFlow Serving could not serve it: "
    if fields["format"] > 2 or not record:
        return fields
    faults = [
        reason.removeprefix(prefix).removesuffix(".") for reason in record["reasons"] if reason.startswith(prefix)
    ]
    remedy = "Mend the job, and run it again."
    findings = [{"code": "unservable", "words": {"fault": fault}, "remedy": remedy} for fault in faults]
    return fields | {"record": record | {"findings": findings}}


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


def evaluation(fields: dict[str, Any]) -> dict[str, Any]:
    """`evaluation.json`. Up to format 2 it held a verdict too, which the version's event may have overruled.

    A recommender's sample lists named their users then, which a report must not show.
    """
    if "verdict" not in fields:
        return fields
    reference = fields.get("reference")
    figures = [
        figure | {"columns": {name: cells for name, cells in figure["columns"].items() if name != "User"}}
        for figure in fields.get("exhibits", [])
    ]
    return {
        "measurements": fields["measurements"],
        "rows": fields.get("rows") or {},
        "reference": reference and {key: reference[key] for key in reference.keys() - {"collapsed", "worse"}},
        "facts": fields.get("facts", {}),
        "figures": figures,
    }


def screening(fields: dict[str, Any]) -> dict[str, Any]:
    """`screening.json`. Format 2 held that night's reasons, and spans on probation. Later nights need neither."""
    dropped = ("objections", "doubts", "idle", "unproven", "suspects")
    return {key: value for key, value in fields.items() if key not in dropped}


# Slot plans


def slot_plan(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of a model's `slots.json`. Format 2 is today's. `format` keeps the number that was stored.

    In format 1 the plan's `model` was the whole section, and the model had no file of its settings.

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
    return stored | {"settings": stored["model"], "graph_replace": graph_replace or None}


# Boosted trees


def ensemble_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """The header of a saved ensemble. Format 1 knew neither links nor monotone constraints."""
    return {"link": "identity", "monotone": {}, **metadata}


# Translators


def upgrade_translator(settings: dict[str, Any], models: tuple[str, str]) -> tuple[dict[str, Any], tuple[str, str]]:
    """Returns a translator's `transformer.json`, and the files of its source and target SentencePiece models.

    `models` are those files' names today. Format 1 had one model for both languages, only Refit's own variant of the
    network, and did not split a line into sentences. Format 2 had no glossary.
    """
    if settings["format"] == 1:
        config = settings["config"] | {"split_sentences": False}
        settings, models = settings | {"format": 2, "variant": {}, "config": config}, (models[0], models[0])
    if settings["format"] == 2:
        settings = settings | {"format": 3, "glossary": {}}
    return settings, models


# Recommenders


def upgrade_seen_pairs(variables: dict[str, Any]) -> dict[str, Any]:
    """Returns the `seen_` variables of a recommender's SavedModel. Format 1 did not say which pairs are liked."""
    import numpy as np

    return {"seen_is_liked": np.ones(len(variables["seen_columns"]), bool)} | variables


def upgrade_search_inputs(given: dict[str, Any]) -> dict[str, Any]:
    """Returns the job's keys that are noted with the users' factors. Formats 1 and 2 listed some unset ones as null."""
    return {key: value for key, value in given.items() if value is not None}


def find_sharded_solver(folder: Path) -> Path | None:
    """Returns the subfolder in which format 1 of `WALS.save` left its newest state, if there is one.

    They are `checkpoint-1`, `checkpoint-2` and so on. A subfolder's index was written last, so one whose index cannot
    be read was never finished.
    """
    suffixes = {path.name.removeprefix("checkpoint-"): path for path in folder.glob("checkpoint-*")}
    for number in sorted(filter(str.isdecimal, suffixes), key=int, reverse=True):
        try:
            json.loads((suffixes[number] / "state.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            continue
        return suffixes[number]
    return None


def upgrade_saved_solver(
    metadata: dict[str, Any], arrays: dict[str, Any], settings: dict[str, Any], weights: dict[str, Any], folder: object
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the metadata and arrays of a saved `WALS`.

    Format 1 held only the factors and the progress, so the rest is taken from the `settings` and the `weights` of the
    solver that restores it.
    """
    if "settings" in metadata:
        return metadata, arrays
    if settings["frequency_exponent"]:
        raise InputError(f"{folder} lacks the counts that `frequency_exponent` needs. Call start() first.")
    flat_ridge = [settings["regularization"], 0, 0, 1]  # λ, and an exponent, a floor and a mean that leave it as it is
    return metadata | {"settings": {"rank": arrays["rows"].shape[1]}, "ridges": [flat_ridge] * 2}, arrays | weights
