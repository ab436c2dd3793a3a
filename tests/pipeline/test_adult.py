"""The example job on the original files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from refit_components.data.examples import read_examples
from refit_components.features.transformed_examples import slot_rows
from refit_components.stored_model import StoredModel
from refit_models.gbdt.model.ensemble import Ensemble
from refit_pipelines.job.file import load_job
from tests.cli import keeping_artifacts, refit
from tests.pipeline.served import serve

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


@pytest.fixture(scope="module")
def job(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adult")
    (folder / "data").symlink_to(shared_data)
    (folder / "adult.yaml").write_bytes((Path(__file__).parents[2] / "pipelines/examples/adult.yaml").read_bytes())
    return folder / "adult.yaml"


@pytest.fixture(scope="module")
def record(job):
    with keeping_artifacts():
        return refit("run", job, "--json").json


def test_default_settings_match_lightgbm(record):
    assert record["status"] == "promoted"
    assert record["metrics"]["log_loss"] <= 0.277
    assert (record["rows"]["train"] + record["rows"]["validation"], record["rows"]["eval"]) == (32561, 16281)


def test_beam_gives_the_same_metrics(job, record):
    assert (
        refit("run", job, "--json", "--runner", "beam", "--root", job.parent / "beam").json["metrics"]
        == record["metrics"]
    )


def test_the_saved_model_the_command_and_the_learner_agree_on_every_test_row(job, record):
    test_file = job.parent / "data/adult/adult.test.gz"
    predicted = pd.DataFrame(refit("predict", job, "--input", test_file).rows)["p_>50K"].astype(float)
    raw = pd.read_csv(test_file, skiprows=1, names=load_job(job).data.columns).drop(columns="income")
    for outputs in serve(record["saved_model"], raw).values():
        np.testing.assert_allclose(outputs["logistic"], predicted, atol=1e-5, rtol=0)

    model = StoredModel(record["saved_model"])
    (transformed,) = job.parent.glob(".refit/adult/work/*/artifacts/Slots/transformed_examples/*/Split-eval/*")
    (table,) = read_examples(str(transformed))
    logits = Ensemble.load(model.assets / "trees").predict_raw(slot_rows(table, model.plan.layout))[:, 0]
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), predicted, atol=1e-5, rtol=0)
