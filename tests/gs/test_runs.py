"""Kubeflow's and Vertex AI's way: a pipeline that plans for itself, with everything in the bucket."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

from refit_components.data.ingest import stages
from refit_components.runtime.storage import Store
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from tests.pipeline.test_stock import run

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


def test_the_second_night_parses_only_its_new_span(root, tmp_path):
    from refit_components.runtime import tfx_files
    from refit_pipelines.runner import graph

    tfx_files.register("gs")  # TensorFlow's own client knows no emulator
    data, model = {"train": "day-{SPAN}.csv", "window": 2}, {"kind": "gbdt", "label": "y", "trees": 5}
    job, cache = Job(name="job", data=data, model=model), Store(f"{root}/job/work/ingested")

    def night(*spans, steps=None):
        for span in spans:
            size = np.random.default_rng(span).normal(size=400)
            rows = pd.DataFrame({"size": size, "y": np.where(size > 0, "big", "small")})
            Store(root).create(f"data/day-{span}.csv", rows.to_csv(index=False).encode())
        with mock.patch.object(stages, "write_shard", wraps=stages.write_shard) as write_shard:
            run(tmp_path, graph.components(job, root, f"{root}/data")[:steps], f"{root}/artifacts")
        return sorted(call.args[2][0].file.span for call in write_shard.call_args_list)

    assert (night(1, 2), night(3, steps=2)) == ([1, 2], [3])
    assert sum(name.endswith(".arrow") for name in cache.files()) == 2  # the first span has left the window
    records = Registry(root, "job").records()
    assert [(record.status, sum(record.rows.values())) for record in records] == [("promoted", 800)]
    assert Store(root).exists("job/serving/1/saved_model.pb")
    assert any(name.endswith(".parquet") for name in Store(root).files("artifacts/Slots/transformed_examples"))
