"""Asks a trained job, and reads its evaluation."""

from pathlib import Path

import pandas as pd

from refit_components.gate.evidence import Evaluation
from tests.cli import refit


def ask(job, table, *options):
    table.to_csv(path := job.with_name("input.csv"), index=False)
    result = refit("predict", job, "--input", path, *options)
    return pd.DataFrame(result.rows), " ".join(result.stderr.split())


def evaluation(record):
    return Evaluation.read(Path(record["saved_model"]).with_name("evaluation"))
