"""A pipeline that a release compiled runs in an image of today's code."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import yaml

from tests.cli import refit
from tests.compatibility import runs
from tests.kubeflow import backend

pytestmark = pytest.mark.pipeline
RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/compiled"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def unpack(release, pipeline, kind, folder):
    """Puts the kind's job and data in `folder`, and returns the pipeline with that folder as its volume."""
    shutil.unpack_archive(release / "interrupted" / f"{kind}.zip", folder)
    text = (release / "compiled" / f"{pipeline}.yaml").read_text()
    text = text.replace("/tmp/checkpoints", f"{runs.VOLUME}/pod-checkpoints")  # on Vertex AI, the pod's own disk
    if key := runs.released_key(folder / "job.yaml"):
        text = text.replace('{"train":', f'{{"key": {json.dumps(key)}, "train":')
    (package := folder / "pipeline.yaml").write_text(text.replace(runs.VOLUME, str(folder)))
    return package


def assert_as_released(folder, rel=1e-4):
    (record,) = refit("history", folder / "job.yaml", "--json").json
    expected = json.loads((folder / "uninterrupted.json").read_bytes())
    assert record["status"] == expected["status"]
    assert {name: record["metrics"][name] for name in expected["metrics"]} == pytest.approx(
        expected["metrics"], rel=rel
    )


def test_kubeflow(release, tmp_path):
    package = unpack(release, "gbdt", "gbdt", tmp_path)
    for night, status in enumerate(("promoted", "unchanged")):
        made = backend.run_pipeline(package, tmp_path / f"night-{night}")
        assert made["commit"]["metrics"]["metadata"]["status"] == status
    assert_as_released(tmp_path)


@pytest.mark.kubeflow
@pytest.mark.parametrize("kind", ["embedding", "wals", "transformer"])
def test_the_other_kinds(release, kind, tmp_path):
    backend.run_pipeline(unpack(release, kind, kind, tmp_path), tmp_path / "night")
    # Processors round differently, and a Transformer's training from its first step magnifies that.
    assert_as_released(tmp_path, rel=0.2 if kind == "transformer" else 1e-4)


@pytest.mark.kubeflow
def test_the_train_step_reads_the_description_of_its_workers(release, tmp_path, monkeypatch, capsys):
    """Outside a cluster it gets as far as asking for one. If it ignored the description, it would train alone."""
    package = unpack(release, "workers", "gbdt", tmp_path)
    spec = next(yaml.safe_load_all(package.read_text()))
    variables = spec["deploymentSpec"]["executors"]["exec-train"]["container"]["env"]
    monkeypatch.setenv("REFIT_CREW", next(each["value"] for each in variables if each["name"] == "REFIT_CREW"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(SystemExit, match="2"):
        backend.run_pipeline(package, tmp_path / "night")
    assert "kubeflow.workers needs a pod" in capsys.readouterr().out


@pytest.mark.kubeflow
@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
def test_vertex(release, tmp_path, monkeypatch):
    """Each step runs as `python3 -m` would run it, on folders in place of a bucket."""
    spec = yaml.safe_load(unpack(release, "vertex", "gbdt", tmp_path).read_text())
    for night, status in enumerate(("promoted", "unchanged")):
        made = {}
        for name, task, component, container in backend.tasks_in_order(spec):
            call = backend.executor_input(spec, task, component, made, tmp_path / f"night-{night}" / name, {})
            _, _, module = container["command"]
            arguments = [json.dumps(call) if word == "{{$}}" else word for word in container["args"]]
            monkeypatch.setattr("sys.argv", [module, *arguments])
            runpy.run_module(module, run_name="__main__")
            made[name] = backend.published(call, json.loads(Path(call["outputs"]["outputFile"]).read_bytes()))
        assert json.loads(Path(made["Commit"]["record"]["uri"], "record.json").read_bytes())["status"] == status
    assert_as_released(tmp_path)
