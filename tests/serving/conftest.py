import functools
import shutil
from pathlib import Path

import pytest

from refit_pipelines.serving import served_version, server

RELEASE = Path(__file__).parents[1] / "compatibility/format-1"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The job file of a kind's registry as the first release wrote it, beside `rows.csv` and `answers.jsonl`."""

    @functools.cache
    def job(kind):
        shutil.unpack_archive(RELEASE / f"{kind}.zip", folder := tmp_path_factory.mktemp(kind))
        return folder / "job.yaml"

    return job


@pytest.fixture
def own_job(tmp_path):
    """As `released("gbdt")`, for a test that changes the registry."""
    shutil.unpack_archive(RELEASE / "gbdt.zip", tmp_path / "job")
    return tmp_path / "job/job.yaml"


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(server, "_PERIOD", 0.05)
    monkeypatch.setattr(served_version, "_RETRY_SECONDS", 0.2)
