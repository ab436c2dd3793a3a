"""Generated files for the benchmarks of whole runs, each with the `model` section of its job."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

TREES = {"kind": "gbdt", "label": "label", "trees": 100, "max_depth": 6, "learning_rate": 0.1, "early_stopping": False}
_ADULT_NUMBERS = (90, 1_500_000, 16, 100_000, 4_000, 99)  # the largest of each
_ADULT_CATEGORIES = (9, 16, 7, 15, 6, 5, 2, 42)
_CELLS_AT_ONCE = 5_000_000


def table(path: Path, rows: int, numbers=_ADULT_NUMBERS, categories=_ADULT_CATEGORIES) -> dict:
    """By default with the shape of Adult: six whole numbers and eight categories, about 120 bytes to a row."""
    random = np.random.default_rng(0)
    slopes, effects = random.normal(size=len(numbers)), [random.normal(size=size) for size in categories]

    def part(count: int) -> pa.Table:
        columns, score = {}, np.zeros(count)
        for i, largest in enumerate(numbers):
            share = random.beta(2, 4, count)
            columns[f"number_{i}"], score = (share * largest).astype(int), score + slopes[i] * np.sin(6 * share)
        for i, effect in enumerate(effects):
            ids = (random.random(count) ** 2 * len(effect)).astype(int)
            columns[f"category_{i}"] = pa.array([f"Category-{n}" for n in range(len(effect))]).take(ids)
            score += effect[ids] / 2
        return pa.table(columns | {"label": (score > random.logistic(size=count)).astype(int)})

    step = _CELLS_AT_ONCE // (len(numbers) + len(categories))
    _write(path, (part(min(step, rows - first)) for first in range(0, rows, step)))
    return TREES


def wide_table(path: Path, rows: int) -> dict:
    """900 numbers and 100 categories."""
    return table(path, rows, (1000,) * 900, (20,) * 100)


def log(path: Path, users: int, items: int = 20_000, each: int = 5) -> dict:
    """Each user takes `each` items, mostly popular ones, from one of 50 tastes."""
    random = np.random.default_rng(0)
    rows = random.permutation(np.repeat(np.arange(users), each))
    columns = (random.random(len(rows)) ** 3 * (items // 50)).astype(int) * 50 + rows % 50
    _write(path, [pa.table({"user": rows, "item": columns})])
    return {"kind": "wals", "row": "user", "column": "item", "rank": 32}


def _write(path: Path, parts) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for number, part in enumerate(parts):
            text = pa.BufferOutputStream()
            csv.write_csv(part, text, csv.WriteOptions(include_header=not number))
            file.write(text.getvalue().to_pybytes().replace(b'"', b""))
