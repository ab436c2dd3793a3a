import pytest

from refit_models.gbdt import parallel


@pytest.fixture
def eager_threads(monkeypatch):
    """Makes even the smallest job use every thread."""
    monkeypatch.setattr(parallel, "_NANOSECONDS_WORTH_A_THREAD", 1e-3)
