import hashlib
import shutil
from pathlib import Path

import pytest

from refit_pipelines.registry import actions
from refit_pipelines.registry.registry import Registry
from refit_pipelines.registry.verify import examine, ready_state
from tests.cli import refit
from tests.compatibility import FORMAT_1_KINDS
from tests.registry.versions import MODEL_FILES, commit, contents, path_of, served

GRAPH = "saved_model/saved_model.pb"
HARMS = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "changed": lambda path: path.write_bytes(b"!" + path.read_bytes()[1:]),
}


def test_a_version_records_the_digest_of_each_file(registry, job):
    registry.store.create("versions/run/evaluation/reference/rows", b"rows")
    digests = commit(registry, run="run").versions[1].digests
    assert set(digests) == {"evaluation/reference/rows", "job.json", *(f"saved_model/{name}" for name in MODEL_FILES)}
    assert digests["evaluation/reference/rows"] == hashlib.sha256(b"rows").hexdigest()
    registry.store.create("versions/run/report.html", b"drawn later")
    assert "is whole" in refit("verify", job).stdout


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_champion_stops_the_run_and_is_restored_from_its_serving_copy(registry, job, harm):
    commit(registry)
    before = contents(registry)
    HARMS[harm](path_of(registry, 1, GRAPH))
    for command in (["run"], ["run", "--force"], ["verify"], ["report"]):
        said = refit(command[0], job, *command[1:], code=2).stderr
        assert f"Version 1, the champion, is damaged: {GRAPH}" in said
        assert "`refit verify JOB --repair` restores it" in said
    refit("verify", job, "--repair")
    assert {name: content for name, content in contents(registry).items() if "work/" not in name} == before


def test_the_only_version_can_be_given_up_when_nothing_restores_it(registry, job):
    fingerprint = commit(registry).versions[1].fingerprint
    assert "is whole" in refit("verify", job, "--discard", 1, code=2).stderr
    HARMS["changed"](path_of(registry, 1, "job.json"))
    assert "refit verify JOB --discard 1" in refit("run", job, code=2).stderr
    assert "job.json has changed" in refit("verify", job, "--repair", code=2).stderr
    refit("verify", job, "--discard", 1)
    assert (ready_state(registry).champion, served(registry)) == (None, 1)
    state = commit(registry, fingerprint=fingerprint)
    assert state.champion == state.anchor == served(registry) == 2


def test_a_damaged_champion_is_rolled_back_to_a_whole_version_rather_than_given_up(registry, job):
    for _ in range(3):
        commit(registry)
    for number in (2, 3):
        shutil.rmtree(path_of(registry, number))
    assert "refit rollback JOB --to 1" in refit("run", job, code=2).stderr
    assert "refit rollback JOB --to 1" in refit("verify", job, "--discard", 3, code=2).stderr
    refit("rollback", job, "--to", 1)
    refit("verify", job, "--discard", 2, "--discard", 3)
    assert served(registry) == 1


def test_a_version_whose_folder_is_gone_is_not_put_in_service(registry, job):
    for status in ("promoted", "promoted", "rejected"):
        commit(registry, status=status)
    for number in (1, 3):
        shutil.rmtree(path_of(registry, number))
    for arguments in (
        ("rollback", job),
        ("rollback", job, "--to", 1),
        ("promote", job, "--version", 3, "--reason", "wanted"),
        ("report", job),
        ("predict", job, "--version", 1, "--input", job),
    ):
        assert "its folder is gone" in refit(*arguments, code=2).stderr
    assert (len(registry.state().events), served(registry)) == (3, 2)


def test_a_damaged_anchor_is_a_warning_and_the_champion_stands_in(registry, caplog):
    commit(registry)
    commit(registry)
    assert (ready_state(registry).anchor, caplog.text) == (1, "")
    HARMS["cut off"](path_of(registry, 1, GRAPH))
    assert ready_state(registry).anchor == 2
    assert "Version 1, the anchor, is damaged" in caplog.text


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_serving_copy_is_published_again_under_a_new_number(registry, job, harm):
    commit(registry)
    HARMS[harm](Path(registry.store.location("serving/1/variables/variables.index")))
    assert "serving/1 is not version 1" in refit("verify", job, code=2).stderr
    refit("verify", job, "--repair")
    assert (registry.store.names("serving"), served(registry)) == (["1", "2"], 1)
    assert commit(registry).champion == served(registry) == 2


def test_a_damaged_model_is_neither_published_nor_mended_from_a_damaged_copy(registry, job):
    commit(registry)
    HARMS["changed"](path_of(registry, 1, GRAPH))
    HARMS["cut off"](Path(registry.store.location("serving/1/saved_model.pb")))
    before = contents(registry)
    assert "--discard 1" in refit("verify", job, "--repair", code=2).stderr
    assert contents(registry) == before


def test_a_folder_that_somebody_put_into_serving_is_outnumbered_and_never_deleted(registry, job):
    commit(registry)
    registry.store.create("serving/1700000000/saved_model.pb", b"by hand")
    refit("verify", job, code=2)
    ready_state(registry)
    assert served(registry) == 1
    for _ in range(3):
        commit(registry)
        actions.clear_old(registry, keep=1)
    assert registry.store.names("serving") == ["1700000000", "1700000003", "1700000004"]


@pytest.fixture(params=FORMAT_1_KINDS)
def released(request, tmp_path):
    """A registry of the first release, whose versions have no digests. It has no serving copy yet."""
    shutil.unpack_archive(Path(__file__).parents[1] / f"compatibility/format-1/{request.param}.zip", tmp_path)
    return Registry(str(tmp_path / ".refit"), "job")


def test_in_a_version_without_digests_a_cut_off_file_is_found_by_its_format(released, tmp_path):
    ready_state(released)
    assert "without digests" in refit("verify", tmp_path / "job.yaml").stdout
    shutil.rmtree(released.store.location("serving"))
    names = [GRAPH, "saved_model/variables/variables.index", "saved_model/assets.extra/refit/slots.json", "job.json"]
    arrays = [path for suffix in ("npz", "parquet") for path in path_of(released, 1).rglob(f"*.{suffix}")]
    for path in [*(path_of(released, 1, name) for name in names), *arrays]:
        whole = path.read_bytes()
        for harm in ("emptied", "cut off") if path in arrays else ("emptied", "cut off", "deleted"):
            HARMS[harm](path)
            assert f"{path.name} is " in examine(released).faults[0]
            path.write_bytes(whole)


def test_in_a_version_without_digests_a_graph_of_zeros_is_found(released):
    path_of(released, 1, GRAPH).write_bytes(bytes(1000))
    assert "saved_model.pb is cut off or garbled" in examine(released).faults[0]


def test_without_digests_the_longer_of_a_model_and_its_copy_mends_the_other(released, tmp_path):
    ready_state(released)
    name, job = "variables/variables.data-00000-of-00001", tmp_path / "job.yaml"
    stored = path_of(released, 1, f"saved_model/{name}")
    whole = stored.read_bytes()
    HARMS["cut off"](stored)
    assert "is damaged" in refit("run", job, code=2).stderr
    refit("verify", job, "--repair")
    HARMS["cut off"](Path(released.store.location(f"serving/1/{name}")))
    refit("verify", job, "--repair")
    assert stored.read_bytes() == released.store.read(f"serving/2/{name}") == whole
