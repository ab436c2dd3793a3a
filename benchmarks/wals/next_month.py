"""NDCG@10 of an untuned job on what Online Retail's customers buy in the next 28 days.

    python -m benchmarks.wals.next_month             # the last 28 days
    python -m benchmarks.wals.next_month --back 1 2  # earlier cut-offs, which are the ones to choose a design on

The job gets every line before those days, and `refit predict` is asked about all of their customers, new ones too.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks import real_data
from benchmarks.wals.quality import ndcg, refit

MONTH = pd.Timedelta(days=28)
NOT_GOODS = ["POST", "DOT", "C2", "M", "BANK CHARGES"]
JOB = """\
name: month
data: {train: train.csv, time: time, holdout: 28d}
model: {kind: wals, row: user, column: item, exclude_seen: %s}
"""


def retail(data: Path) -> pd.DataFrame:
    lines = pd.read_csv(data / "online-retail/online-retail.csv.gz", dtype=str)
    lines = lines[(lines.Quantity.astype(int) > 0) & ~lines.StockCode.isin(NOT_GOODS)]
    lines = lines[["CustomerID", "StockCode", "InvoiceDate"]].dropna().set_axis(["user", "item", "time"], axis=1)
    return lines.assign(time=pd.to_datetime(lines.time))


def simple_lists(train: pd.DataFrame, users: pd.Series, own_first: bool, exclude_seen: bool) -> pd.DataFrame:
    """Best sellers under a half-life of 7 days, perhaps after the user's most bought items, whose ties they break."""
    recency = 0.5 ** ((train.time.max() - train.time) / pd.Timedelta(days=7))
    best_sellers = recency.groupby(train.item).sum().sort_values(ascending=False).index
    counts = train.groupby(["user", "item"]).size().rename("lines").reset_index()
    counts = counts.assign(place=best_sellers.get_indexer(counts.item))
    counts = counts.sort_values(["lines", "place"], ascending=[False, True])
    owned = {user: pd.Index(items) for user, items in counts.groupby("user").item}
    lines = []
    for user in users:
        own = owned.get(user, best_sellers[:0])
        rest = best_sellers[~best_sellers.isin(own)] if own_first or exclude_seen else best_sellers
        listed = [*(own[:10] if own_first else ()), *rest[:10]][:10]
        lines += [(user, rank, item) for rank, item in enumerate(listed, 1)]
    return pd.DataFrame(lines, columns=["row", "rank", "column"])


def measure(lines: pd.DataFrame, back: int, exclude_seen: bool, folder: Path) -> str:
    cutoff = lines.time.max() - (back + 1) * MONTH
    train = lines[lines.time <= cutoff]
    held = lines.loc[(lines.time > cutoff) & (lines.time <= cutoff + MONTH), ["user", "item"]].drop_duplicates()
    if exclude_seen:
        held = held[~pd.MultiIndex.from_frame(held).isin(pd.MultiIndex.from_frame(train[["user", "item"]]))]
    users = held.user.drop_duplicates()
    train.to_csv(folder / "train.csv", index=False)
    users.to_csv(folder / "users.csv", index=False)
    (folder / "job.yaml").write_text(JOB % exclude_seen)
    start = time.perf_counter()
    record = json.loads(refit(folder, "run", "job.yaml", "--json"))
    seconds = time.perf_counter() - start
    refit(folder, "predict", "job.yaml", "--input", "users.csv", "--output", "lists.csv")
    figures = [
        f"{ndcg(simple_lists(train, users, False, exclude_seen), held):.4f}",
        "" if exclude_seen else f"{ndcg(simple_lists(train, users, True, False), held):.4f}",
        f"{ndcg(pd.read_csv(folder / 'lists.csv', dtype=str), held):.4f}",
    ]
    task = "New items only" if exclude_seen else "Repeats allowed"
    return f"| {cutoff:%Y-%m-%d} | {task} | {' | '.join(figures)} | {record['chosen']['ranker']} | {seconds:.0f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    real_data.add_option(parser)
    parser.add_argument("--back", type=int, nargs="+", default=[0], help="how many times 28 days before the last")
    arguments = parser.parse_args()
    lines = retail(arguments.data)
    print("| Cut-off | Task | Best sellers | Most bought | Refit | Ranker | Run |\n" + "| --- " * 7 + "|")
    for back in arguments.back:
        for exclude_seen in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                print(measure(lines, back, exclude_seen, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
