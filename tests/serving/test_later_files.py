"""What `refit evaluate` makes of a file: which conditions apply to it, and how much of it a version has learnt."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from refit_components.data.config import DataConfig
from refit_components.data.files import DataFile, find_files
from refit_components.data.ingest.stages import SPLITTING, TYPING, Ingestion
from refit_components.data.spec import IngestRequest
from refit_components.kind import model_config
from refit_components.runtime.stages import Workers
from refit_components.validation.known_rows import EVERY_KEY, Digest
from refit_pipelines.job.config import Job
from refit_pipelines.serving.evaluation import without_period
from refit_pipelines.serving.learnt_rows import share_in_digest

MODEL = {"kind": "gbdt", "label": "y"}
ROWS = pd.DataFrame(
    {"x": np.arange(2000), "day": pd.date_range("2016-01-01", periods=100).repeat(20), "y": [0, 1] * 1000}
)


@pytest.mark.parametrize(
    ("where", "left"),
    [
        ("arrival < '2016-07-01'", ()),
        ("not arrival >= '2016-07-01'", ()),
        ("arrival <= '2016-06-30' or price > 5", ()),
        ("year < 2016", ()),
        ("arrival < '2016-07-01' and `room type` = 'A'", ("(`room type` == 'A')",)),
        ("not (arrival > '2016-07-01' or price < 0)", ("not ((price < 0))",)),
        ("arrival >= '2015-07-01'", ("arrival >= '2015-07-01'",)),
        ("price < 10", ("price < 10",)),
    ],
)
def test_only_the_end_of_the_training_period_is_lifted(tmp_path, where, left):
    (tmp_path / "july.csv").write_text("arrival,year,price,room type\n2016-07-02,2016,5,A\n2016-07-03,2016,50,B\n")
    job = Job.model_validate({"name": "a", "data": {"train": "a.csv", "where": where}, "model": MODEL})
    assert without_period(job, DataFile(path=str(tmp_path / "july.csv"))).data.where == left


@pytest.fixture
def learnt(tmp_path):
    """Gives the share of some rows that a version made from ROWS has learnt, and the sizes of that version's splits."""

    def share_of(rows, final_fit=False, limit=EVERY_KEY, **data):
        ROWS.assign(export="first").to_csv(tmp_path / "a.csv", index=False)
        config, roles = DataConfig(train="a.csv", **data), model_config(MODEL).roles()
        folders = str(tmp_path / "examples"), str(tmp_path / "cache")
        ingestion = Ingestion(IngestRequest(config, roles), find_files(config, str(tmp_path)), *folders, Workers())
        made = Workers().run(ingestion, [*TYPING, SPLITTING])
        shard = pa.ipc.open_stream(f"{made.typed.cache}/{made.typed.shards[0][0].name}").read_all()
        digest = Digest.of([shard], limit)
        rows.assign(export="second").to_csv(tmp_path / "b.csv", index=False)
        request = IngestRequest(DataConfig(train="a.csv"), roles, (), made.spec, made.spec.split, held_out_only=True)
        return share_in_digest(request, DataFile(path=str(tmp_path / "b.csv")), digest, final_fit), made.spec.rows

    return share_of


def test_rows_that_were_held_out_or_are_new_are_not_learnt(learnt):
    share, rows = learnt(pd.concat([ROWS, ROWS.assign(x=ROWS["x"] + 0.5)]))
    assert share == (rows["train"] + rows["validation"]) / 4000
    assert learnt(ROWS, limit=EVERY_KEY // 4)[0] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("days", "final_fit", "share"), [(0, False, 0.9), (0, True, 1), (100, True, 0)])
def test_in_a_time_split_a_row_s_date_counts(learnt, days, final_fit, share):
    rows = ROWS.assign(day=ROWS["day"] + pd.Timedelta(days=days))
    assert learnt(rows, final_fit, time="day", holdout="10d")[0] == share
