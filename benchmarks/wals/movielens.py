"""Two things that MovieLens can show: films that nobody has rated yet, and predicted ratings.

    python -m benchmarks.wals.movielens

A random tenth of the films is hidden from training, and known by title and genres alone. Each user's list is limited
to those films. For ratings, every fifth line is held out.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import real_data
from benchmarks.wals.quality import ndcg, refit

COLD_JOB = """\
name: cold
data: {train: train.csv}
model: {kind: wals, row: user, column: item, items: {path: "%s", key: movieId}}
"""
RATINGS_JOB = """\
name: stars
data: {train: train.csv, eval: eval.csv}
model: {kind: wals, row: user, column: item, value: stars, explicit: true}
"""


def hidden_films(lines: pd.DataFrame, catalogue: Path, folder: Path) -> str:
    films = np.random.default_rng(0).permutation(lines.item.unique())
    hidden = films[: len(films) // 10]
    held = lines.loc[lines.item.isin(hidden), ["user", "item"]]
    lines[~lines.item.isin(hidden)].to_csv(folder / "train.csv", index=False)
    held[["user"]].drop_duplicates().to_csv(folder / "users.csv", index=False)
    (folder / "hidden.txt").write_text("\n".join(hidden))
    (folder / "job.yaml").write_text(COLD_JOB % catalogue.resolve())
    refit(folder, "run", "job.yaml")
    refit(folder, "predict", "job.yaml", "--input", "users.csv", "--allow", "hidden.txt", "--output", "lists.csv")
    found = ndcg(pd.read_csv(folder / "lists.csv", dtype=str), held)
    # In a random order, each place is a hit with the share of the hidden films that the user has rated.
    counts, ideal = held.user.value_counts().to_numpy(), np.cumsum(1 / np.log2(np.arange(2, 12)))
    chance = np.mean(counts / len(hidden) * ideal[-1] / ideal[np.minimum(counts, 10) - 1])
    return (
        f"NDCG@10 among {len(hidden)} hidden films: {found:.4f}, or {found / chance:.1f} times chance's {chance:.4f}."
    )


def ratings(lines: pd.DataFrame, folder: Path) -> str:
    fifth = np.arange(len(lines)) % 5 == 4
    lines[~fifth].to_csv(folder / "train.csv", index=False)
    lines[fifth].to_csv(folder / "eval.csv", index=False)
    (folder / "job.yaml").write_text(RATINGS_JOB)
    return str(json.loads(refit(folder, "run", "job.yaml", "--json"))["reasons"][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    real_data.add_option(parser)
    data = parser.parse_args().data / "movielens-small"
    lines = pd.read_csv(data / "ratings.csv.gz", dtype=str).iloc[:, :3].set_axis(["user", "item", "stars"], axis=1)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        print(hidden_films(lines, data / "movies.csv", Path(first)), flush=True)
        print(ratings(lines, Path(second)))


if __name__ == "__main__":
    main()
