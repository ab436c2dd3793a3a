import pytest

from refit_models.gbdt import kernels


@pytest.fixture
def eager_threads(monkeypatch):
    """Makes even the smallest job use every thread."""
    monkeypatch.setattr(kernels, "_NANOSECONDS_WORTH_A_THREAD", 1e-3)
