"""A job in service, from its final fit to its next nights. Of a version's two models, the final one must answer."""

import concurrent.futures
import json
import threading
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
import pandas as pd
import pytest

from refit_components.evaluation.serving_check import SERVING_CHECK
from refit_components.stored_model import StoredModel
from refit_pipelines.job.file import open_job
from refit_pipelines.registry import actions
from tests.cli import refit
from tests.nights.story import TREES, Story, dated
from tests.serving.clients import ask, eventually, metric, promote_copy, served
from tests.serving.onnx_runtime import assert_onnx_matches

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


def recent(seed, first_day, rows):
    """With a colour that only the rows of eval have."""
    return dated(seed, first_day, 4, rows).replace({"red": "crimson"})


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Its `tried` holds the vocabulary of each model that the serving check was given."""
    tried = []

    def fault_of(location, check=SERVING_CHECK.fault_of):
        tried.append(StoredModel(location).vocabularies["colour"].to_pylist())
        return check(location)

    folder, data = tmp_path_factory.mktemp("final"), {"train": "rows-*.parquet", "time": "at", "holdout": "5d"}
    pd.concat([dated(0, 0, 55), recent(1, 56, 600)]).to_parquet(folder / "rows-1.parquet", index=False)
    with mock.patch.object(SERVING_CHECK, "fault_of", fault_of):
        story = Story.begin(folder, {}, data, TREES | {"exclude": ["at"]})
    assert story.first["final_fit"]
    story.tried = tried
    return story


def test_the_final_model_is_tried_before_its_promotion(story):
    judged = StoredModel(Path(story.first["saved_model"]).with_name("judged_model"))
    assert "crimson" not in judged.vocabularies["colour"].to_pylist()
    assert ["crimson" in colours for colours in story.tried] == [False, True]


def test_the_final_model_is_exported(story, tmp_path):
    assert_onnx_matches(story.job, recent(2, 60, 500), tmp_path)


def test_the_final_model_is_served_and_its_request_log_is_evaluated_and_trained_on(story, tmp_path):
    story, before, rows = story.copy(tmp_path), story.first["rows"], recent(2, 60, 800)
    with served(story.job, request_log=str(tmp_path / "log")) as client:
        answers = pd.DataFrame(ask(client, rows.astype({"at": str}).to_dict("records"))["answers"])
        assert metric(client, "refit_serve_unseen_total") == 0
    (log,) = (tmp_path / "log").iterdir()
    (scores,) = refit("evaluate", story.job, "--input", log, "--json").json
    assert scores["metrics"]["accuracy"] == pytest.approx(np.mean(answers["prediction"] == rows["y"]))

    record = story.night({}, f"data.train=[rows-1.parquet, {log}]")
    assert sum(record["rows"].values()) == sum(before.values()) + len(rows)
    assert record["status"] == "promoted", record["reasons"]
    assert set(StoredModel(record["saved_model"]).plan.table.features) == {"a", "b", "colour", "distance"}


def always_0(folder):
    """Another model with the same graph, so that an answer shows which version gave it."""
    settings = folder / "assets.extra/refit/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"threshold": 0.9999}))


def test_twenty_switches_under_load_lose_no_request(story, tmp_path, quick):
    job, stop = story.copy(tmp_path).job, threading.Event()
    registry, row = open_job(job, None)[2], {"a": 1, "b": 0, "distance": 4, "colour": "red"}

    def load():
        seen = []
        with httpx.Client(base_url=client.base_url, trust_env=False, timeout=60) as own:
            while not stop.wait(0.02):
                answer = ask(own, [row])
                assert answer["answers"][0]["prediction"] == (answer["version"] == 1)
                seen += [answer["version"]] * (seen[-1:] != [answer["version"]])
        return seen

    champions = [1]
    with served(job) as client, concurrent.futures.ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load) for _ in range(3)]
        try:
            for turn in range(20):
                champions.append(
                    actions.rollback(registry, 1).champion if turn % 2 else promote_copy(registry, always_0)
                )
                eventually(lambda: client.get("/healthz").json()["version"] == champions[-1])
        finally:
            stop.set()
        for seen in (one.result() for one in clients):
            remaining = iter(champions)
            assert all(version in remaining for version in seen)  # in the order in which they served
            assert len(seen) > 10
