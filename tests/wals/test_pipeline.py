from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from refit_models.wals import load_factors
from tests.cli import refit, write_job
from tests.wals.jobs import ask, evaluation
from tests.wals.logs import GROUPS, taste_lines

pytestmark = pytest.mark.pipeline
ITEMS = ["007", "7", "85123A", "17850", *(f"i{number}" for number in range(4, 80))]
MODEL = {"kind": "wals", "row": "customer id", "column": "item", "value": "quantity", "never_recommend": "i9"}
NAMES = ["customer id", "item", "quantity"]


def user(number):
    return str(9007199254740990 + number)  # neighbours are equal as floats


def orders(users):
    rows, columns = taste_lines(users)
    quantities = np.random.default_rng(0).choice([-1, 1, 2, 3, 12], len(rows), p=[0.04, 0.4, 0.3, 0.16, 0.1])
    return pd.DataFrame(zip(map(user, rows), np.array(ITEMS)[columns], quantities, strict=True), columns=NAMES)


def metrics_of(lists, liked, catalogue):
    """From the definitions, a user at a time."""
    found = []
    for name, relevant in liked.groupby("customer id").item.agg(set).items():
        ranks = np.flatnonzero([item in relevant for item in lists[name]]) + 1
        best = np.arange(1, min(len(relevant), 10) + 1)
        ndcg = np.sum(1 / np.log2(ranks + 1)) / np.sum(1 / np.log2(best + 1))
        found.append((ndcg, len(ranks) / len(relevant), np.sum(np.arange(1, len(ranks) + 1) / ranks) / len(best)))
    shown = {item for name in set(liked["customer id"]) for item in lists[name]}
    values = (*np.mean(found, axis=0), len(shown) / catalogue)
    return dict(zip(("ndcg_at_10", "recall_at_10", "map_at_10", "coverage_at_10"), values, strict=True))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Two nights with an eval file. The first has 200 users; the second adds 20 and starts warm."""
    folder, lines = tmp_path_factory.mktemp("shop"), orders(220)
    fifth = np.arange(len(lines)) % 5 == 4
    odd = pd.DataFrame([("stranger", "i5", 1), (user(0), "new item", 1), lines.iloc[1].tolist()], columns=NAMES)
    train, held = lines[~fifth], pd.concat([lines[fifth], odd])
    held.to_csv(folder / "eval.csv", index=False)
    job = write_job(folder, data={"train": "train.csv", "eval": "eval.csv"}, model=MODEL | {"warm_start": True})
    runs = []
    for night in (train[train.index < 200 * 12], train):
        blanks = pd.DataFrame([(None, "i5", 1), (user(0), None, 1)], columns=NAMES)
        pd.concat([night, blanks]).to_csv(folder / "train.csv", index=False)
        runs.append(refit("run", job, "--json"))
    liked = held[(held.quantity > 0) & (held.item != "i9")].merge(train[NAMES[:2]], how="left", indicator=True)
    liked = liked[liked._merge == "left_only"]
    return SimpleNamespace(job=job, train=train, liked=liked, runs=runs, record=runs[1].json)


def test_the_reported_metrics_follow_from_the_predictions(shop):
    lists, _ = ask(shop.job, shop.liked[["customer id"]].drop_duplicates(), "--version", 2)
    assert shop.record["metrics"] == pytest.approx(metrics_of(lists.groupby("row").column.agg(list), shop.liked, 80))
    assert shop.record["metrics"]["ndcg_at_10"] > 0.35
    assert shop.runs[0].json["status"] == "promoted"


def test_the_report_names_no_user_and_no_row_is_left_open_to_others(shop):
    for run in shop.runs:
        assert user(0)[:12] not in Path(run.json["report"]).read_text()
    registry = shop.job.with_name(".refit") / "job"
    assert [path.name for path in registry.glob("work/**/*")] == ["lock"]
    private = [*registry.glob("work"), *registry.glob("versions/*/evaluation/**/*")]
    assert any(path.suffix == ".parquet" for path in private)
    assert not any(path.stat().st_mode & 0o007 for path in private)


def test_incomplete_rows_and_cold_users_are_counted(shop):
    first = evaluation(shop.runs[0].json)
    newcomers = shop.liked["customer id"].isin([user(number) for number in range(200, 220)])
    assert first.facts["cold_users"] == shop.liked["customer id"][newcomers].nunique() + 1
    assert evaluation(shop.record).facts == {"users": shop.liked["customer id"].nunique(), "cold_users": 1}
    assert shop.record["rows"]["train"] + shop.record["rows"]["validation"] == len(shop.train)
    assert "left out" in " ".join(shop.runs[1].stderr.split())


def test_the_champion_projects_the_users_that_it_lacks(shop):
    before = shop.runs[0].json["metrics"]["ndcg_at_10"]
    assert evaluation(shop.record).measurements.estimates["champion"]["ndcg_at_10"].value > before + 0.01


def test_the_second_night_starts_from_the_first(shop):
    old, new = (load_factors(run.json["saved_model"])[1] for run in shop.runs)
    assert np.corrcoef(old.lookup(ITEMS).ravel(), new.lookup(ITEMS).ravel())[0, 1] > 0.9
    assert shop.record["parent"] == 1
    assert shop.record["chosen"] == shop.runs[0].json["chosen"]


def test_tensorboard_gets_each_sweep(shop):
    events = EventAccumulator(str(next(Path(shop.record["saved_model"]).parent.rglob("events.*")))).Reload()
    for name in ("loss", "root_weighted_squared_error", "completed_sweeps"):
        assert [event.step for event in events.Tensors(name)] == list(range(1, 9))


def test_a_long_list_has_no_padding_no_seen_item_and_no_banned_one(shop):
    asked = pd.DataFrame({"note": ["a", "b", "c"], "customer id": [user(3), "stranger", user(2)]})
    lists, warning = ask(shop.job, asked, "--top", 500, "--keep", "note")
    assert list(lists) == ["note", "row", "rank", "column", "score"]
    for note, name in asked.itertuples(index=False):
        own, seen = lists[lists.note == note], shop.train.item[shop.train["customer id"] == name]
        assert set(own.row) == {name}
        assert sorted(own.column) == sorted(set(ITEMS) - {"i9", *seen})
        assert own["rank"].astype(int).tolist() == list(range(1, len(own) + 1))
    assert "nothing about 1 of" in warning


def test_exclusions_can_change_when_predicting(shop):
    options = "--set", "model.exclude_seen=false", "--set", "model.never_recommend=[i9, i10]"
    lists, _ = ask(shop.job, pd.DataFrame({"customer id": [user(3)]}), "--top", 500, *options)
    assert sorted(lists.column) == sorted(set(ITEMS) - {"i9", "i10"})


def test_one_request_allows_and_bans_from_files_and_is_explained(shop, tmp_path):
    own = shop.train[shop.train["customer id"] == user(3)]
    allowed = sorted(set(ITEMS[3::GROUPS]) - set(own.item))[:3]
    (tmp_path / "stock.txt").write_text("\n".join([*allowed, "i9"]))
    (tmp_path / "recalled.csv").write_text(f"item,why\n{allowed[0]},sharp\ni8O,typo\n")
    options = "--allow", tmp_path / "stock.txt", "--ban", tmp_path / "recalled.csv", "--explain"
    lists, warning = ask(shop.job, pd.DataFrame({"customer id": [user(3)]}), *options)
    assert sorted(lists.column) == allowed[1:]
    assert set(lists.because) <= set(own.item[own.quantity > 0])
    assert "match no item, such as 'i8O'" in warning


def test_a_new_item_finds_the_users_who_are_like_its_first_buyers(shop):
    first = pd.DataFrame([(user(number), "new", 1) for number in range(1, 40, GROUPS)], columns=NAMES)
    lists, _ = ask(shop.job, first, "--query", "audience", "--top", 5)
    assert [(int(name) - int(user(0))) % GROUPS for name in lists.row] == [1] * 5
    assert not set(lists.row) & set(first["customer id"])


def test_similar_items_share_a_taste(shop):
    options = "--query", "similar", "--set", "model.never_recommend=i5"
    lists, _ = ask(shop.job, pd.DataFrame({"item": ["007", "7"]}), "--top", 6, *options)
    assert (lists.row.tolist(), lists["rank"].tolist()) == (["007"] * 6 + ["7"] * 6, list("123456") * 2)
    assert [ITEMS.index(item) % GROUPS for item in lists.column] == [0] * 6 + [1] * 6
    assert not {"007", "7", "i5", "i9"} & set(lists.column)


def test_scores_are_those_of_the_lists(shop):
    lists, _ = ask(shop.job, pd.DataFrame({"customer id": [user(1), "stranger"]}), "--top", 3)
    scores, _ = ask(shop.job, lists[["row", "column"]].set_axis(NAMES[:2], axis=1), "--set", "model.query=score")
    assert list(scores) == ["row", "column", "score"]
    assert scores.score.astype(float).tolist() == pytest.approx(lists.score.astype(float).tolist(), abs=1e-6)


def test_a_history_alone_decides_a_list(shop):
    lines = [(user(0), "i6", 2), ("guest", "i7", 2), (user(0), "i10", 1), (None, "i4", 1), ("guest", "i11", 5)]
    options = "--set", "model.query=history", "--keep", "quantity"
    lists, warning = ask(shop.job, pd.DataFrame(lines, columns=NAMES), "--top", 4, *options)
    assert lists.row.tolist() == [user(0)] * 4 + ["guest"] * 4
    assert [ITEMS.index(item) % GROUPS for item in lists.column] == [2] * 4 + [3] * 4
    assert not {"i6", "i7", "i10", "i11"} & set(lists.column)
    assert "lack a user or an item" in warning


def test_a_time_split_hides_eval_pairs_without_learning_them_and_goes_by_recent_popularity(tmp_path):
    lines = orders(200)[NAMES[:2]]
    days = np.random.default_rng(0).integers(0, 100, len(lines))
    # "old" sold best of all, but long ago. "fad" sells in the last twenty days, and "late" only in the last ten.
    extras = [(user(number), "old", 0) for number in range(200)]
    extras += [(user(number), "fad", 85 + 10 * (number % 2)) for number in range(120)] + [("newcomer", "late", 99)]
    lines = pd.concat([lines.assign(day=days), pd.DataFrame(extras, columns=[*NAMES[:2], "day"])])
    lines["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(lines.day, "D")
    lines.to_csv(tmp_path / "train.csv", index=False)
    model = {key: MODEL[key] for key in ("kind", "row", "column")}
    data = {"train": "train.csv", "time": "day", "holdout": "10d"}
    job = write_job(tmp_path, data=data, model=model, final_fit=False)
    record = refit("run", job, "--json").json

    measured = evaluation(record).measurements
    assert measured.baseline == "recent popularity"
    assert measured.estimates["baseline"]["ndcg_at_10"].value > 0.25  # it lists "fad" first
    users, items = load_factors(record["saved_model"])
    assert not users.lookup(["newcomer"]).any()
    assert not items.lookup(["late"]).any()
    lists, _ = ask(job, pd.DataFrame({"customer id": [user(1), "newcomer"]}), "--top", 500, "--version", 1)
    assert lists.column[lists.row == "newcomer"].iloc[0] == "fad"
    assert not len(lists.merge(lines, left_on=["row", "column"], right_on=NAMES[:2]))


@pytest.mark.slow
def test_a_job_takes_events_weights_a_catalogue_and_a_list(tmp_path):
    lines = orders(200).assign(event="purchase", trust=2.0).query("item != 'i4'")
    # Everybody looks at "i5", which counts for nothing.
    views = lines.drop_duplicates("customer id").assign(item="i5", event="view")
    pd.concat([lines.query("item != 'i5'"), views]).to_csv(tmp_path / "train.csv", index=False)
    pd.DataFrame({"sku": ITEMS, "aisle": list("abcd") * 20}).to_csv(tmp_path / "items.csv", index=False)
    (tmp_path / "ban.txt").write_text("i6\ngone\n")
    model = MODEL | {"event": "event", "event_weights": {"purchase": 5}, "row_weights": "trust", "rerank": False}
    model |= {"items": {"path": "items.csv", "key": "sku"}, "never_recommend_file": "ban.txt"}
    job = write_job(tmp_path, data={"train": "train.csv"}, model=model)
    record = refit("run", job, "--json").json
    assert (record["status"], record["chosen"]["ranker"]) == ("promoted", "wals")
    assert all(part in " ".join(record["warnings"]) for part in ("such as 'gone'", "such as 'view'"))

    (tmp_path / "ban.txt").unlink()
    lists, _ = ask(job, pd.DataFrame({"item": ["i4", "i5"]}), "--query", "similar", "--top", 100)
    assert [ITEMS.index(item) % GROUPS for item in lists.column[lists["rank"].astype(int) <= 5]] == [0] * 5 + [1] * 5
    assert not {"i6", "i9"} & set(lists.column)

    visit = pd.DataFrame({"customer id": "guest", "item": ["i0", "i8"], MODEL["value"]: 1, "event": "purchase"})
    lists, warnings = ask(job, visit, "--query", "history", "--top", 3)
    assert [ITEMS.index(item) % GROUPS for item in lists.column] == [0] * 3
    assert warnings.count("Warning") == 1 and "ban.txt is not there" in warnings
    twice = refit("predict", job, "--input", tmp_path / "train.csv", "--ban", "a", "--ban", "b", code=2)
    assert "--ban takes one file" in twice.stderr


def test_the_columns_must_differ(tmp_path):
    job = write_job(tmp_path, data={"train": "train.csv"}, model=MODEL | {"value": "item"})
    assert "different columns" in " ".join(refit("run", job, code=2).stderr.split())
