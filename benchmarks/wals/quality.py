"""NDCG@10 of an untuned job on MovieLens and Online Retail, beside popularity and implicit's defaults.

    python -m benchmarks.wals.quality

Of the distinct (user, item) pairs in file order, every fifth is held out, less those whose user or item is not in
training. Refit's figure is computed twice: by `refit run`, and here from the output of `refit predict`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from benchmarks import real_data

JOB = "name: quality\ndata: {train: train.csv, eval: eval.csv}\nmodel: {kind: wals, row: user, column: item}\n"


def movielens(data: Path) -> pd.DataFrame:
    return pd.read_csv(data / "movielens-small/ratings.csv.gz", dtype=str)[["userId", "movieId"]]


def retail(data: Path) -> pd.DataFrame:
    lines = pd.read_csv(data / "online-retail/online-retail.csv.gz", dtype=str)
    return lines.loc[lines.Quantity.astype(int) > 0, ["CustomerID", "StockCode"]].dropna()


def hold_out(lines: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    pairs = lines.set_axis(["user", "item"], axis=1).drop_duplicates()
    fifth = np.arange(len(pairs)) % 5 == 4
    train, held = pairs[~fifth], pairs[fifth]
    return train, held[held.user.isin(train.user) & held.item.isin(train.item)]


def ndcg(lists: pd.DataFrame, held: pd.DataFrame) -> float:
    """`lists` has `row`, `rank` and `column`."""
    hits = lists.merge(held, left_on=["row", "column"], right_on=["user", "item"])
    ideal = np.cumsum(1 / np.log2(np.arange(2, 12)))[np.minimum(hits.user.map(held.user.value_counts()), 10) - 1]
    return float(np.sum(1 / np.log2(hits["rank"].astype(int) + 1) / ideal) / held.user.nunique())


def implicit_lists(train: pd.DataFrame) -> pd.DataFrame:
    (rows, users), (columns, items) = pd.factorize(train.user), pd.factorize(train.item)
    matrix = scipy.sparse.csr_matrix((np.ones(len(train), np.float32), (rows, columns)))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(random_state=0)
        model.fit(matrix, show_progress=False)
        best, _ = model.recommend(np.arange(len(users)), matrix)
    ranks = np.tile(np.arange(1, 11), len(users))
    return pd.DataFrame({"row": users.repeat(10), "rank": ranks, "column": items[best.ravel()]})


def popular_lists(train: pd.DataFrame) -> pd.DataFrame:
    ordered = train.item.value_counts().index
    lines = [
        (user, rank, item)
        for user, seen in train.groupby("user").item
        for rank, item in enumerate(ordered[~ordered.isin(seen)][:10], 1)
    ]
    return pd.DataFrame(lines, columns=["row", "rank", "column"])


def refit(folder: Path, *arguments: str) -> str:
    command = [str(Path(sys.executable).with_name("refit")), *arguments]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(name: str, lines: pd.DataFrame, folder: Path) -> str:
    train, held = hold_out(lines)
    train.to_csv(folder / "train.csv", index=False)
    held.to_csv(folder / "eval.csv", index=False)
    held[["user"]].drop_duplicates().to_csv(folder / "users.csv", index=False)
    (folder / "job.yaml").write_text(JOB)
    start = time.perf_counter()
    record = json.loads(refit(folder, "run", "job.yaml", "--json"))
    seconds = time.perf_counter() - start
    refit(folder, "predict", "job.yaml", "--input", "users.csv", "--output", "lists.csv")
    lists = popular_lists(train), implicit_lists(train), pd.read_csv(folder / "lists.csv", dtype=str)
    figures = [*(ndcg(each, held) for each in lists), record["metrics"]["ndcg_at_10"]]
    return f"| {name} | {' | '.join(f'{figure:.4f}' for figure in figures)} | {seconds:.0f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    real_data.add_option(parser)
    data = parser.parse_args().data
    print("| Data | Popularity | implicit | Refit, from predict | Refit, as reported | Run |\n" + "| --- " * 6 + "|")
    for name, read in (("MovieLens small", movielens), ("Online Retail", retail)):
        with tempfile.TemporaryDirectory() as folder:
            print(measure(name, read(data), Path(folder)), flush=True)


if __name__ == "__main__":
    main()
