"""`--runner kubeflow-local`."""

import sys
from importlib import metadata

import pytest

from tests.cli import refit
from tests.kubeflow.jobs import add_span, shop_job
from tests.scale import jobs

pytestmark = pytest.mark.pipeline


@pytest.mark.kubeflow
def test_two_nights_under_kfp_local_match_the_local_runner(tmp_path):
    folder = tmp_path / "python3 jobs"  # kfp.local rewrites this word in a step's arguments
    folder.mkdir()
    job = shop_job(folder)
    for span in (1, 2):
        add_span(folder, span)
        result = refit("run", job, "--runner", "kubeflow-local", "--json")
        expected = refit("run", job, "--root", tmp_path / "local", "--json").json
        for key in ("version", "status", "reasons", "metrics", "rows", "warnings", "fingerprint"):
            assert result.json[key] == expected[key]
        assert "✓ Train" in result.stderr
    assert "champion" in " ".join(result.json["reasons"])


@pytest.mark.kubeflow
@pytest.mark.parametrize("kind", ["wals", "embedding", "transformer"])
def test_the_other_kinds(kind, tmp_path):
    job = jobs.small_job(tmp_path, kind)
    for span in (2, 3):
        jobs.add_span(tmp_path, kind, span)
        found = refit("run", job, "--runner", "kubeflow-local", "--json").json
        expected = refit("run", job, "--root", tmp_path / "local", "--json").json
        assert (found["status"], found["rows"]) == (expected["status"], expected["rows"])
        assert found["metrics"] == pytest.approx(expected["metrics"], rel=1e-5)
    assert "champion" in " ".join(found["reasons"])


def test_an_old_kfp_gets_the_remedy(tmp_path, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "2.5.0" if name == "kfp" else version(name))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    add_span(tmp_path, 1)
    message = refit("run", shop_job(tmp_path), "--runner", "kubeflow-local", code=2).stderr
    assert f"-m venv {tmp_path}/kfp-local" in message
