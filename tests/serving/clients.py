"""A server in this process, requests to it, and further versions for it to follow."""

import contextlib
import json
import tempfile
import time
import uuid
from pathlib import Path

import httpx
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

from refit_pipelines.job.file import open_to_answer
from refit_pipelines.registry import actions
from refit_pipelines.registry.registry import NUMBER
from refit_pipelines.serving.listener import bound, url_of
from refit_pipelines.serving.server import serving
from tests.gate.evidence import night


@contextlib.contextmanager
def served(job_file, root=None, **options):
    job, folder, registry = open_to_answer(job_file, root)
    with (
        bound() as listener,
        serving(job, registry, listener, folder=folder, **options),
        httpx.Client(base_url=url_of(listener), trust_env=False, timeout=60) as client,
    ):
        yield client


def rows_of(job_file, count=5):
    return json.loads(pd.read_csv(job_file.with_name("rows.csv"))[:count].to_json(orient="records"))


def ask(client, rows, **options):
    response = client.post("/predict", content=json.dumps({"rows": rows, **options}))
    assert response.status_code == 200, response.text
    return response.json()


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def promote_copy(registry, change=lambda folder: None):
    """Promotes version 1's files again, after `change` has had its way with the SavedModel. Returns the number."""
    state, run = registry.state(), uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as scratch:
        registry.store.download(registry.folder(state, 1), folder := Path(scratch, "copy"))
        (folder / NUMBER).unlink(missing_ok=True)
        change(folder / "saved_model")
        registry.store.upload(folder, f"versions/{run}")
    fields = {"run": run, "fingerprint": run, "recipe": run, "beat": state.champion}
    evidence = night(champion_version=state.champion)
    return actions.add_version(registry, state.versions[1].model_copy(update=fields), evidence, forced=False).champion
