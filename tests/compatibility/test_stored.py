"""Whatever a release stored opens whole: its history, its model's answers, its report and its serving copy."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import refit_pipelines
from refit_pipelines.registry.publishing import publish
from refit_pipelines.registry.registry import Registry
from tests.cli import refit
from tests.compatibility.runs import KINDS

pytestmark = pytest.mark.pipeline
ARCHIVES = sorted(Path(__file__).parent.glob("*/*.zip"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def folder(request, tmp_path_factory):
    shutil.unpack_archive(request.param, folder := tmp_path_factory.mktemp("stored"))
    return folder


def test_every_kind_is_stored():
    assert {path.stem for path in ARCHIVES} == set(KINDS)


def test_the_history(folder):
    stored = json.loads((folder / "history.json").read_text().replace("FOLDER", str(folder)))
    for now, then in zip(refit("history", folder / "job.yaml", "--json").json, stored, strict=True):
        assert {key: now[key] for key in then} == then


def test_the_answers(folder):
    refit("predict", folder / "job.yaml", "--input", folder / "input", "--output", folder / "now.jsonl")
    now, then = (pd.read_json(folder / name, lines=True, dtype=False) for name in ("now.jsonl", "answers.jsonl"))
    pd.testing.assert_frame_equal(now, then, atol=1e-5)

    from_python = refit_pipelines.load(folder / "job.yaml").predict(pd.read_csv(folder / "rows.csv")[:5])
    assert set(from_python.index) == set(range(5))
    pd.testing.assert_frame_equal(from_python.reset_index(drop=True), then, atol=1e-5, check_dtype=False)


def test_the_report_and_the_serving_copy_can_be_made(folder):
    page = Path(refit("report", folder / "job.yaml").stdout.strip()).read_text()
    (heading,) = re.findall(r"<h1.*?</h1>", page, re.DOTALL)
    assert re.sub(r"<.*?>", "", heading) == "Version 1 was promoted"
    registry = Registry(str(folder / ".refit"), "job")
    publish(registry, registry.state())
    assert (folder / ".refit/job/serving/1/saved_model.pb").exists()


@pytest.mark.slow
def test_the_next_night_keeps_the_split_and_meets_the_stored_champion(folder, tmp_path):
    job = shutil.copytree(folder, tmp_path / "copy") / "job.yaml"
    (first,) = refit("history", job, "--json").json
    record = refit("run", job, "--json", "--force").json
    assert (record["version"], record["rows"], record["changed"]) == (2, first["rows"], [])
    assert "against the champion's" in record["reasons"][0]
    assert not any("refit promote" in reason for reason in record["reasons"])
