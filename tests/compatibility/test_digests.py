"""A job is recognised in the versions that an earlier release stored, though that wrote other keys and digests."""

import json
import shutil
from pathlib import Path

import pytest

from refit_models.core import migrations
from refit_pipelines.job.config import Job
from refit_pipelines.job.file import open_job
from refit_pipelines.runner import planning


@pytest.fixture
def plan_with(tmp_path, monkeypatch):
    """Plans a run on a registry whose version 2 was rolled back, and says whether it has that version's recipe."""
    shutil.unpack_archive(Path(__file__).parent / "format-2/gbdt.zip", tmp_path)
    libraries = json.loads((tmp_path / "history.json").read_bytes())[-1]["libraries"]
    monkeypatch.setattr(planning, "library_versions", lambda: libraries)

    def plan_with(*overrides):
        job, folder, registry = open_job(tmp_path / "job.yaml", None, overrides)
        state = registry.state()
        plan = planning.make_plan(job, folder, registry, state)
        return plan.unchanged, plan.recipe == state.versions[2].recipe, plan.edits.keys

    return plan_with


@pytest.mark.parametrize(
    ("overrides", "unchanged", "rolled_back", "changed"),
    [
        ([], True, True, ()),
        (["model.warm_start=false"], True, True, ()),
        (["gate.auc.min=0.5"], False, True, ("gate.auc",)),
        (["model.trees=16"], False, False, ("model.trees",)),
        (["model.tune_minutes=1"], False, False, ("model.tune_minutes",)),  # the stored job lacks this key
        (["model.monotone=null"], False, False, ("model.monotone",)),
    ],
)
def test_only_a_real_edit_makes_a_new_run(plan_with, overrides, unchanged, rolled_back, changed):
    assert plan_with(*overrides) == (unchanged, rolled_back, changed)


def test_a_later_key_counts_only_when_it_leaves_its_default():
    class LaterJob(Job):
        patience: int = 3

    settings = {"name": "a", "data": {"train": "a.csv"}, "model": {"kind": "gbdt", "label": "y"}}
    earlier = Job.model_validate(settings)
    for patience, same in (3, True), (4, False):
        later = LaterJob.model_validate(settings | {"patience": patience})
        completed = migrations.job_settings(earlier.resolved(), later.resolved(), later.non_defaults())
        assert (later.non_defaults() == earlier.non_defaults()) == (completed == later.resolved()) == same
