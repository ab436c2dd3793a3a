"""The two-stage recommender and the predictor of ratings under the gate: the final fit, spans and reference rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from refit_models.wals import load_factors
from tests.nights.story import Story, codes, rejected, shuffled, verdicts
from tests.wals.jobs import ask, evaluation
from tests.wals.logs import weekly_lines

pytestmark = [pytest.mark.slow, pytest.mark.pipeline]
SPANS = "{YYYY}-{MM}-{DD}.csv"
GROCER = {"kind": "wals", "row": "user", "column": "item", "exclude_seen": False}
STARS = {"kind": "wals", "row": "user", "column": "item", "value": "stars", "explicit": True}


def weeks():
    lines = weekly_lines(weeks=15)
    table = pd.DataFrame({"user": lines.rows, "item": lines.columns, "day": pd.to_datetime(lines.days, unit="D")})
    return [(f"{day:%Y-%m-%d}.csv", rows) for day, rows in table.groupby("day")]


@pytest.fixture(scope="module")
def grocer(tmp_path_factory):
    """After 14 weeks. The last of them brings a newcomer, who takes a new item."""
    *earlier, (name, last), _ = weeks()
    files = dict(earlier) | {name: pd.concat([last, last[:1].assign(user="newcomer", item="late")])}
    data = {"train": SPANS, "time": "day", "holdout": "7d"}
    return Story.begin(tmp_path_factory.mktemp("grocer"), files, data, GROCER)


def test_the_final_model_repeats_the_recipe_and_learns_eval(grocer):
    record = grocer.first
    assert record["final_fit"]
    assert record["chosen"]["ranker"] != "wals"
    assert evaluation(record).measurements.baseline == "each user's most bought"
    served = Path(record["saved_model"])
    (users, items), (judged_users, judged_items) = map(load_factors, (served, served.with_name("judged_model")))
    assert users.notes["settings"] == judged_users.notes["settings"]
    assert items.lookup(["late"]).any()
    assert not judged_items.lookup(["late"]).any()
    lists, _ = ask(grocer.job, pd.DataFrame({"user": ["newcomer", "stranger"]}), "--explain")
    assert lists.set_index(["row", "column"]).because["newcomer", "late"] == "late"
    assert set(lists.because[lists.row == "stranger"]) == {""}


def test_a_week_with_shuffled_users_is_spoilt(grocer, tmp_path):
    name, rows = weeks()[-1]
    record = rejected(grocer.copy(tmp_path).night({name: shuffled(rows, "user")}), f"In the span {name[:10]}")
    assert verdicts(record)[name[:10]] == ("spoilt", True)
    reference = evaluation(record).reference
    assert reference.champion == pytest.approx(grocer.first["metrics"]["ndcg_at_10"])
    assert "reference_collapsed" not in codes(record)


def test_ratings_pass_a_good_span_and_not_an_inverted_one(tmp_path):
    random = np.random.default_rng(0)
    truth = 3 + random.normal(size=(120, 2)) @ random.normal(size=(2, 80))
    users, items = np.divmod(random.permutation(truth.size), 80)
    stars = (truth[users, items] + 0.3 * random.normal(size=truth.size)).round(2)
    lines = pd.DataFrame({"user": users, "item": items, "stars": stars})
    story = Story.begin(tmp_path, {"2024-01-01.csv": lines[:6000]}, {"train": SPANS}, STARS, final_fit=True)
    assert story.first["final_fit"]
    assert story.first["metrics"]["rmse"] < 0.45

    spans = {"2024-01-02.csv": lines[6000:7000], "2024-01-03.csv": lines[7000:].assign(stars=6 - lines.stars)}
    record = rejected(story.night(spans), "In the span 2024-01-03, the champion's answers go against")
    assert verdicts(record) == {"2024-01-02": ("good", True), "2024-01-03": ("spoilt", True)}
    assert "reference_collapsed" in codes(record)
