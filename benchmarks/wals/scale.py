"""An untuned job on a large generated log: its steps, one query, and lists in bulk beside implicit's.

    python -m benchmarks.wals.scale                                    # 100,000 users, 20,000 items, 5M lines
    python -m benchmarks.wals.scale --users 1000000 --items 50000 --lines 10000000
    python -m benchmarks.wals.scale --users 200000 --items 1000000 --lines 6000000
    python -m benchmarks.wals.scale --set model.rerank=false

implicit is given Refit's factors, so both score the same products. Processor time is that of all threads.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf
from implicit.cpu.als import AlternatingLeastSquares

from benchmarks.wals.quality import refit
from refit_components.kinds.wals.client import Client
from refit_components.kinds.wals.history import History
from refit_components.stored_model import StoredModel
from refit_models.wals import load_factors

JOB = "name: scale\ndata: {train: log.parquet}\nmodel: {kind: wals, row: user, column: item}\n"
TASTES = 200
LISTS_IN_BULK = 20_000


def generated_log(users: int, items: int, lines: int) -> pd.DataFrame:
    """Each user has three tastes, each item one, and popularity within a taste follows Zipf. Every id occurs."""
    random = np.random.default_rng(0)
    activity = random.lognormal(0, 1, users)
    rows = np.append(np.arange(users), random.choice(users, lines - users, p=activity / activity.sum()))
    tastes = random.integers(TASTES, size=(users, 3))[rows, random.integers(3, size=lines)]
    popularity = 1 / (np.arange(items // TASTES) + 3.0)
    places = random.choice(len(popularity), lines, p=popularity / popularity.sum())
    for taste in range(TASTES):
        places[random.permutation(np.flatnonzero(tastes == taste))[: len(popularity)]] = np.arange(len(popularity))
    return pd.DataFrame({"user": rows, "item": places * TASTES + tastes})


def timed(function: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock and of processor time."""
    start = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - start[0], time.process_time() - start[1]


def serve(model: StoredModel) -> None:
    users, items = load_factors(model.path)
    signature, top = model.module.signatures["recommend"], tf.constant(10)
    singles = [timed(lambda name=name: signature(user=tf.constant([name]), top=top)) for name in users.ids[:200]]
    print("One query: {:.1f} ms, and {:.1f} ms of processor time (medians).".format(*1000 * np.median(singles, axis=0)))

    count = min(LISTS_IN_BULK, len(users.ids))
    names, seen = pa.array(users.ids[:count]), History.remembered_by(model).pairs.seen[:count].astype(np.float32)
    peer = AlternatingLeastSquares(users.vectors.shape[1])
    peer.user_factors, peer.item_factors = users.vectors, items.vectors
    list(Client(model).recommendations(names[:1], None, top=10, exclude_seen=True))
    for name, function in {
        "Refit": lambda: list(Client(model).recommendations(names, None, top=10, exclude_seen=True)),
        "implicit": lambda: peer.recommend(np.arange(count), seen),
    }.items():
        print("{:,} lists by {}: {:.2f} s, and {:.2f} s of processor time.".format(count, name, *timed(function)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--lines", type=int, default=5_000_000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for `refit run`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        generated_log(arguments.users, arguments.items, arguments.lines).to_parquet(Path(folder, "log.parquet"))
        Path(folder, "job.yaml").write_text(JOB)
        overrides = (f"--set={setting}" for setting in arguments.set)
        record = json.loads(refit(Path(folder), "run", "job.yaml", "--json", *overrides))
        print(*(f"{name}: {record[name]}" for name in ("reasons", "chosen", "seconds")), sep="\n", flush=True)
        serve(StoredModel(record["saved_model"]))


if __name__ == "__main__":
    main()
