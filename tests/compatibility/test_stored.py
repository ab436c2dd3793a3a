"""Whatever a release stored opens whole, answers as it did, and goes on to its next night. `record.py` made it."""

import importlib.metadata
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import refit_pipelines
from refit_components.kind import KINDS
from refit_models.wals import WALS
from tests.cli import refit
from tests.compatibility import surface
from tests.compatibility.record import FOREIGN_CONFIG, job_in, solver_matrix

HERE = Path(__file__).parent
SOLVERS = sorted(HERE.glob("*/solver.zip"))
REGISTRIES = sorted(set(HERE.glob("*/*.zip")) - set(SOLVERS))
JOBS = [path for path in REGISTRIES if path.stem != "foreign"]


def for_each(archives):
    return pytest.mark.parametrize(
        "folder", archives, ids=lambda path: f"{path.parent.name}-{path.stem}", indirect=True
    )


@pytest.fixture
def folder(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "stored")
    return tmp_path / "stored"


def stored_history(folder):
    return json.loads((folder / "history.json").read_text().replace("FOLDER", str(folder)))


def test_the_newest_format_has_every_kind():
    newest = max(path.parent for path in REGISTRIES)
    assert {path.stem for path in REGISTRIES if path.parent == newest} == {*KINDS, "foreign"}


@for_each(REGISTRIES)
def test_it_opens_whole(folder):
    for now, then in zip(refit("history", *job_in(folder), "--json").json, stored_history(folder), strict=True):
        assert {key: now[key] for key in then} == then
    assert "champion" in refit("history", *job_in(folder)).stdout

    # An archive is a backup as the manual describes it, without `serving`.
    published, *_, verdict = refit("verify", *job_in(folder), "--repair").stdout.splitlines()
    assert published.startswith("Published version 1") and verdict.endswith("is whole.")
    assert list(folder.glob(".refit/*/serving/*/saved_model.pb"))

    page = Path(refit("report", *job_in(folder), "--version", 1).stdout.strip()).read_text()
    (heading,) = re.findall(r"<h1.*?</h1>", page, re.DOTALL)
    assert re.sub(r"<.*?>", "", heading) == "Version 1 was promoted"


@pytest.mark.pipeline
@for_each(REGISTRIES)
def test_it_answers_as_before(folder):
    job, _, root = job_in(folder)
    refit("predict", *job_in(folder), "--input", folder / "input", "--output", folder / "now.jsonl")
    now, then = (pd.read_json(folder / name, lines=True, dtype=False) for name in ("now.jsonl", "answers.jsonl"))
    pd.testing.assert_frame_equal(now, then, atol=1e-5)

    from_python = refit_pipelines.load(job, root=root).predict(pd.read_csv(folder / "rows.csv")[:5])
    assert set(from_python.index) == set(range(5))
    pd.testing.assert_frame_equal(from_python.reset_index(drop=True), then, atol=1e-5, check_dtype=False)


@pytest.mark.slow
@pytest.mark.pipeline
@for_each(JOBS)
def test_the_next_night_keeps_the_split_and_meets_the_stored_champion(folder):
    last = stored_history(folder)[-1]
    record = refit("run", folder / "job.yaml", "--json", "--force").json
    assert (record["version"], record["rows"], record["changed"]) == (last["version"] + 1, last["rows"], [])
    assert record.keys() >= last.keys()
    assert any("against the champion's" in reason for reason in record["reasons"])
    assert not any("refit promote" in reason for reason in record["reasons"])
    assert any("which was rolled back" in reason for reason in record["reasons"]) == last["rolled_back"]
    assert not surface.losses(surface.signatures(last["saved_model"]), surface.signatures(record["saved_model"]))


@for_each(JOBS)
def test_an_unchanged_job_stays_unchanged(folder, monkeypatch):
    """With the libraries that made the version, as their versions are part of the fingerprint."""
    last = stored_history(folder)[-1]
    monkeypatch.setattr("refit_pipelines.runner.planning.library_versions", lambda: last["libraries"])
    record = refit("run", folder / "job.yaml", "--json").json
    assert (record["status"], record["version"]) == ("unchanged", last["version"])


@pytest.mark.pipeline
@for_each([HERE / "format-2/foreign.zip"])
def test_a_pipeline_that_pushes_its_champion_again_adds_nothing(folder, tmp_path):
    from tfx.types import standard_artifacts

    from tests.extending.test_foreign import Pipeline

    (tmp_path / "night").mkdir()
    pipeline = Pipeline(tmp_path / "night")
    shutil.copytree(folder / ".refit", pipeline.folder / "registry")
    model = pipeline.artifact(standard_artifacts.Model)
    (first,) = stored_history(folder)
    if first["libraries"]["pyarrow"] != importlib.metadata.version("pyarrow"):
        pytest.skip("with other libraries a model is a new version, as Parquet files name their writer")
    shutil.copytree(first["saved_model"], f"{model.uri}/Format-Serving", ignore=shutil.ignore_patterns("assets.extra"))
    record = pipeline.night(model, FOREIGN_CONFIG)
    assert (record["status"], record["version"]) == ("unchanged", 1)


@for_each(SOLVERS)
def test_a_saved_solver_projects_and_goes_on(folder):
    expected, settings = np.load(folder / "expected.npz"), {"rank": 4, "regularization": 0.5, "row_weights": 2.0}
    solver = WALS(max_sweeps=6, **settings).restore(folder / "saved")
    np.testing.assert_array_equal(solver.row_factors_, expected["rows"])
    np.testing.assert_allclose(solver.project_rows(solver_matrix()[:3]), expected["projected"], atol=1e-4)
    np.testing.assert_allclose(solver.fit(solver_matrix()).row_factors_, expected["later_rows"], atol=1e-3)
