"""Real runs of one job over a registry that goes wrong."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.cli import refit, write_job
from tests.pipeline.shop import orders
from tests.registry.versions import path_of

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


@pytest.fixture
def night(tmp_path):
    orders(2000, 0)[["unit price", "discount", "returned"]].to_csv(tmp_path / "rows.csv", index=False)
    job = write_job(tmp_path, data={"train": "rows.csv"}, model={"kind": "gbdt", "label": "returned", "trees": 20})
    return SimpleNamespace(job=job, run=lambda *options: refit("run", job, "--json", *options).json)


def test_a_job_goes_on_after_a_damaged_champion_a_damaged_anchor_and_a_lost_event(night, registry):
    night.run()
    path_of(registry, 1, "schema.pbtxt").unlink()
    assert "--discard 1" in refit("run", night.job, code=2).stderr
    refit("verify", night.job, "--discard", 1)
    assert [night.run()["status"], night.run("--force")["status"]] == ["promoted"] * 2

    registry.store.remove(f"log/{registry.store.names('log')[-1]}")
    record = night.run("--force")
    assert (record["version"], record["status"]) == (4, "promoted")
    assert sum("lost an event" in warning for warning in record["warnings"]) == 1

    path_of(registry, 2, "saved_model/saved_model.pb").write_bytes(b"")
    record = night.run("--force")
    assert any("Version 2, the anchor, is damaged" in warning for warning in record["warnings"])
    evaluation = json.loads(path_of(registry, 5, "evaluation/evaluation.json").read_bytes())
    assert {"champion", "anchor"} & set(evaluation["measurements"]["estimates"]) == {"champion"}
    refit("verify", night.job, "--repair")


def test_what_a_power_cut_left_in_the_work_folder_fails_one_run_at_most(night, registry):
    with (
        mock.patch("refit_pipelines.registry.actions.add_version", side_effect=MemoryError),
        pytest.raises(MemoryError),
    ):
        night.run()
    (database,) = Path(registry.store.location("work")).glob("run-*/metadata.sqlite")
    database.write_bytes(database.read_bytes()[:5000])
    with pytest.raises(Exception, match="malformed"):
        night.run()
    assert night.run()["status"] == "promoted"
    assert "was killed" in refit("verify", night.job).stdout
