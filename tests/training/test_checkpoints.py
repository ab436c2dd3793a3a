from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_equal

from refit_models.core.errors import InputError
from refit_models.training import checkpoints
from refit_models.training.arrays import save_arrays
from refit_models.training.checkpoints import Checkpointer, run_fingerprint
from tests.scale.threads import in_group

WEIGHTS = {"weights": np.arange(1000.0)}


@pytest.fixture
def path(tmp_path):
    """Holds step 1 of the run with the fingerprint "run"."""
    Checkpointer(tmp_path / "checkpoint.npz", "run").save({"step": 1}, WEIGHTS)
    return tmp_path / "checkpoint.npz"


def test_only_the_same_run_resumes(path, caplog):
    assert Checkpointer(path, "another run").load() is None
    assert Checkpointer(path.with_name("absent.npz"), "run").load() is None
    assert not caplog.records
    assert_equal(Checkpointer(path, "run").load(), ({"step": 1}, WEIGHTS))


def test_a_save_that_is_cut_off_leaves_the_previous_checkpoint(path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        Checkpointer(path, "run").save({"step": 2}, WEIGHTS)
    assert Checkpointer(path, "run").load().metadata == {"step": 1}


@pytest.mark.parametrize("workers", [1, 3])
def test_a_damaged_checkpoint_is_set_aside_with_one_warning(path, caplog, workers):
    path.write_bytes(damaged := path.read_bytes()[:4000])
    assert in_group(workers, lambda group: Checkpointer(path, "run", group).load()) == [None] * workers
    assert path.with_name("checkpoint.npz.damaged").read_bytes() == damaged
    assert not path.exists()
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("refit", "WARNING")
    assert "starts afresh" in record.getMessage()


def test_a_newer_format_is_refused_and_left_in_place(path):
    save_arrays(path, WEIGHTS, {}, format_number=checkpoints.FORMAT + 1)
    with pytest.raises(InputError, match="Upgrade Refit"):
        Checkpointer(path, "run").load()
    assert path.exists()


def test_only_the_chief_saves(tmp_path):
    def save(group):
        checkpointer = Checkpointer(tmp_path / f"{group.rank}.npz", "run", group)
        due = checkpointer.is_due()
        checkpointer.save({}, WEIGHTS)
        return due

    assert in_group(2, save) == [True, False]
    assert [file.name for file in tmp_path.iterdir()] == ["0.npz"]


@pytest.mark.parametrize("other", ["absent.npz", "later.npz"])
def test_workers_that_find_different_checkpoints_stop(path, other):
    Checkpointer(path.with_name("later.npz"), "run").save({"step": 2}, WEIGHTS)
    with pytest.raises(InputError, match="different checkpoints"):
        in_group(2, lambda group: Checkpointer(path if group.is_chief else path.with_name(other), "run", group).load())


@pytest.mark.parametrize(("save_seconds", "pause"), [(0, 30), (10, 30 + 90)])
def test_a_save_is_due_after_the_interval_and_later_if_saving_is_slow(path, monkeypatch, save_seconds, pause):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def slow_save(*arguments, **options):
        clock.now += save_seconds

    monkeypatch.setattr(checkpoints, "time", clock)
    monkeypatch.setattr(checkpoints, "save_arrays", slow_save)
    checkpointer = Checkpointer(path, "run", seconds=30)
    assert not checkpointer.is_due()
    checkpointer.save({}, WEIGHTS)
    clock.now += pause - 1
    assert not checkpointer.is_due()
    clock.now += 1
    assert checkpointer.is_due()


def test_a_fingerprint_changes_with_the_settings_and_the_values_but_not_their_layout_in_memory():
    values = np.arange(6.0).reshape(2, 3)
    same = {run_fingerprint("a", [values]), run_fingerprint("a", [np.asfortranarray(values)])}
    assert len(same) == 1
    assert len(same | {run_fingerprint("b", [values]), run_fingerprint("a", [values + 1])}) == 3


def test_workers_share_a_fingerprint_that_covers_the_arrays_of_each():
    def fingerprints(*by_rank):
        return set(in_group(2, lambda group: run_fingerprint("a", [np.array([by_rank[group.rank]])], group)))

    assert len(fingerprints(1, 2)) == 1
    assert fingerprints(1, 2) != fingerprints(1, 3)
