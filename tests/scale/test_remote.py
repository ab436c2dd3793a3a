"""Beam's workers need nothing from the step's machine, and a run is four pipelines."""

import io
import pickle
import random

import apache_beam
import fsspec
import pandas as pd
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.transforms.environments import DockerEnvironment

from refit_components.data import ranges
from refit_components.data.ingest import stages as ingestion
from refit_components.runtime import progress, transforms
from refit_components.runtime.stages import BeamWorkers, Each, Tasks, Workers
from refit_models.core.errors import InputError
from refit_pipelines.job.beam import beam_arguments, check_with_beam
from tests.cli import refit
from tests.scale.jobs import add_span, small_job

pytestmark = pytest.mark.pipeline


@pytest.fixture
def remote(monkeypatch, tmp_path):
    """All work is checked for local paths, and done twice. Returns the job's `beam`, and the pipelines that ran."""
    pack, process, run, pipelines = transforms._pack, transforms._Call.process, apache_beam.Pipeline.run, []

    def checked(value):
        # A champion remembers the names of its files.
        local = tmp_path / ".refit" if (tmp_path / "day-3.csv").exists() else tmp_path
        assert str(local).encode() not in pickle.dumps(value)
        return pack(value)

    def twice(self, element):
        list(process(self, element))
        yield from process(self, element)

    def counted(pipeline, *arguments, **options):
        if not arguments:  # Beam calls it again, with a copy
            pipelines.append(list(pipeline.applied_labels))
        return run(pipeline, *arguments, **options)

    monkeypatch.setattr(transforms, "_pack", checked)
    monkeypatch.setattr(transforms._Call, "process", twice)
    monkeypatch.setattr(apache_beam.Pipeline, "run", counted)
    return {"temp_location": f"memory://{tmp_path.name}"}, pipelines


@pytest.mark.parametrize("kind", ["gbdt", "wals"])
@pytest.mark.slow
def test_a_run_and_its_answers(kind, remote, tmp_path, monkeypatch):
    beam, pipelines = remote
    sections = {"slices": ["Region"], "final_fit": True} if kind == "gbdt" else {}
    job = small_job(tmp_path, kind, **sections)
    asked = ("predict", job, "--input", tmp_path / "day-1.csv")
    expected, answers = (
        refit("run", job, "--root", tmp_path / "a", "--json").json,
        refit(*asked, "--root", tmp_path / "a"),
    )
    assert not pipelines

    small_job(tmp_path, kind, beam=beam, **sections)
    found = refit("run", job, "--json").json
    same = ("metrics", "rows", "warnings", "final_fit")
    assert [found[key] for key in same] == [expected[key] for key in same]
    names = ("ScreenSpans", "AssignSplits", "ComputeStatistics", "TransformExamples", "Score")
    assert all(name in labels for name, labels in zip(names, pipelines, strict=True))
    assert not list(tmp_path.glob(".refit/job/work/**/*.parquet")) + list(tmp_path.glob(".refit/job/work/**/*.arrow"))
    with monkeypatch.context() as patch:
        patch.setattr(ranges, "RANGE_BYTES", (tmp_path / "day-1.csv").stat().st_size // 3)
        tables = (pd.read_csv(io.StringIO(result.stdout)) for result in (refit(*asked, "--beam"), answers))
        pd.testing.assert_frame_equal(*tables, atol=1e-6)  # float32 rounds by a row's place in its batch
    assert all("/ingested/" in path for path in fsspec.filesystem("memory").find(tmp_path.name))
    if kind == "gbdt":
        _check_the_next_night(job, monkeypatch)


def _check_the_next_night(job, monkeypatch):
    """The champion screens the new span on a worker, and the old ones come from the cache."""
    add_span(job.parent, "gbdt", 3)
    write_shard, parsed = ingestion.write_shard, set()

    def noted(folder, kept, named):
        parsed.add(named[0].file.span)
        return write_shard(folder, kept, named)

    monkeypatch.setattr(ingestion, "write_shard", noted)
    found, expected = (
        refit("run", job, "--json").json,
        refit("run", job, "--root", job.parent / "a", "--set", "beam={}", "--json").json,
    )
    assert parsed == {3}
    assert (found["metrics"], found["spans"]) == (expected["metrics"], expected["spans"])
    assert found["spans"][0]["agreement"]


def test_a_fault_names_the_users_file_and_not_its_copy(tmp_path):
    job = small_job(tmp_path, "wals", beam={"temp_location": "memory://beam"})
    with (tmp_path / "day-2.csv").open("a") as file:
        file.write("1,2,3\n")
    assert f"{tmp_path}/day-2.csv, line 1202" in refit("run", job, code=2).stderr
    small_job(tmp_path, "wals", beam={"temp_location": "nowhere://beam"})
    assert "beam.temp_location" in refit("run", job, code=2).stderr


def _refuse_odd(number):
    progress.warn(f"Looking at {number}.")
    if number % 2:
        raise InputError(f"{number} is odd.")


@pytest.mark.parametrize("beam", [{}, {"temp_location": "memory://beam"}])
def test_the_first_items_fault_is_the_one_shown(beam, tmp_path):
    with progress.collected() as warnings, pytest.raises(InputError, match=r"^3 is odd\.$"):
        BeamWorkers(beam_arguments(beam), str(tmp_path)).map("Refuse", _refuse_odd, [2, 3, 4, 5])
    assert "Looking at 2." in warnings


class _Sums:
    """Of numbers so unlike in size that another order gives another sum."""

    def __init__(self):
        generator = random.Random(0)
        self.numbers, self.sums = [generator.gauss(0, 10 ** generator.uniform(0, 9)) for _ in range(100)], []

    def each(self):
        return Tasks(float, self.numbers)

    def regrouped(self):
        return Tasks(sum, self.numbers, cut=_in_two)

    def none(self):
        return Tasks(float, [])

    def keep(self, total):
        self.sums.append(total)


def _in_two(number):
    return [(int(number) % 40, number / 3), (7, number * 2 / 3)]


def test_beam_and_threads_merge_in_the_same_order(tmp_path):
    stages = [
        Each("Each", _Sums.each, _Sums.keep, sum),
        Each("Regrouped", _Sums.regrouped, _Sums.keep, sum, regroups=True),
        Each("None", _Sums.none, _Sums.keep, sum),
    ]
    on_beam = BeamWorkers(beam_arguments({"temp_location": "memory://beam"}), str(tmp_path)).run(_Sums(), stages)
    assert on_beam.sums == Workers().run(_Sums(), stages).sums == Workers(3).run(_Sums(), stages).sums
    assert on_beam.sums == pytest.approx([sum(on_beam.numbers)] * 2 + [0])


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


def test_an_option_or_a_runner_that_beam_does_not_know_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="needs Java"):
        check_with_beam({"runner": "SparkRunner"})
    monkeypatch.setattr("shutil.which", lambda program: program)
    with progress.collected() as warnings:
        check_with_beam({"runner": "FlinkRunner", "flink_mastr": "a", "parallelism": 2, "no_use_public_ips": True})
    (warning,) = warnings
    assert "beam.flink_mastr" in warning and "flink_master" in warning
    with pytest.raises(InputError, match=r"beam\.runner.*full path"):
        check_with_beam({"runner": "DaskRunner"})


def test_an_option_is_known_by_its_flag_and_not_by_what_it_sets():
    class LikeDask(PipelineOptions):
        @classmethod
        def _add_argparse_args(cls, parser):
            parser.add_argument("--some_client_address", dest="where_it_is")

    with progress.collected() as warnings:
        check_with_beam({"some_client_address": "a", "experiment": "b", "experiments": ["c"], "where_it_is": "d"})
    assert [warning.partition(":")[0] for warning in warnings] == ["beam.where_it_is"]
