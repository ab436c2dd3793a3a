import json
import os
import stat

import numpy as np
import pytest
from numpy.testing import assert_equal

from refit_models.core.errors import InputError
from refit_models.training import arrays as store

ARRAYS = {"tables/user": np.arange(10, dtype=np.float32).reshape(5, 2), "ids/user": np.array(["a", "é"])}


def test_arrays_and_metadata_come_back(tmp_path):
    store.save_arrays(tmp_path / "new/model.npz", ARRAYS, {"name": "é"})
    assert_equal(store.load_arrays(tmp_path / "new/model.npz"), ({"name": "é"}, ARRAYS))
    store.save_arrays(tmp_path / "bare.npz", ARRAYS)
    assert_equal(store.load_arrays(tmp_path / "bare.npz", format_number=None), ({}, ARRAYS))


@pytest.mark.parametrize("shards", [1, 3, 7])
def test_shards_are_joined_again(tmp_path, shards):
    arrays = {"vectors": ARRAYS["tables/user"]}
    store.save_sharded(tmp_path, arrays, {"name": "user"}, shards)
    assert len(list(tmp_path.glob("vectors-*.npy"))) == shards
    assert_equal(store.load_sharded(tmp_path), ({"name": "user"}, arrays))


def test_nesting_undoes_flattening():
    nested = {"weights": {"dense/kernel": np.ones(2)}, "samples": {}}
    again = store.nest_arrays(store.flatten_arrays(nested))
    assert_equal({name: again[name] for name in nested}, nested)


def test_a_write_that_is_cut_off_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "model.json"
    store.save_json(path, {"version": 1})
    with pytest.raises(KeyboardInterrupt), store.atomic_write(path) as file:
        file.write(b'{"format": 1, "vers')
        raise KeyboardInterrupt
    assert store.load_json(path) == {"version": 1}
    assert list(tmp_path.iterdir()) == [path]


def test_the_file_is_synced_before_it_appears_and_the_folders_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "new/model.json", []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((stat.S_ISDIR(os.fstat(file).st_mode), path.exists())))
    store.save_json(path, {})
    assert synced == [(False, False), (True, True), (True, True)]


def test_a_file_cut_off_anywhere_is_unreadable(tmp_path):
    path = tmp_path / "model.npz"
    store.save_arrays(path, ARRAYS, {})
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(store.UnreadableFileError, match="missing or damaged"):
            store.load_arrays(path)


def test_a_changed_value_is_noticed(tmp_path):
    path = tmp_path / "model.npz"
    store.save_arrays(path, ARRAYS, {})
    path.write_bytes(path.read_bytes().replace(np.float32(9).tobytes(), np.float32(8).tobytes()))
    with pytest.raises(store.UnreadableFileError, match="CRC"):
        store.load_arrays(path)


def test_a_newer_format_is_refused_before_anything_else_is_read(tmp_path):
    header = json.dumps({"format": 99})
    np.savez(tmp_path / "model.npz", header=np.frombuffer(header.encode(), np.uint8), unreadable=np.array([{}]))
    (tmp_path / "state.json").write_text(header)
    for load in (lambda: store.load_arrays(tmp_path / "model.npz"), lambda: store.load_sharded(tmp_path)):
        with pytest.raises(InputError, match=r"format 99.*Upgrade Refit") as caught:
            load()
        assert not isinstance(caught.value, store.UnreadableFileError)


def test_pickles_are_neither_written_nor_read(tmp_path):
    with pytest.raises(ValueError, match="Python objects"):
        store.save_arrays(tmp_path / "model.npz", {"objects": np.array([{}])})
    np.savez(tmp_path / "model.npz", objects=np.array([{}]))
    with pytest.raises(store.UnreadableFileError):
        store.load_arrays(tmp_path / "model.npz", format_number=None)
