import numpy as np
import pandas as pd
import pytest

from refit_pipelines.job.file import load_job
from tests.cli import refit
from tests.pipeline.shop import orders


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def job_for(*arguments):
        result = refit("init", *arguments)
        return load_job(tmp_path / "job.yaml"), result.stderr

    return job_for


def test_a_table(init):
    table = orders(600, 0).assign(shop_id=np.arange(600) % 7, refund=lambda rows: (rows["returned"] == "yes") * 9.5)
    table.to_csv("My Orders.csv", index=False, sep=";")
    job, messages = init("My Orders.csv", "--label", "Returned")
    assert (job.name, job.model.kind, job.model.exclude, job.data.missing) == ("my-orders", "gbdt", ("Order",), ("?",))
    assert {name: kind.type for name, kind in job.data.types.items()} == {
        "tags": "list",
        "topics": "weighted",
        "size": "vector",
        "shop_id": "category",
    }
    assert "'Order' looks like an id" in messages
    assert [line.split()[1] for line in messages.splitlines() if "leak" in line] == ["'refund'"]


def test_no_header_and_a_test_file_that_spells_the_label_otherwise(init, tmp_path):
    (tmp_path / "a.data").write_text("".join(f"{i}.5, x, {'yes' if i % 3 else 'no'}\n" for i in range(50)))
    (tmp_path / "a.test").write_text("| a comment\n1, x, yes.\n2, x, no.\n")
    job, _ = init("a.data", "a.test", "--label", "column_3")
    assert job.data.columns == ("column_1", "column_2", "column_3")
    assert (job.data.eval[0].path, job.data.replace) == (("a.test",), {"column_3": {"no.": "no", "yes.": "yes"}})


def test_text_is_told_from_ids_names_and_categories_and_the_rare_class_is_the_positive_one(init):
    random = np.random.default_rng(0)
    words = ["late", "parcel", "never", "came", "great", "value,", "thanks", "broken", "again"]
    columns = {
        "review": [" ".join(random.choice(words, 7)) for _ in range(400)],
        "chinese": ["".join(random.choice(list("包裹很好没有到谢"), 9)) for _ in range(400)],
        "ticket": [f"T {random.integers(1e9):x} {i}" for i in range(400)],
        "person": ["".join(random.choice(list("abcdefgh"), 8)) + " van Dijk"[: 4 * (i % 2)] for i in range(400)],
        "status": random.choice(["on its way to you", "at the local depot"], 400),
        "label": random.choice(["fraud", "legit"], 400, p=[0.1, 0.9]),
    }
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    job, _ = init("t.csv")
    assert {name: kind.type for name, kind in job.data.types.items()} == {"review": "text", "chinese": "text"}
    assert (job.model.exclude, job.model.positive) == (("ticket", "person"), "fraud")


def test_a_log(init):
    pd.DataFrame({"Customer ID": [1, 2], "SKU": ["a", "b"], "Qty": [3, -1]}).to_parquet("log.parquet")
    job, _ = init("log.parquet")
    assert (job.model.kind, job.model.row, job.model.column, job.model.value) == ("wals", "Customer ID", "SKU", "Qty")
    assert job.data.where == ("Qty > 0",)


def test_parallel_text(init, tmp_path):
    (tmp_path / "pairs.txt").write_text("Go.\tGeh.\nA dog runs.\tEin Hund rennt.\nI see it.\tIch sehe es.\n")
    assert init("pairs.txt")[0].model.target == "column_2"
    (tmp_path / "job.yaml").unlink()
    for name in ("train.en", "train.de", "val.en", "val.de"):
        (tmp_path / name).write_text("a\n")
    job, _ = init("train.en", "train.de", "val.en", "val.de")
    assert (job.model.kind, job.data.validation[0].target) == ("transformer", ("val.de",))


@pytest.mark.parametrize(("targets", "kind"), [(40, "transformer"), (2, "gbdt")])
def test_a_column_named_target_holds_translations_or_classes(init, targets, kind):
    pairs = [(f"I see {n} dogs.", f"Ich sehe {n % targets} Hunde.") for n in range(40)]
    pd.DataFrame(pairs, columns=["source", "target"]).to_csv("pairs.csv", index=False)
    assert init("pairs.csv")[0].model.kind == kind


def test_odd_names_stay_text_in_the_job(init):
    name = 'a: "b" #c\nmodel: {kind: x}'
    pd.DataFrame({name: ["u", "v"] * 20, "x": np.arange(40) ** 2}).to_csv("t.csv", index=False)
    assert init("t.csv", "--label", name)[0].model.label == name


def test_it_says_what_it_cannot_guess_and_overwrites_nothing(init, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    assert "--label" in refit("init", "t.csv", code=2).stderr
    assert "Cannot open" in refit("init", "gone.csv", code=2).stderr
    (tmp_path / "job.yaml").write_text("mine")
    assert "--output" in refit("init", "t.csv", "--label", "b", code=2).stderr
    assert (tmp_path / "job.yaml").read_text() == "mine"


@pytest.mark.parametrize("by_folder", [False, True])
def test_dated_files_become_a_pattern_a_window_and_a_time_split(init, tmp_path, by_folder):
    (tmp_path / "nightly").mkdir()
    for day in pd.date_range("2024-02-20", periods=30):
        rows = pd.DataFrame({"born": "1980-01-01", "sold": f"{day:%Y%m%d}", "x": np.arange(30) % 7, "label": "yes"})
        rows.to_csv(f"nightly/orders_{day:%Y-%m-%d}T0{day.day % 3}.csv", index=False)
    job, _ = init(*(["nightly"] if by_folder else sorted((tmp_path / "nightly").iterdir())))
    assert (job.data.train[0].path, job.data.window) == (("nightly/orders_{YYYY}-{MM}-{DD}T*.csv",), 30)
    assert (job.name, job.data.time, job.data.types["sold"].type) == ("orders", "sold", "timestamp")
    assert job.data.holdout in ("3d", "4d")


def test_a_year_of_serial_dates_in_a_log_gives_a_holdout_of_whole_weeks(init):
    pd.DataFrame({"user": 1, "item": "a", "Order Date": 45292 + np.arange(365)}).to_excel("log.xlsx", index=False)
    job, _ = init("log.xlsx")
    assert (job.data.time, job.data.holdout, job.data.window) == ("Order Date", "35d", None)


def test_of_two_time_columns_the_customers_own_is_passed_over_and_named(init):
    days = pd.date_range("2024-01-01", periods=100)
    pd.DataFrame({"signup_date": days[::-1], "ts": days, "label": "yes"}).to_csv("t.csv", index=False)
    job, messages = init("t.csv")
    assert job.data.time == "ts" and "such as 'signup_date'" in messages


@pytest.mark.parametrize(("weeks", "holdout"), [(107, "77d"), (30, "21d"), (9, "7d")])
def test_weekly_files_give_a_holdout_of_whole_weeks_that_is_sized_by_all_of_them(init, tmp_path, weeks, holdout):
    for monday in pd.date_range("2014-01-06", periods=weeks, freq="7D"):
        rows = pd.DataFrame({"date": pd.date_range(monday, periods=7).repeat(20), "label": np.arange(140)})
        rows.to_csv(f"rides-{monday:%Y-%m-%d}.csv", index=False)
    assert init(*sorted(tmp_path.glob("*.csv")))[0].data.holdout == holdout


def bookings():
    """Those of a year, as exported at its end. A quarter are cancelled, on some day before the arrival."""
    random = np.random.default_rng(0)
    booked = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 366, 4000), "D")
    lead, cancelled = random.exponential(80, 4000).astype(int), random.random(4000) < 0.25
    known = booked + pd.to_timedelta(np.where(cancelled, lead // 10, lead), "D")
    rows = pd.DataFrame({"arrival_date": booked + pd.to_timedelta(lead, "D"), "booked_at": booked, "settled": known})
    rows = rows.assign(departure=rows["arrival_date"] + pd.Timedelta(days=3), label=np.where(cancelled, "yes", "no"))
    rows.loc[known > booked.max(), ["settled", "label"]] = None
    return rows


def test_a_date_that_explains_the_missing_labels_is_their_delay(init):
    bookings().to_csv("t.csv", index=False)
    job, messages = init("t.csv")
    assert (job.data.time, job.data.label_delay, job.data.label_time) == ("booked_at", "arrival_date", "settled")
    assert job.data.holdout in ("28d", "35d")  # a tenth of the arrivals so far, and not of those to come
    assert "labels seem to come late" in messages


def test_where_open_rows_have_a_label_too_a_date_in_the_future_is_named(init):
    bookings().drop(columns=["settled", "departure"]).fillna("no").to_csv("t.csv", index=False)
    job, messages = init("t.csv")
    assert (job.data.time, job.data.label_delay) == ("booked_at", None)
    assert "set data.label_delay to 'arrival_date'" in messages


@pytest.mark.parametrize(
    ("lost", "late", "delays"), [(0, 30, ["30d"]), (0.3, 30, ["30d", "31d", "32d"]), (0.3, 0, [None]), (0, 0, [None])]
)
def test_labels_that_thin_out_with_no_date_to_explain_it_give_a_length_of_time(init, lost, late, delays):
    random, age = np.random.default_rng(0), np.arange(300).repeat(40)
    day = pd.Timestamp("2024-12-31") - pd.to_timedelta(age, "D")
    label = np.where(random.random(len(age)) < 0.2, "yes", "no").astype(object)
    label[(random.random(len(age)) < lost) | ((age < late) & (label == "no"))] = None
    others = {"shipped": day + pd.Timedelta(days=2), "expires": day + pd.Timedelta(days=200)}
    pd.DataFrame({"day": day, "label": label, **others}).to_csv("t.csv", index=False)
    data = init("t.csv")[0].data
    assert (data.time, data.label_time, data.holdout) == ("day", None, "28d") and data.label_delay in delays


def test_the_rare_class_is_that_of_the_final_labels_though_the_newest_files_have_only_the_quick_one(init, tmp_path):
    for age, day in enumerate(pd.date_range(end="2024-12-31", periods=60)[::-1]):
        label = ["yes"] * 10 + ["no" if age >= 5 else None] * 40
        pd.DataFrame({"day": day, "x": np.arange(50) % 7, "label": label}).to_csv(f"{day:%Y-%m-%d}.csv", index=False)
    job, _ = init(*sorted(tmp_path.glob("*.csv")))
    assert job.model.positive == "yes" and 5 <= int(job.data.label_delay.removesuffix("d")) <= 10


@pytest.mark.parametrize(
    ("label", "values", "task"),
    [
        ("y", np.random.default_rng(0).poisson(1.5, 500), "regression"),
        ("y", np.arange(500) % 7, "multiclass"),
        ("stars", np.arange(500) % 5 + 1, "regression"),
    ],
)
def test_small_whole_numbers_get_a_task_and_a_word_about_it(init, label, values, task):
    pd.DataFrame({"x": np.arange(500) / 7, label: values}).to_csv("rows.csv", index=False)
    job, messages = init("rows.csv", "--label", label)
    assert (job.model.task, "set model.task" in messages) == (task, True)


@pytest.mark.parametrize(("unit", "said"), [("$", ""), ("per crate", "'price' holds 'per crate'")])
def test_a_row_of_units_does_not_make_ids_of_prices(init, tmp_path, unit, said):
    (tmp_path / "rows.csv").write_text(f"y,price\n,{unit}\n" + "".join(f"{row % 2},{row}.25\n" for row in range(200)))
    job, messages = init("rows.csv")
    assert (job.model.exclude, said in messages) == ((), True)


def test_ctrl_c_gets_one_line(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("refit_pipelines.init.job_file.write_job", interrupt)
    (line,) = refit("init", "rows.csv", code=130).stderr.splitlines()
    assert line.startswith("Interrupted.")
