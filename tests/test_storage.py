"""The store's durable writes, and the local copies of what lies in a bucket."""

import os
from pathlib import Path

import pytest

from refit_components.runtime.storage import LocalCopy, Store, local_copy, local_output


@pytest.mark.parametrize(
    ("write", "folders"),
    [
        (lambda store: store.create("log/1", b"event"), ["log", ""]),
        (lambda store: store.replace("old/a", "old/b"), ["old"]),
        (lambda store: store.copy_folder("old", ["a"], "serving/1"), ["serving", ""]),
    ],
)
def test_each_folder_that_gains_a_name_is_synced_last(tmp_path, monkeypatch, write, folders):
    store, synced = Store(tmp_path), []
    store.create("old/a", b"text")
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    write(store)
    assert synced[-len(folders) :] == [(tmp_path / folder).stat().st_ino for folder in folders]


def test_a_bucket_is_written_and_read_through_local_folders_that_are_then_deleted(tmp_path):
    url = f"memory:/{tmp_path}"
    with local_output(url) as written:
        (written / "a").write_text("text")
    with LocalCopy(url) as folder, LocalCopy(f"{url}/a") as file:
        assert (folder.download() / "a").read_text() == file.download_file().read_text() == "text"
    assert not any(map(Path.exists, (written, folder.path, file.path)))


def test_a_copy_lasts_as_long_as_its_owner(tmp_path):
    Store(url := f"memory:/{tmp_path}").write("a", b"text")
    owner = Store(url)
    path = local_copy(url, owner)
    assert (path / "a").read_text() == "text"
    del owner
    assert not path.exists()


def test_a_local_folder_is_used_in_place_and_never_deleted(tmp_path):
    with LocalCopy(str(tmp_path)) as copy:
        assert copy.download() == tmp_path
    assert tmp_path.exists()
