"""The runs that the recorder and the tests both make, so that their results can be compared."""

import contextlib
import json
import logging
from pathlib import Path

import pandas as pd
import yaml

from tests.cli import refit

KINDS = ("gbdt", "embedding", "wals", "transformer")
VOLUME = "/volume"
"""Where the pods of the stored pipelines find the data and the registry."""


@contextlib.contextmanager
def listening(listener):
    """Calls `listener` with each record of the `refit` logger."""
    handler, logger = logging.Handler(), logging.getLogger("refit")
    handler.emit = listener
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def checkpoint_folder(job):
    """Of the run that is under way, or was interrupted."""
    (work,) = (job.parent / ".refit" / job.stem / "work").glob("run-*")
    return work / "checkpoints"


def later_records(job, kind):
    """Goes on after a first run, to bring out the fields that only later runs and the other commands write.

    These are the same for every kind, so only the quickest kind trains again.
    """
    records = [refit("run", job, "--json").json]
    if kind == "gbdt":
        refit("hold", job, "--reason", "a holiday")
        records.append(refit("run", job, "--json", "--force", "--set", "model.warm_start=true").json)
        refit("resume", job)
        refit("promote", job, "--version", 2, "--reason", "it is fine")
        refit("rollback", job)
    return records


def result(record):
    """What a run came to. The learning curve tells runs apart even where the metrics are coarse."""
    notes = json.loads((Path(record["saved_model"]).parent / "training/training.json").read_bytes())
    (curve,) = [figure["columns"] for figure in notes["exhibits"] if figure["title"] == "Learning curve"]
    return {"status": record["status"], "metrics": record["metrics"], "curve": list(curve.values())}


def released_key(job):
    """The default `data.key` of a first run in format 1, which held the excluded columns too. None if it is today's."""
    model = yaml.safe_load(job.read_bytes())["model"]
    columns = pd.read_csv(job.with_name("day-1.csv"), nrows=0)
    return [name for name in columns if name != model["label"]] if "exclude" in model else None
