"""A small job of each kind, on two files."""

import pandas as pd

from tests.cli import write_job
from tests.pipeline.shop import TYPES, orders
from tests.transformer import toy
from tests.wals.logs import taste_lines

MODELS = {
    "gbdt": {"label": "returned", "exclude": ["Order"], "trees": 20},
    "embedding": {"label": "returned", "exclude": ["Order"], "epochs": 2, "hidden": [8]},
    "wals": {"row": "user", "column": "item"},
    "transformer": {"source": "en", "target": "de", **toy.SMALL, "steps": 150, "beam_size": 1},
}


def _rows(kind, span):
    if kind == "wals":
        return pd.DataFrame(dict(zip(("user", "item"), taste_lines(each=6, seed=span), strict=True)))
    if kind == "transformer":
        return pd.DataFrame(dict(zip(("en", "de"), toy.sentences(400, span), strict=True)))
    return orders(1000, span)


def add_span(folder, kind, span):
    _rows(kind, span).to_csv(folder / f"day-{span}.csv", index=False)


def small_job(folder, kind, **sections):
    for span in (1, 2):
        add_span(folder, kind, span)
    data = {"train": "day-{SPAN}.csv", "types": TYPES if "label" in MODELS[kind] else {}}
    return write_job(folder, data=data, model={"kind": kind} | MODELS[kind], **sections)
