"""Roots that are full, read-only, or unable to create a file only if it is absent."""

import contextlib
import errno
import itertools
import os
import shutil
import stat
from pathlib import Path
from unittest import mock

import pytest

from tests.cli import refit
from tests.registry.versions import commit, served


@contextlib.contextmanager
def refusing(code, folder):
    """No file can be opened for writing below the folder. Permissions would not stop the root user."""
    path_open = Path.open

    def refuse(path, mode="r", *arguments, **options):
        if "w" in mode and path.is_relative_to(folder):
            raise OSError(code, os.strerror(code), str(path))
        return path_open(path, mode, *arguments, **options)

    with mock.patch.object(Path, "open", refuse):
        yield


@contextlib.contextmanager
def room_for(files):
    """The disk is full after so many files."""
    written = itertools.count()

    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(written) >= files:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with mock.patch.object(os, "fsync", fsync):
        yield


@pytest.mark.parametrize(
    ("command", "champion"),
    [(["rollback"], 2), (["rollback", "--to", 1], 1), (["promote", "--version", 4, "--reason", "wanted"], 4)],
)
def test_on_a_full_disk_the_message_is_true_and_a_retry_finishes_the_same_change(registry, job, command, champion):
    for status in ("promoted", "promoted", "promoted", "rejected"):
        commit(registry, status=status)
    arguments = (command[0], job, *command[1:])
    with room_for(0):
        assert "the disk is full" in refit(*arguments, code=1).stderr
    assert registry.state().champion == 3
    for files in (2, 1):
        with room_for(files):
            said = refit(*arguments, code=1).stderr
        assert f"Version {champion} is the champion in the log, but it has not reached `serving`: the disk is" in said
        assert (served(registry), registry.store.files("drafts")) == (3, [])
    assert refit(*arguments).stdout == f"Version {champion} is in service.\n"
    assert (served(registry), len(registry.state().events)) == (champion, 5)


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
def test_a_read_only_root_can_be_read_and_says_why_it_cannot_be_written(registry, job, code):
    commit(registry)
    commit(registry)
    with refusing(code, registry.root):
        for command in ("run", "rollback", "hold"):
            said = refit(command, job, code=2).stderr
            assert "Cannot write to" in said
            assert os.strerror(code) in said
        refit("history", job)
        refit("verify", job)


@pytest.mark.parametrize("code", [errno.EPERM, errno.EOPNOTSUPP])
def test_a_root_without_hard_links_is_refused_before_the_data_is_read(registry, job, code):
    with mock.patch.object(os, "link", side_effect=OSError(code, os.strerror(code))):
        assert "hard links" in refit("run", job, code=2).stderr
    assert registry.store.files() == ["work/lock"]


def test_a_root_whose_links_overwrite_is_refused(job):
    with mock.patch.object(os, "link", shutil.copyfile):
        assert "only if it is absent" in refit("run", job, code=2).stderr
    assert "no file matches" in refit("run", job, code=2).stderr


def test_a_file_in_the_place_of_the_log_is_no_other_writer_to_wait_for(registry, job):
    registry.store.create("log", b"")
    assert "is not a folder" in refit("hold", job, code=2).stderr
