"""Real data as nightly deliveries for each kind of model, and the ways in which a delivery goes wrong."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

Incident = Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame]
"""From the rows that should come tonight, and those that came last night, to the rows that do come."""


@dataclass
class Story:
    job: dict
    spans: list[pd.DataFrame]
    """Oldest first. The last is never delivered: it is the clean data after the last night."""
    first_night: int
    """How many spans the first run has."""
    incident_night: int | None = None
    incidents: dict[str, Incident] = field(default_factory=dict)
    full_export: bool = False
    """Whether one file holds all the rows so far, in place of a file for each span."""

    def delivery(self, night: int) -> tuple[str, pd.DataFrame]:
        if self.full_export:
            return "all.tsv", pd.concat(self.spans[:night], ignore_index=True)
        return f"{night}.tsv", self.spans[night - 1].reset_index(drop=True)


def _shuffled(column: str) -> Incident:
    return lambda rows, _: rows.assign(**{column: np.random.default_rng(0).permutation(rows[column])})


def _out_of_step(column: str, by: int = 1) -> Incident:
    return lambda rows, _: rows.assign(**{column: np.roll(rows[column], by)})


def _swapped(one: str, other: str) -> Incident:
    return lambda rows, _: rows.rename(columns={one: other, other: one})


def _stray_row(time: str, value: str) -> Incident:
    return lambda rows, _: pd.concat([rows, rows[-1:].assign(**{time: value})])


_OF_ANY_FILE: dict[str, Incident] = {
    "Last night's rows again": lambda _, before: before,
    "Only a header": lambda rows, _: rows[:0],
    "Cut to a twentieth": lambda rows, _: rows[: len(rows) // 20],
}


def _of_tables(label: str, classes: tuple[str, str], number: str, other_number: str, category: str) -> dict:
    def is_rare(rows: pd.DataFrame) -> pd.Series:
        return rows[label] == classes[1]

    return {
        "Labels inverted": lambda rows, _: rows.assign(**{label: np.where(is_rare(rows), *classes)}),
        "Labels shuffled": _shuffled(label),
        "Labels one row out of step": _out_of_step(label),
        "The rare class is gone": lambda rows, _: rows[~is_rare(rows)],
        "Two thirds of the rare class are gone": lambda rows, _: rows[~is_rare(rows) | (rows.index % 3 == 0)],
        "A new column copies the label": lambda rows, _: rows.assign(outcome=rows[label]),
        "A feature turns into the label": lambda rows, _: rows.assign(**{number: is_rare(rows) * 7}),
        "A number in another unit": lambda rows, _: rows.assign(**{number: rows[number].astype(float) * 1609}),
        "Two numbers trade places": _swapped(number, other_number),
        "The best category comes empty": lambda rows, _: rows.assign(**{category: None}),
        "The best category is recoded": lambda rows, _: rows.assign(**{category: "code " + rows[category]}),
        "A column is gone": lambda rows, _: rows.drop(columns=number),
        **_OF_ANY_FILE,
    }


def taxi(data: Path) -> Story:
    """A quarter to a span, as a month has only some 400 trips."""
    trips = pd.read_csv(next((data / "chicago-taxi").glob("*.csv*")), dtype=str)
    trips["big_tip"] = np.where(trips.pop("tips").astype(float) > 0.2 * trips["fare"].astype(float), "yes", "no")
    time = "trip_start_timestamp"
    quarters = pd.to_datetime(trips[time].astype(int), unit="s").dt.to_period("Q")
    job = {
        "data": {"train": "{SPAN}.tsv", "window": 6, "time": time, "holdout": "90d"},
        "model": {"kind": "gbdt", "label": "big_tip"},
    }
    incidents = _of_tables("big_tip", ("no", "yes"), "fare", "trip_seconds", "payment_type")
    incidents["A row dated 2062"] = _stray_row(time, "2904000000")
    return Story(job, [rows for _, rows in trips.groupby(quarters)], 4, 8, incidents)


def adult(data: Path) -> Story:
    names = ["age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation", "relationship"]
    names += ["race", "sex", "capital_gain", "capital_loss", "hours_per_week", "native_country", "income"]
    people = pd.read_csv(next((data / "adult").glob("adult.data*")), names=names, dtype=str, skipinitialspace=True)
    job = {"data": {"train": "all.tsv", "missing": "?"}, "model": {"kind": "embedding", "label": "income"}}
    incidents = _of_tables("income", ("<=50K", ">50K"), "capital_gain", "age", "occupation")
    spans = [people[start : start + 2500] for start in range(0, 32_500, 2500)]
    return Story(job, spans, 2, 5, incidents, full_export=True)


def retail(data: Path) -> Story:
    """Every third customer, in spans of four weeks."""
    lines = pd.read_csv(next((data / "online-retail").glob("*.csv*")), dtype=str).dropna(subset="CustomerID")
    lines = lines[(lines["Quantity"].astype(int) > 0) & (lines["CustomerID"].astype(float) % 3 == 0)]
    lines = lines[["CustomerID", "StockCode", "InvoiceDate"]]
    times = pd.to_datetime(lines["InvoiceDate"])
    job = {
        "data": {"train": "{SPAN}.tsv", "window": 6, "time": "InvoiceDate", "holdout": "28d"},
        "model": {"kind": "wals", "row": "CustomerID", "column": "StockCode"},
    }
    incidents = {
        "Items shuffled": _shuffled("StockCode"),
        "Customers out of step": _out_of_step("CustomerID", 500),
        "Users and items trade places": _swapped("CustomerID", "StockCode"),
        "Customers get new ids": lambda rows, _: rows.assign(CustomerID="c" + rows["CustomerID"]),
        "Every line has one item": lambda rows, _: rows.assign(StockCode="22423"),
        "A row dated 2062": _stray_row("InvoiceDate", "2062-01-01 10:00:00"),
        **_OF_ANY_FILE,
    }
    spans = [rows for _, rows in lines.groupby((times - times.min()).dt.days // 28)][:13]
    return Story(job, spans, 4, 7, incidents)


def tatoeba(data: Path) -> Story:
    """The shortest sentences, each with one translation, and a model that is small enough for many nights."""
    path = next((data / "tatoeba-en-de").glob("deu.txt*"))
    pairs = pd.read_csv(path, sep="\t", names=["source", "target"], quoting=3, nrows=24_000)
    pairs = pairs.drop_duplicates("source").sample(frac=1, random_state=0)
    size = {"width": 64, "filter": 128, "encoder_layers": 1, "decoder_layers": 1, "vocabulary_size": 1500}
    training = {"steps": 400, "warmup_steps": 60, "learning_rate": 0.01, "batch_tokens": 1024, "dropout": 0.1}
    job = {
        "data": {"train": "{SPAN}.tsv"},
        "model": {"kind": "transformer", **size, **training, "beam_size": 1, "extra_length": 6, "warm_start": True},
    }
    incidents = {
        "Source and target trade places": _swapped("source", "target"),
        "Targets one line out of step": _out_of_step("target"),
        "Targets are left untranslated": lambda rows, _: rows.assign(target=rows["source"]),
        "Targets come empty": lambda rows, _: rows.assign(target=""),
        **_OF_ANY_FILE,
    }
    spans = [pairs[start : start + 1500] for start in range(0, 16_500, 1500)]
    return Story(job, spans, 3, 5, incidents)


STORIES = {"taxi": taxi, "adult": adult, "retail": retail, "tatoeba": tatoeba}
