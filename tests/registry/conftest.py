import pytest

from refit_pipelines.registry.registry import Registry
from tests.cli import write_job


@pytest.fixture
def registry(tmp_path):
    return Registry(str(tmp_path / ".refit"), "job")


@pytest.fixture
def job(tmp_path):
    """Its data does not exist, so a run that gets as far as looking for it says so."""
    return write_job(tmp_path, data={"train": "a.csv"}, model={"kind": "gbdt", "label": "y"})
