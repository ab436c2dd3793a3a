import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli import write_job
from tests.pipeline.shop import orders

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kills")
    orders(2000, 0)[["unit price", "discount", "returned"]].to_csv(folder / "rows.csv", index=False)
    job = write_job(folder, data={"train": "rows.csv"}, model={"kind": "gbdt", "label": "returned", "trees": 20})
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("killer.py"), job], capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_two_runs_started_together_make_one_version(runs):
    assert [run["code"] for run in runs[:2]] == [0, 0]
    assert sorted(len(run["steps"]) for run in runs[:2]) == [0, 10]
    assert runs[1]["statuses"] == ["promoted"]


def test_a_kill_in_any_step_leaves_the_champion_and_the_history(runs):
    *killed, last = runs[2:]
    assert [run["code"] for run in killed] == [-signal.SIGKILL] * 10
    assert all((run["statuses"], run["served"]) == (["promoted"], ["1"]) for run in killed[:-1])
    assert (last["code"], last["steps"], last["statuses"], last["served"]) == (0, [], ["promoted"] * 2, ["1", "2"])


def test_the_next_run_reuses_finished_steps(runs):
    killed = runs[2:-1]
    for earlier, later in itertools.pairwise(killed):
        assert later["steps"][0] == earlier["steps"][-1]
        assert len(later["steps"]) == 2
