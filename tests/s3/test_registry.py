import io
import threading
import webbrowser
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import s3fs
from botocore.exceptions import ClientError
from s3fs.errors import translate_boto_error

from refit_components.runtime.storage import Store
from refit_pipelines.registry import actions
from refit_pipelines.registry.registry import Registry
from refit_pipelines.registry.serving_copy import PublishError
from refit_pipelines.registry.verify import ready_state
from refit_pipelines.report.stored import open_in_browser, stored_report
from tests.cli import refit, write_job
from tests.stored_versions import MODEL_FILES, add_version


@pytest.fixture
def registry(root):
    return Registry(root, "job")


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path, data={"train": "rows.csv"}, model={"kind": "gbdt", "label": "y"})


def together(count, work):
    start = threading.Barrier(count)

    def one(index):
        start.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(one, range(count)))


def folders(registry, parent):
    """Those that hold a file. SeaweedFS goes on listing an emptied one for a while."""
    return {name.partition("/")[0] for name in registry.store.files(parent)}


def in_service(registry):
    """The version that TensorFlow Serving would load, found by the contents of its files."""
    highest = max(map(int, registry.store.names("serving")))
    (run,) = {registry.store.read(f"serving/{highest}/{name}").decode() for name in MODEL_FILES}
    return next(number for number, version in registry.state().versions.items() if version.run == run)


def test_a_file_is_written_once(root):
    store = Store(root)
    assert (store.names("a"), store.files("a"), store.exists("a/b")) == ([], [], False)
    assert [store.create("a/b", b"first"), store.create("a/b", io.BytesIO(b"second"))] == [True, False]
    assert store.create("a/empty", b"")
    assert (store.read("a/b"), store.names("a"), store.location("a/b")) == (b"first", ["b", "empty"], f"{root}/a/b")
    assert abs(store.age("a")) < 300


def test_folders_go_up_and_down_and_are_removed_alone(root, tmp_path):
    store, source = Store(f"{root}/odd [name]"), tmp_path / "source"
    (source / "deep").mkdir(parents=True)
    (source / "deep" / "ü *.txt").write_text("text")
    for name in ("1", "10"):
        store.upload(source, f"serving/{name}")
    store.remove("serving/1")
    store.remove("serving/absent")
    assert store.files("serving") == ["10/deep/ü *.txt"]
    store.download("serving/10", tmp_path / "copy")
    assert (tmp_path / "copy" / "deep" / "ü *.txt").read_text() == "text"


def test_of_racing_writers_one_wins_and_knows_it(root):
    store = Store(root)
    for name in map(str, range(3)):
        won = together(6, lambda index, name=name: store.create(name, bytes([index]) * 10_000))
        assert sum(won) == 1
        assert store.read(name) == bytes([won.index(True)]) * 10_000


def test_racing_runs_all_reach_the_log_and_one_is_promoted(registry):
    add_version(registry)
    records = together(4, lambda _: add_version(registry, beat=1))
    assert sorted(record.version for record in records) == [2, 3, 4, 5]
    assert [record.status for record in registry.records()] == ["promoted"] * 2 + ["rejected"] * 3
    assert in_service(registry) == 2


def test_a_write_whose_answer_was_lost_is_logged_once(registry, monkeypatch):
    for _ in range(3):
        add_version(registry)
    create = registry.store.create
    monkeypatch.setattr(registry.store, "create", lambda *arguments: create(*arguments) and create(*arguments))
    assert actions.rollback(registry, None).champion == 2


def test_a_conflict_with_a_write_under_way_is_retried(root, monkeypatch):
    """Amazon gives this answer; SeaweedFS does not."""
    conflict = translate_boto_error(ClientError({"Error": {"Code": "ConditionalRequestConflict"}}, "PutObject"))
    store = Store(root)
    pipe_file = mock.Mock(wraps=store._system.pipe_file, side_effect=[conflict, mock.DEFAULT])
    monkeypatch.setattr(store._system, "pipe_file", pipe_file)
    assert store.create("a", b"text")
    assert store.read("a") == b"text"


def test_a_publish_that_was_cut_off_lacks_the_graph_and_is_made_again_under_a_new_number(registry, monkeypatch):
    add_version(registry)
    create, written = registry.store.create, []

    def cut_off(name, content):
        if name.startswith("serving/") and len(written) == len(MODEL_FILES) - 1:
            raise ConnectionError
        written.extend([name] if name.startswith("serving/") else [])
        return create(name, content)

    with mock.patch.object(registry.store, "create", cut_off), pytest.raises(PublishError, match="Version 2"):
        add_version(registry)
    assert registry.store.files("serving/2") == ["variables/variables.index"]
    ready_state(registry)
    actions.clear_old(registry, keep=1)
    assert (in_service(registry), folders(registry, "serving")) == (2, {"1", "3"})


def test_a_lost_event_and_a_damaged_champion_are_found_and_repaired(root, registry, job):
    for _ in range(2):
        add_version(registry)
    registry.store.remove("log/000002.json")
    registry.store.remove(f"{registry.folder(registry.state(), 1)}/saved_model/saved_model.pb")
    said = refit("verify", job, "--root", root, code=2).stderr
    assert all(fault in said for fault in ("lost an event", "saved_model.pb is missing", "serving/2 is stale"))
    refit("verify", job, "--root", root, "--repair")
    assert (in_service(registry), len(folders(registry, "versions"))) == (1, 2)


def test_a_store_that_ignores_the_condition_of_a_write_is_refused_before_the_data_is_read(root, job, monkeypatch):
    pipe_file = s3fs.S3FileSystem._pipe_file

    async def unconditional(self, path, data, mode="overwrite", **options):
        return await pipe_file(self, path, data, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_pipe_file", unconditional)
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        assert "If-None-Match" in refit("run", job, "--root", root, code=2).stderr
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
    assert Store(root).files() == []


def test_rollback_and_promotion_publish_anew(root, registry, job):
    for status in ("promoted", "promoted", "rejected"):
        add_version(registry, status)
    refit("rollback", job, "--root", root)
    assert in_service(registry) == 1
    refit("promote", job, "--root", root, "--version", 3, "--reason", "wanted")
    assert (in_service(registry), registry.store.names("serving")) == (3, ["1", "2", "3", "4"])


def test_clearing_spares_the_anchor_the_champion_and_its_predecessor(registry):
    for status in ("promoted",) * 4 + ("rejected",) * 2:
        add_version(registry, status)
    registry.store.create("versions/killed/job.json", b"{}")
    state = actions.clear_old(registry, keep=1)
    kept = {state.versions[number].run for number in (1, 3, 4, 6)}
    assert folders(registry, "versions") == kept | {"killed"}
    assert folders(registry, "serving") == {"3", "4"}


def test_a_report_opens_from_a_local_copy(registry, monkeypatch, tmp_path):
    add_version(registry)
    monkeypatch.setattr(webbrowser, "open", (opened := []).append)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    open_in_browser(registry, stored_report(registry, registry.state(), 1))
    assert "<h1>Version 1" in Path(opened[0].removeprefix("file://")).read_text()


def test_a_missing_bucket_or_a_wrong_key_is_no_empty_history(root, job, monkeypatch, request):
    assert "absent-bucket" in refit("history", job, "--root", "s3://absent-bucket/models", code=2).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    s3fs.S3FileSystem.clear_instance_cache()
    request.addfinalizer(s3fs.S3FileSystem.clear_instance_cache)
    assert "credentials" in refit("history", job, "--root", root, code=2).stderr


def test_a_job_runs_and_predicts_with_its_data_and_its_root_on_s3(root, tmp_path):
    size = np.random.default_rng(0).normal(size=900)
    rows = pd.DataFrame({"size": size, "y": np.where(size > 0, "big", "small")})
    for span in range(3):
        Store(root).create(f"data/day-{span}.csv", rows[span::3].to_csv(index=False).encode())
    data, model = {"train": f"{root}/data/day-{{SPAN}}.csv", "window": 2}, {"kind": "gbdt", "label": "y", "trees": 30}
    job = write_job(tmp_path, data=data, model=model)

    record = refit("run", job, "--root", root, "--json").json
    assert (record["status"], sum(record["rows"].values())) == ("promoted", 600)
    system = s3fs.S3FileSystem()
    assert all(map(system.isfile, [record["report"], f"{root}/job/serving/1/saved_model.pb"]))
    assert refit("run", job, "--root", root, "--json").json["status"] == "unchanged"

    answers = refit("predict", job, "--root", root, "--input", f"{root}/data/day-0.csv").rows
    assert np.mean([answer["prediction"] for answer in answers] == rows["y"][::3]) > 0.95
    assert list(tmp_path.iterdir()) == [job]
