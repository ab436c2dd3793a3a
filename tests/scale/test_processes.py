"""`--workers 2`, with real processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER
from refit_components.runtime.launcher import WORKER_MODULE
from refit_components.stored_model import StoredModel
from refit_models.gbdt import Ensemble
from tests.cli import refit
from tests.gbdt.tables import same_model
from tests.scale.jobs import small_job

pytestmark = [pytest.mark.pipeline, pytest.mark.workers]

# The servers of Beam and TensorFlow listen on every interface, so they get a network with only loopback.
ISOLATED = [
    "unshare",
    "--net",
    *(["--map-root-user"] if os.getuid() else []),
    "sh",
    "-ec",
    'ip link set lo up; exec "$@"',
    "sh",
]


@pytest.fixture
def isolated():
    if subprocess.run([*ISOLATED, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs `ip`, and the right to `unshare --net`")
    return ISOLATED


def workers_of(parent):
    found = []
    for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
        with contextlib.suppress(OSError):
            if WORKER_MODULE in Path(f"/proc/{child}/cmdline").read_text():
                found.append(int(child))
    return found


def have_met(folder):
    """The chief starts on the model's folder once the workers have found each other."""
    with contextlib.suppress(FileNotFoundError):  # the run is deleting something
        return any(folder.glob(".refit/**/Format-Serving/assets.extra"))


def test_a_run_that_loses_a_worker_ends_with_the_single_workers_trees(isolated, tmp_path):
    job = small_job(tmp_path, "gbdt")
    command = [*isolated, Path(sys.executable).with_name("refit"), "run", job, "--workers", "2", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        try:
            expected = refit("run", job, "--root", tmp_path / "alone", "--json").json
            while not (have_met(tmp_path) and (workers := workers_of(run.pid))):
                assert run.poll() is None
                time.sleep(0.05)
            os.kill(workers[-1], signal.SIGKILL)
            found = json.loads(run.communicate(timeout=400)[0])
        finally:
            run.kill()
    assert any("Training lost worker" in warning for warning in found["warnings"])
    assert (found["metrics"], found["rows"]) == (expected["metrics"], expected["rows"])
    trees = (Ensemble.load(StoredModel(each["saved_model"]).assets / ENSEMBLE_FOLDER) for each in (found, expected))
    assert same_model(*trees)
