"""Beam's Dask runner, with two workers in containers of their own. They share nothing with the step but S3."""

import json
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.cluster.containers import docker, wait_for
from tests.pipeline.shop import orders
from tests.scale.jobs import MODELS, add_span, small_job

pytestmark = pytest.mark.cluster

SCHEDULER = "tcp://scheduler:8786"
MANY_ROWS = 200_000
NEXT_NIGHT, LARGE = "next night", "large"


def _runs(folder, bucket, files):
    """Uploads the data, and says what dask_runs.py is to run, in order."""
    runs = {}
    for name in (*MODELS, LARGE):
        kind, own = "gbdt" if name == LARGE else name, folder / name
        own.mkdir()
        sections = {"slices": ["Region"], "checks": {"reference_rows": 100}} if kind == "gbdt" else {}
        job = yaml.safe_load(small_job(own, kind, **sections).read_text()) | {"name": name}
        job["data"]["train"] = f"{bucket}/data/{name}/day-{{SPAN}}.csv"
        add_span(own, kind, 3)
        if name == LARGE:
            for span in (1, 2):
                orders(MANY_ROWS // 2, span).to_csv(own / f"day-{span}.csv", index=False)
        for path in own.glob("*.csv"):
            files.put_file(str(path), f"{bucket}/data/{name}/{path.name}")
        runs[name] = {"job": job, "as_of": "2", "compared": name != LARGE, "loses_a_worker": False}
    return runs | {NEXT_NIGHT: runs["gbdt"] | {"as_of": "3", "loses_a_worker": True}}


def _state(container):
    return json.loads(docker("inspect", container.name))[0]["State"]


@pytest.fixture(scope="module")
def done(network, s3, tmp_path_factory):
    bucket = f"{s3.url}/{uuid.uuid4().hex}"
    runs = _runs(tmp_path_factory.mktemp("dask"), bucket, s3.files)
    env = s3.env | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    scheduler = network.start("scheduler", "dask", "scheduler", "--no-dashboard")
    options = ("--nthreads=1", "--no-nanny", "--no-dashboard", "--memory-limit=0")
    workers = [network.start(f"worker-{index}", "dask", "worker", SCHEDULER, *options, env=env) for index in range(2)]
    program = Path(__file__).with_name("dask_runs.py").read_text()
    step = network.start("step", "python", "-c", program, bucket, json.dumps(runs), env=env)
    wait_for(lambda: not _state(step)["Running"], "the runs on Dask", seconds=1200)
    assert step.wait() == 0, "\n\n".join(one.log()[-5000:] for one in (*workers, step))
    results = dict(json.loads(line[7:]) for line in step.log().splitlines() if line.startswith("RESULT "))
    states = [_state(worker) for worker in workers]
    docker("rm", "--force", *(one.name for one in (scheduler, *workers)))
    return SimpleNamespace(results=results, states=states, data=s3.files.du(f"{bucket}/data/{LARGE}"))


@pytest.mark.parametrize("name", [*MODELS, NEXT_NIGHT])
def test_five_pipelines_give_the_local_metrics(done, name):
    found = done.results[name]
    same = ("metrics", "rows", "status", "spans", "warnings")
    assert [found["dask"][key] for key in same] == [found["local"][key] for key in same]
    assert found["pipelines"] == 5


def test_the_last_run_lost_a_worker(done):
    assert sorted((state["Running"], state["ExitCode"]) for state in done.states) == [(False, 9), (True, 0)]
    assert done.results[NEXT_NIGHT]["dask"]["version"] == 2


def test_a_hundred_times_the_rows_take_no_more_of_the_step_s_disk(done):
    small, large = (done.results[name] for name in ("gbdt", LARGE))
    print(f"\nData: {done.data:,} bytes. Disk: {small['disk']}, and then {large['disk']}")
    assert sum(large["dask"]["rows"].values()) == MANY_ROWS == 100 * sum(small["dask"]["rows"].values())
    # The digest of known rows grows up to 1 MB, and the trees have more leaves.
    assert max(large["disk"].values()) < max(small["disk"].values()) + 3_000_000 < done.data / 3
    for step in ("screen", "ingest", "statistics", "slots"):
        assert large["disk"][step] < small["disk"][step] + 500_000
