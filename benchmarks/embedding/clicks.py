"""A click model whose history and candidate share a table, beside the cosine of SVD factors and LightGBM on that.

    python -m benchmarks.embedding.clicks [--earlier]

A row has an Amazon Beauty user's items so far, and a candidate: the next item, or another user's. Each user's last item
is held out, and the three before it are trained on. `--earlier` drops the last items first; designs are chosen there.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from benchmarks import real_data
from benchmarks.embedding.quality import run


def clicks(users: list[list[str]], back: int, random: np.random.Generator) -> pd.DataFrame:
    """Two rows for each user, about the item that is `back` from the end."""
    rows = pd.DataFrame([(one[:-back], one[-back]) for one in users if len(one) > back], columns=["history", "item"])
    return pd.concat([rows.assign(clicked=1), rows.assign(item=random.permutation(rows.item), clicked=0)])


def tables(data: Path, earlier: bool) -> tuple[list[list[str]], pd.DataFrame, pd.DataFrame]:
    with gzip.open(data / "amazon-beauty/Beauty.txt.gz", "rt") as lines:
        users = [line.split()[1 : -1 if earlier else None] for line in lines]
    random = np.random.default_rng(0)
    return users, pd.concat([clicks(users, back, random) for back in (2, 3, 4)]), clicks(users, 1, random)


def marks(lists: list[list[str]], items: int) -> scipy.sparse.csr_matrix:
    columns = np.concatenate(lists).astype(int)
    return scipy.sparse.csr_matrix(
        (np.ones(len(columns)), columns, np.cumsum([0, *map(len, lists)])), (len(lists), items)
    )


def by_hand(users: list[list[str]], rows: pd.DataFrame, back: int) -> np.ndarray:
    """The candidate's cosine with the history and with its last item, and its popularity, from before those rows."""
    items = 1 + max(int(item) for one in users for item in one)
    past = marks([one[:-back] for one in users], items)
    factors, candidates = normalize(randomized_svd(past, 64, random_state=0)[2].T), rows.item.astype(int)
    tastes = normalize(marks(list(rows.history), items) @ factors), factors[rows.history.str[-1].astype(int)]
    return np.column_stack([*((one * factors[candidates]).sum(1) for one in tastes), past.sum(0).A1[candidates]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    real_data.add_option(parser)
    parser.add_argument("--earlier", action="store_true")
    arguments = parser.parse_args()
    users, train, held = tables(arguments.data, arguments.earlier)
    features, newest = by_hand(users, held, 1), clicks(users, 2, np.random.default_rng(0))
    trees = lightgbm.LGBMClassifier(verbose=-1).fit(by_hand(users, newest, 2), newest.clicked)
    print(f"SVD's cosine: AUC {roc_auc_score(held.clicked, features[:, 0]):.4f}")
    print(
        f"LightGBM on three such features: AUC {roc_auc_score(held.clicked, trees.predict_proba(features)[:, 1]):.4f}"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (("train", train), ("eval", held)):
            rows.assign(history=rows.history.str.join("|")).to_csv(Path(folder, f"{name}.csv"), index=False)
        data = {"train": "train.csv", "eval": "eval.csv", "types": {"history": {"list": "|"}}}
        run(Path(folder), "clicks", data, label="clicked", tables={"item": {"columns": ["history", "item"]}})


if __name__ == "__main__":
    main()
