import errno
import itertools
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from refit_models.core.errors import InputError
from refit_pipelines.registry import actions
from refit_pipelines.registry.events import FORMAT
from refit_pipelines.registry.registry import Registry
from refit_pipelines.registry.verify import examine
from tests.cli import refit
from tests.registry.versions import candidate, commit, served


def test_promotions_and_rollbacks_publish_ever_higher_numbers(registry, job):
    for status in ("promoted", "promoted", "rejected", "promoted"):
        commit(registry, status=status)
    assert served(registry) == 4
    assert refit("rollback", job).stdout == "Version 2 is in service.\n"
    assert (served(registry), registry.state().anchor) == (2, 2)
    refit("rollback", job)
    assert served(registry) == 1
    assert "no stored version" in refit("rollback", job, code=2).stderr
    assert "refit promote" in refit("rollback", job, "--to", 3, code=2).stderr
    assert "no version 9" in refit("rollback", job, "--to", 9, code=2).stderr
    refit("rollback", job, "--to", 4)
    assert registry.store.names("serving") == list("123456")
    assert [record["champion"] for record in refit("history", job, "--json").json] == [False, False, False, True]


def test_a_rolled_back_model_is_not_put_back(registry):
    commit(registry)
    commit(registry, recipe="bad night")
    actions.rollback(registry, None)
    state = commit(registry, recipe="bad night", forced=True)
    assert (state.champion, state.versions[3].status) == (1, "rejected")
    assert "rolled back" in state.versions[3].reasons[0]


def test_holding_resuming_and_promoting_by_hand(registry, job):
    commit(registry)
    refit("hold", job, "--reason", "audit")
    assert "on hold (audit)" in commit(registry).versions[2].reasons[0]
    assert served(registry) == 1
    assert "on hold" in refit("history", job).stderr
    refit("promote", job, "--version", 2, "--reason", "audited")
    record = refit("history", job, "--json").json[1]
    assert (record["champion"], record["anchor"], record["reasons"][0]) == (True, True, "Promoted by hand: audited")
    refit("resume", job)
    assert commit(registry).champion == served(registry) == 3


def test_a_retry_and_a_duplicate_add_nothing(registry):
    version = candidate(registry)
    commit(registry, version)
    commit(registry, version, forced=True)
    commit(registry, fingerprint=version.fingerprint)
    assert len(registry.state().events) == 1


def test_of_runs_that_beat_the_same_champion_one_is_promoted(registry):
    commit(registry)
    rivals = [candidate(registry) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda version: commit(Registry(registry.root, "job"), version), rivals))
    statuses = [version.status for version in registry.state().versions.values()]
    assert statuses == ["promoted"] * 2 + ["rejected"] * 7
    assert served(registry) == 2


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("fault", [killed, disk_full])
def test_a_fault_at_any_write_leaves_a_champion_and_a_whole_history(tmp_path, fault):
    start = Registry(str(tmp_path / "start"), "job")
    for _ in range(3):
        commit(start)
    for write in itertools.count():
        registry = Registry(str(shutil.copytree(start.root, tmp_path / str(write))), "job")
        version = candidate(registry)

        def work(registry=registry, version=version):
            commit(registry, version)
            actions.clear_old(registry, keep=1)

        if (child := os.fork()) == 0:
            writes = itertools.count()
            for name in ("fsync", "link", "unlink", "rename"):
                real = getattr(os, name)
                setattr(
                    os, name, lambda *a, real=real, at=write, n=writes, **k: fault() if next(n) == at else real(*a, **k)
                )
            try:
                work()
                os._exit(0 if next(writes) <= write else 1)
            finally:
                os._exit(1)
        finished = os.waitpid(child, 0)[1] == 0

        state = registry.state()
        assert list(state.versions) in ([1, 2, 3], [1, 2, 3, 4])
        assert served(registry) in (3, state.champion)
        work()
        assert (served(registry), len(registry.state().versions)) == (4, 4)
        assert not examine(registry).faults
        if finished:
            break
    assert write > 20


def test_retention_spares_the_champion_its_predecessor_and_the_anchor_and_bounds_the_disk(registry):
    def files():
        return sum(path.is_file() and path.parent.name != "log" for path in Path(registry.root).rglob("*"))

    counts = []
    for night in range(30):
        commit(registry, status="promoted" if night < 20 else "rejected")
        state = actions.clear_old(registry, keep=2)
        counts.append(files())
    assert set(state.versions) - state.cleared == {1, 19, 20, 29, 30}
    assert max(counts) == counts[-1] == 5 * 5 + 2 * 3  # the files of five versions and of two serving copies
    assert [record.version for record in registry.records() if record.saved_model] == [1, 19, 20, 29, 30]
    with pytest.raises(InputError, match="cleared"):
        actions.rollback(registry, 5)


def test_a_newer_format_is_refused(registry):
    registry.store.create("log/000001.json", json.dumps({"format": FORMAT + 1}).encode())
    with pytest.raises(InputError, match="newer Refit"):
        registry.state()
