"""A log in which each click mostly leads to the next item on a ring, and nobody ever comes back."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import refit_pipelines
from refit_components.stored_model import StoredModel
from refit_components.validation.agreement import match
from tests.cli import refit, write_job
from tests.serving.clients import ask as post
from tests.serving.clients import served
from tests.wals.jobs import ask, evaluation

pytestmark = pytest.mark.pipeline
ITEMS = 200


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, random, sessions = tmp_path_factory.mktemp("sessions"), np.random.default_rng(0), 1500
    walks = (random.integers(0, ITEMS, (sessions, 1)) + random.choice([1, 1, 1, 2], (sessions, 4)).cumsum(1)) % ITEMS
    minutes = random.integers(0, 28, (sessions, 1)) * 1440 + np.arange(4)
    log = pd.DataFrame({"visit": np.repeat(np.arange(sessions), 4), "item": walks.ravel()})
    log.assign(at=pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes.ravel(), "min")).to_csv(
        folder / "log.csv", index=False
    )
    items = {"item": range(ITEMS), "Stock": np.arange(ITEMS) % 2, "aisle": list("abcd") * 50}
    pd.DataFrame(items | {"tags": ["x| y", "y", "", "z|x"] * 50}).to_csv(folder / "items.csv", index=False)
    catalogue = {"path": "items.csv", "types": {"tags": {"list": "|"}}}
    model = {"kind": "wals", "row": "visit", "column": "item", "rank": 16, "items": catalogue}
    job = write_job(folder, data={"train": "log.csv", "time": "at", "holdout": "7d"}, model=model, final_fit=False)
    record = refit("run", job, "--json").json
    known = int(np.argmin(minutes[:, 0]))
    return SimpleNamespace(job=job, record=record, model=refit_pipelines.load(job), known=known, had=walks[known])


def listed(site, row, **options):
    return [int(answer["column"]) for answer in site.model.predict(row, **options)]


def test_sessions_are_tuned_and_judged_on_their_start_against_their_rest(site):
    facts = evaluation(site.record).facts
    assert facts["sessions"] == facts["users"] > 300 and facts["cold_users"] == 0
    assert site.record["metrics"]["ndcg_at_10"] > 0.8 and site.record["chosen"]["followers_weight"] >= 1
    assert not [text for text in site.record["warnings"] if "written alike" in text or "too few to search" in text]


def test_the_checks_expect_tomorrows_sessions_to_be_new(site):
    log = pd.read_csv(site.job.with_name("log.csv"), dtype=str)
    held_out = pa.Table.from_pandas(log[log["at"] > "2024-01-22"])
    assert match(StoredModel(site.record["saved_model"]), held_out).known == {"visit": 0, "item": 1}


def test_the_order_of_a_history_and_its_times_count(site):
    assert (listed(site, {"history": [10, 50, 90]})[0], listed(site, {"history": ["90", 50.0, 10]})[0]) == (91, 11)
    for years, expected in (([2019, 2024], "91"), ([2024, 2019], "11")):
        lines = pd.DataFrame({"visit": "new", "item": [10, 90], "at": [f"{year}-01-01" for year in years]})
        assert ask(site.job, lines, "--query", "history")[0].column[0] == expected
    assert ask(site.job, pd.DataFrame({"history": ["90|50|10", "10|50|90"]}), "--top", 1)[0].column.tolist() == [
        "11",
        "91",
    ]


def test_a_history_counts_as_the_same_lines_do_and_its_column_may_not_be_misspelt(site):
    history = [10, 10, 10, 50]
    as_lines = ask(site.job, pd.DataFrame({"visit": "new", "item": history}), "--query", "history")[0]
    assert [answer["score"] for answer in site.model.predict({"history": history})] == pytest.approx(
        list(as_lines.score.astype(float)), abs=1e-5
    )
    (path := site.job.with_name("typo.csv")).write_text("visit,histroy\n1,10|11\n")
    assert "misspelt" in refit("predict", site.job, "--input", path, code=2).stderr


def test_a_known_users_list_reacts_to_a_click_since_training(site):
    before, far = listed(site, {"visit": site.known}), (site.had[-1] + 100) % ITEMS
    assert before[0] not in listed(site, {"visit": site.known, "history": [before[0]]})
    after = listed(site, {"visit": site.known, "history": [site.had[0], far]})
    assert after[0] == (far + 1) % ITEMS and not set(site.had) & set(after)
    both = site.model.predict([{"visit": site.known}, {"history": [far]}], top=1)
    assert [int(answer["column"]) for answer in both] == [before[0], after[0]]
    assert site.model.explain({"history": [far]})[0]["because"] == str(far)


@pytest.mark.parametrize(("row", "query"), [({"history": [10]}, None), ({"item": 10}, "similar")])
def test_a_call_filters_lists_and_similar_items_alike(site, row, query):
    everything = listed(site, row, query=query, top=ITEMS)
    for filters, passes in [
        ({"where": "stock > 0"}, lambda item: item % 2),
        ({"where": {"aisle": ["a", "b"]}, "never": [12, "13"]}, lambda item: item % 4 < 2 and item not in (12, 13)),
        ({"only": [11, 12, "unknown"], "where": ["aisle == 'a'"]}, lambda item: item == 12),
        ({"where": {"tags": ["y"]}, "never": "12|13"}, lambda item: item % 4 < 2 and item not in (12, 13)),
        ({"where": "tags != 'x'"}, lambda item: item % 4 in (1, 2)),
        ({"only": []}, lambda _: False),
    ]:
        assert listed(site, row, query=query, top=3, **filters) == list(filter(passes, everything))[:3]


def test_where_goes_by_the_catalogue_as_it_is_now(site):
    path = site.job.with_name("items.csv")
    original = path.read_text()
    path.write_text("item,stock\n12,5\n")
    try:
        assert listed(site, {"history": [10]}, where="stock > 0") == [12]
        assert ask(site.job, pd.DataFrame({"history": [10]}), "--where", "stock > 0")[0].column.tolist() == ["12"]
    finally:
        path.write_text(original)


def test_the_server_takes_the_same_request_and_refuses_a_wrong_one(site):
    with served(site.job) as client:
        for row, options in (
            ({"history": [3, 10]}, {"never": [11]}),
            ({"item": 10}, {"query": "similar", "only": [12]}),
        ):
            assert post(client, [row], **options)["answers"] == site.model.predict(row, **options)
        assert post(client, [{"history": [10]}], only=[])["answers"] == []
        for body, message in [
            ({"rows": [{"history": [10], "only": [11]}]}, "give it beside the rows"),
            ({"rows": [{"colour": 1}]}, "lacks the field 'visit'"),
            ({"where": "stok > 0"}, "no column 'stok'"),
            ({"where": "stock >"}, "`where`"),
            ({"where": "aisle > 3"}, "in the catalogue"),
            ({"only": {"a": 1}}, "list of items"),
            ({"query": "alike"}, "there is no 'alike'"),
        ]:
            response = client.post("/predict", json={"rows": [{"history": [10]}]} | body)
            assert response.status_code == 400 and message in response.json()["error"]
