"""Features and labels from logs, without TFX."""

import itertools
import sqlite3

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from refit_components.data import ranges
from refit_components.data.config import DataConfig
from refit_components.data.files import end_of_day, find_files
from refit_components.data.reader import Reader, ReadOptions
from refit_components.data.spec import TableSpec
from refit_components.events import extraction
from refit_components.events.aggregates import Aggregator
from refit_components.events.definitions import MOST_FEATURES
from refit_components.events.files import find_logs
from refit_components.plan import RunPlan
from refit_components.runtime.stages import Workers
from refit_models.core.errors import InputError
from refit_pipelines.job.file import load_job
from tests.cli import refit, write_job
from tests.events.shop import DAY, START, by_pandas, orders

LOG = {"path": "orders.csv", "key": "customer", "time": "at"}
MADE = {"predict": "orders", "within": "14d"}


@pytest.fixture
def extract(tmp_path):
    """Gives the rows with their features, and the features' definitions. `like` are those of an earlier call."""
    numbers = itertools.count()

    def run(log, rows=None, like=None, as_of=None, own=(), **data):
        for name, table in (("orders.csv", log), ("rows.csv", rows)):
            if table is not None:
                table.to_csv(tmp_path / name, index=False)
        given = {"train": "rows.csv", "time": "when"} if rows is not None else {"train": MADE}
        config, folder = DataConfig(**given | {"events": {"orders": LOG | dict(own)}} | data), str(tmp_path)
        plan = RunPlan(
            files=find_files(config, folder),
            logs=find_logs(config, folder, folder),
            pinned=like and TableSpec(columns=(), features=(), events=like),
            as_of=as_of and end_of_day(as_of, ()),
        )
        output = f"{folder}/{next(numbers)}"
        plan = extraction.Extraction(plan, config, output, output, f"{folder}/cache", Workers(2)).run("y")
        reading = ReadOptions(known=(), where=config.where)
        batches = (batch.raw for file in plan.located(output).files for batch in Reader(file, reading).batches())
        return pa.concat_tables(batches).to_pandas(), plan.events

    return run


def some_rows(log, count=25, seed=0):
    """Half are at the very moment of one of their key's events, or a window's length after it."""
    random, chosen = np.random.default_rng(seed), log.sample(count, random_state=seed)
    shifts = random.choice([0, 0, 1, 7 * 86400, 30 * 86400, 12345, -99999], count)
    keys = np.where(random.random(count) < 0.1, "stranger", chosen.customer)
    return pd.DataFrame({"customer": keys, "when": chosen["at"].to_numpy() + pd.to_timedelta(shifts, "s")})


def features(table):
    return table.filter(like="orders_").applymap(lambda cell: tuple(cell) if isinstance(cell, np.ndarray) else cell)


@pytest.mark.parametrize("seed", range(2))
def test_every_feature_is_what_pandas_gives(extract, monkeypatch, seed):
    monkeypatch.setattr(extraction, "EVENTS_IN_A_RANGE", [10**6, 1500][seed])
    log = orders(150, 200, seed)
    table, events = extract(log, rows := some_rows(log, 12, seed))
    (spec,) = events.logs
    assert {one.aggregate for one in spec.features} == {name for name in vars(Aggregator) if name[0] != "_"}
    for feature, (row, (key, time)) in itertools.product(spec.features, enumerate(rows.itertuples(index=False))):
        found, expected = table[feature.name][row], by_pandas(log, feature, key, time)
        if feature.type != "number":
            assert (list(found) if isinstance(found, np.ndarray) else found) == expected, feature.name
        else:
            assert pd.isna(found) if pd.isna(expected) else found == pytest.approx(expected, rel=1e-6), feature.name


@pytest.mark.parametrize("seed", range(3))
def test_nothing_at_or_after_a_rows_time_changes_its_features(extract, seed):
    log = orders(60, seed=seed)
    rows = some_rows(log, 40, seed).drop_duplicates("customer")
    before, events = extract(log, rows)
    is_later = log["at"] >= log.customer.map(rows.set_index("customer").when)
    changed = log[is_later].sample(frac=0.5, random_state=seed).assign(amount=1e12, channel="post", country="es")
    added = log[: len(rows)].assign(customer=rows.customer.to_numpy(), at=rows.when.to_numpy(), amount=-1e12)
    after, _ = extract(pd.concat([added, changed, log[~is_later]]).sample(frac=1, random_state=seed), rows, events)
    assert is_later.sum() > 50 and features(after).equals(features(before))


def test_an_event_that_has_only_a_date_is_not_seen_on_its_own_day(extract):
    log = pd.DataFrame({"customer": "a", "at": ["2024-01-01", "2024-01-02", "2024-01-03"]})
    rows = pd.DataFrame({"customer": "a", "when": ["2024-01-02 00:00", "2024-01-02 23:59", "2024-01-03 00:00"]})
    assert list(extract(log, rows)[0].orders_count) == [1, 1, 2]


@pytest.mark.parametrize(("logged", "asked"), [("7.0", "7"), ("7", "7.0")])
def test_a_key_with_a_point_is_the_same_key(extract, logged, asked):
    log = pd.DataFrame({"customer": logged, "at": ["2024-01-01", "2024-01-02"]})
    assert list(extract(log, pd.DataFrame({"customer": [asked], "when": "2024-01-05"}))[0].orders_count) == [2]


def test_instants_in_different_zones_are_compared_as_instants(extract):
    log = pd.DataFrame({"customer": 7.0, "at": ["2024-01-01T10:00:00+09:00", "2024-01-01T03:00:01Z"]})
    rows = pd.DataFrame({"customer": 7, "when": [1704070800, 1704070801, 1704078002]})  # the first is 01:00 UTC
    assert list(extract(log, rows)[0].orders_count) == [0, 1, 2]


@pytest.mark.parametrize("label", [{}, {"count": True}, {"sum": "amount"}])
def test_labels_count_what_follows_each_cutoff_in_windows_that_have_closed(extract, monkeypatch, label):
    monkeypatch.setattr(extraction, "EVENTS_IN_A_RANGE", 300)
    log = orders(40)
    table, _ = extract(log, train=MADE | label, as_of="2024-03-31")
    cutoffs = pd.date_range(end="2024-03-18", periods=6, freq="14D")
    assert set(table["at"]) == set(cutoffs)
    for cutoff in cutoffs:
        following = log[(log["at"] >= cutoff) & (log["at"] < cutoff + 14 * DAY)].groupby("customer")
        expected = following.amount.sum() if "sum" in label else following.size().clip(upper=None if label else 1)
        known = sorted(set(log[log["at"] < cutoff].customer))
        found = table[table["at"] == cutoff].set_index("customer").y.sort_index()
        assert found.to_dict() == expected.reindex(known, fill_value=0).to_dict()


def test_the_last_day_of_a_log_is_in_no_label(extract):
    assert extract(orders(40))[0]["at"].max() == START + (119 - 14) * DAY


def test_features_stay_with_their_rows_in_a_filtered_file_that_is_read_in_ranges(extract, monkeypatch):
    log = orders(40)
    rows = some_rows(log, 300).assign(size=np.arange(300) % 3)
    whole, events = extract(log, rows)
    monkeypatch.setattr(ranges, "RANGE_BYTES", 2000)
    cut, _ = extract(log, rows, events, where="size > 0")
    assert features(cut).equals(features(whole[rows["size"] > 0]).reset_index(drop=True))


def test_a_log_gives_the_same_however_it_is_kept(extract, tmp_path, monkeypatch):
    log = orders(40)
    expected = features(extract(log, rows := some_rows(log))[0])
    for month, part in log.groupby(log["at"].dt.strftime("%Y-%m")):
        part.to_parquet(tmp_path / f"{month}.parquet")
    log.assign(at=log["at"].dt.strftime("%d.%m.%Y %H:%M:%S")).rename(columns={"customer": "CUSTOMER"}).to_csv(
        tmp_path / "german.csv", sep=";", decimal=",", index=False
    )
    with sqlite3.connect(tmp_path / "shop.db") as connection:
        log.to_sql("orders", connection, index=False)
    monkeypatch.setenv("SHOP", "sqlite:///shop.db")
    query = {"path": (), "sql": "select * from orders", "url_env": "SHOP"}
    for own in ({"path": "{YYYY}-{MM}.parquet"}, {"path": "german.csv"}, query):
        assert features(extract(None, rows, own=own)[0]).equals(expected), own


def test_the_features_suit_the_columns_and_their_number_is_bounded(extract):
    log = orders(100).sort_values("at").assign(serial=lambda log: np.arange(len(log)), secret=lambda log: log.amount)
    log["serial_id"] = log.serial
    names = set(extract(log, own={"exclude": "secret"})[1].types)
    assert {"orders_count_14d", "orders_amount_sum_14d", "orders_channel_is_web_count", "orders_product_recent"} < names
    assert [name for name in names if "country" in name or "serial" in name or "secret" in name] == [
        "orders_country_last"
    ]
    wide = log.assign(**{f"x{number}": log.amount + number for number in range(40)})
    assert len(extract(wide)[1].types) == MOST_FEATURES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.assign(customer=log.customer.str[1:]), r"orders.key: no 'customer' of the log is in the rows"),
        (lambda log: log.replace({"customer": {"c1": "C1", "c2": "0c2"}}), "keys of the log are written otherwise"),
        (lambda log: log.assign(at=log["at"].dt.tz_localize("UTC")), "the log's 'at' has a time zone"),
        (lambda log: log.assign(at=log["at"].astype("int64")), "not a clear date"),
        (lambda log: log.assign(at=log["at"] + 400 * DAY), "in the same unit"),
        (lambda log: log.assign(at=log["at"] - 50 * 365 * DAY), "in the same unit"),
        (lambda log: log.drop(columns="at"), r"no column 'at' \(data.events.orders.time\)"),
        (lambda log: log.assign(customer=None), "No event of data.events.orders has both"),
    ],
)
def test_a_log_that_does_not_go_with_the_rows_is_refused(extract, change, message):
    log = orders(20)
    with pytest.raises(InputError, match=message):
        extract(change(log), some_rows(log, 200))


def test_a_log_too_short_for_its_label_and_one_of_other_keys_are_refused(extract, tmp_path):
    with pytest.raises(InputError, match=r"spans 39.0 days.*need over 42.0"):
        extract(orders(200, 40))
    with pytest.raises(InputError, match="only dates, so give whole days"):
        extract(orders(20).assign(at=lambda log: log["at"].dt.date), train=MADE | {"within": "1m"})
    orders(20).assign(customer="nobody").to_csv(tmp_path / "calls.csv", index=False)
    with pytest.raises(InputError, match=r"calls.key: no 'customer' of the log is in the log orders"):
        extract(orders(20), events={"orders": LOG, "calls": LOG | {"path": "calls.csv"}})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": {"predict": "order", "within": "7d"}}, "no log under `events`"),
        ({"train": {"predict": "orders"}}, "both `predict` and `within`"),
        ({"train": MADE | {"count": True, "sum": "amount"}}, "only one of them"),
        ({"train": [MADE, "rows.csv"]}, "alone"),
        ({"train": MADE, "label_delay": "7d"}, "at least 14d"),
        ({"train": "rows.csv"}, "`events` needs `time`"),
    ],
)
def test_a_wrong_job_is_named(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        load_job(write_job(tmp_path, data={"events": {"orders": LOG}, **data}, model={"kind": "gbdt", "label": "y"}))


def test_init_proposes_a_job_from_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders(100, 365).drop(columns="product").to_csv("orders.csv", index=False)
    assert yaml.safe_load(refit("init", "orders.csv").stdout)["data"] == {
        "events": {"orders": LOG},
        "train": {"predict": "orders", "within": "30d"},
    }
    assert load_job(tmp_path / "job.yaml").model.label == "orders_next_30d"
    orders(100, 365).to_csv("lines.csv", index=False)
    assert "wals" in refit("init", "lines.csv", "--output", "a.yaml").stdout
    assert "within: 14d" in refit("init", "lines.csv", "--output", "b.yaml", "--within", "14 days").stdout
