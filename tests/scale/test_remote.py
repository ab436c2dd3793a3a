"""Beam's workers need nothing from the step's machine but what travels through `temp_location`."""

import io
import pickle

import fsspec
import pandas as pd
import pytest
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.transforms.environments import DockerEnvironment

from refit_components.data.reading import ranges
from refit_components.runtime.workers import BeamWorkers
from refit_models.errors import InputError
from refit_pipelines.job.beam import beam_arguments
from tests.cli import refit
from tests.scale.jobs import small_job

pytestmark = pytest.mark.pipeline


@pytest.fixture
def remote(monkeypatch, tmp_path):
    """All work is pickled, checked for local paths and done twice. Returns the job's `beam`, and the work."""
    each, sent = BeamWorkers.each, []

    def checked(workers, work, items, regroup=None):
        if workers._remote and items:
            sent.append(task := pickle.dumps((work, items, regroup)))
            assert str(tmp_path).encode() not in task
            list(each(workers, *pickle.loads(task)))
        return each(workers, work, items, regroup)

    monkeypatch.setattr(BeamWorkers, "each", checked)
    return {"temp_location": "memory://beam"}, sent


@pytest.mark.parametrize("kind", ["gbdt", "wals"])
@pytest.mark.slow
def test_a_run_and_its_answers(kind, remote, tmp_path, monkeypatch):
    beam, sent = remote
    job = small_job(tmp_path, kind)
    asked = ("predict", job, "--input", tmp_path / "day-1.csv")
    expected, answers = (
        refit("run", job, "--root", tmp_path / "a", "--json").json,
        refit(*asked, "--root", tmp_path / "a"),
    )
    assert not sent

    small_job(tmp_path, kind, beam=beam)
    found = refit("run", job, "--json").json
    assert (found["metrics"], found["rows"]) == (expected["metrics"], expected["rows"])
    assert len(sent) >= 7
    monkeypatch.setattr(ranges, "RANGE_BYTES", (tmp_path / "day-1.csv").stat().st_size // 3)
    tables = (pd.read_csv(io.StringIO(result.stdout)) for result in (refit(*asked, "--beam"), answers))
    pd.testing.assert_frame_equal(*tables, atol=1e-6)  # float32 rounds by a row's place in its batch
    assert len(pickle.loads(sent[-1])[1]) > 2
    assert not fsspec.filesystem("memory").find("beam")


def test_a_fault_names_the_users_file_and_not_its_copy(tmp_path):
    job = small_job(tmp_path, "wals", beam={"temp_location": "memory://beam"})
    with (tmp_path / "day-2.csv").open("a") as file:
        file.write("1,2,3\n")
    assert f"{tmp_path}/day-2.csv, line 1202" in refit("run", job, code=2).stderr
    small_job(tmp_path, "wals", beam={"temp_location": "nowhere://beam"})
    assert "beam.temp_location" in refit("run", job, code=2).stderr


def _refuse_odd(number):
    if number % 2:
        raise InputError(f"{number} is odd.")


def test_the_first_items_fault_is_the_one_shown(tmp_path):
    with pytest.raises(InputError, match=r"^3 is odd\.$"):
        BeamWorkers(beam_arguments({}), str(tmp_path)).map(_refuse_odd, [2, 3, 4, 5])


@pytest.mark.parametrize(
    ("beam", "message"),
    [
        ({"runner": "FlinkRunner"}, "needs `temp_location`"),
        ({"runner": "DataflowRunner", "temp_location": "gs://a/b"}, "needs `sdk_container_image`"),
        ({"use_public_ips": False}, "no_use_public_ips"),
        ({"no_use_public_ips": True, "num_workers": "many"}, "beam: argument --num_workers: invalid int"),
        ({"s3_secret_access_key": "hush"}, "use the environment"),
    ],
)
def test_options_that_cannot_work_are_refused(beam, message, tmp_path):
    stderr = refit("run", small_job(tmp_path, "wals", beam=beam), code=2).stderr
    assert message in stderr
    assert "hush" not in stderr


@pytest.mark.parametrize("runner", ["FlinkRunner", "SparkRunner"])
def test_a_portable_runner_gets_the_workers_image(runner):
    arguments = beam_arguments({"runner": runner, "sdk_container_image": "refit:1"})
    assert DockerEnvironment.from_options(PortableOptions(arguments)).container_image == "refit:1"
