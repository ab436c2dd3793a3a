"""Each of Refit's kinds passes the contract suite that plug-ins get."""

import json
import shutil
from pathlib import Path

import pytest

from refit_components.stored_model import StoredModel
from refit_pipelines.testing import KindContract
from tests.cli import write_job
from tests.compatibility.record import JOBS
from tests.pipeline.shop import TYPES, orders

pytestmark = pytest.mark.pipeline
MODELS = {
    "gbdt": {"trees": 20, "early_stopping": False},
    "embedding": {"epochs": 8, "early_stopping": False},
    "wals": {"max_sweeps": 8},
    "transformer": {"steps": 120, "evaluate_every_steps": 40, "precision": "float32", "beam_size": 1},
}
INTERRUPTED_AT = {"gbdt": "round 10", "embedding": "epoch 4", "wals": "sweep 4", "transformer": "step 90"}
SLICES = {"gbdt": ["Region"], "embedding": ["Region"]}


def write_inputs(kind, folder):
    rows, data, model = JOBS[kind]
    folder.mkdir()
    half = len(rows) // 2
    for span, part in enumerate((rows[:half], rows[half:]), 1):
        part.to_csv(folder / f"day-{span}.csv", index=False)
    model = {"kind": kind, **model, **MODELS[kind]}
    return write_job(folder, data={"train": "day-{SPAN}.csv", **data}, model=model, slices=SLICES.get(kind, []))


class ReleasedKind(KindContract):
    @property
    def interrupted_at(self):
        return INTERRUPTED_AT[self.kind]

    def write_job(self, folder):
        return write_inputs(self.kind, folder / "job")

    def test_hyperparameters_are_stored_and_no_step_before_training_gets_them(self, story):
        model, given = StoredModel(story.first["saved_model"]), MODELS[self.kind]
        assert given.items() <= model.settings.items()
        assert not given.keys() & json.loads(model.plan.model).keys()


class TestGbdt(ReleasedKind):
    kind = "gbdt"


class TestEmbedding(ReleasedKind):
    kind = "embedding"


class TestWals(ReleasedKind):
    kind = "wals"


class TestTransformer(ReleasedKind):
    kind = "transformer"


class TestKeras(KindContract):
    interrupted_at = "epoch 4"

    def write_job(self, folder):
        shutil.copy(Path(__file__).parents[2] / "pipelines/examples/taxi_model.py", folder)
        orders(900, 0).to_csv(folder / "rows.csv", index=False)
        model = {"kind": "keras", "build": "taxi_model:build", "label": "returned", "exclude": ["Order"], "epochs": 8}
        return write_job(folder, data={"train": "rows.csv", "types": TYPES}, model=model)
