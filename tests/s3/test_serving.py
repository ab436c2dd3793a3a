import shutil
from pathlib import Path

import pandas as pd
import pytest

from refit_components.runtime.storage import Store
from refit_pipelines.registry import actions
from refit_pipelines.registry.registry import Registry
from tests.serving.clients import ask, eventually, promote_copy, rows_of, served

pytestmark = pytest.mark.slow


def test_a_server_follows_a_bucket_and_logs_to_it(root, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility/format-1/gbdt.zip", tmp_path)
    Store(root).upload(tmp_path / ".refit/job", "job")
    shutil.rmtree(tmp_path / ".refit")
    job, registry, log = tmp_path / "job.yaml", Registry(root, "job"), Store(f"{root}/requests")
    with served(job, root, request_log=log.location()) as client:
        rows = rows_of(job)
        first = ask(client, rows)
        assert promote_copy(registry) == 2
        eventually(lambda: ask(client, rows) == first | {"version": 2})
        actions.rollback(registry, 1)
        eventually(lambda: ask(client, rows) == first)
    assert {version for name in log.files() for version in pd.read_parquet(log.open(name))["version"]} == {1, 2}
