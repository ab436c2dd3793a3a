"""Ranks each user's last item of Amazon Beauty among all items, untuned, through `refit run`.

    python -m benchmarks.wals.next_item {users,sessions} [--earlier] [--keep FOLDER]

users     A day for each step, and `holdout: 1d`. The figure is the gate's.
sessions  Each user is one session on one of 60 days, and `holdout: 7d`. Besides the gate's figure, the judged model is
          asked for each held-out session's last item, with the rest as its `history`.

`--earlier` drops the last items first. Designs are chosen there.
"""

import argparse
import gzip
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import refit_pipelines
from benchmarks import real_data
from benchmarks.wals.scale import serve
from refit_components.stored_model import StoredModel

END = pd.Timestamp("2024-12-31")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("form", choices=["users", "sessions"])
    parser.add_argument("--earlier", action="store_true")
    parser.add_argument("--keep")
    real_data.add_option(parser)
    arguments = parser.parse_args()
    with gzip.open(arguments.data / "amazon-beauty/Beauty.txt.gz", "rt") as lines:
        items = pd.Series([line.split()[1 : -1 if arguments.earlier else None] for line in lines])
    log = items.explode().rename("item").rename_axis("user").reset_index()
    back, days = log.groupby("user").cumcount(ascending=False), np.random.default_rng(0).integers(0, 60, len(items))
    if arguments.form == "users":
        log["at"] = END - pd.to_timedelta(back, "D")
    else:
        log["at"] = END - pd.to_timedelta(days[log.user], "D") - pd.to_timedelta(back + 1, "min")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(arguments.keep or scratch)).mkdir(exist_ok=True)
        log.to_csv(folder / "log.csv", index=False)
        catalogue = pd.DataFrame({"item": log.item.unique()})
        catalogue.assign(stock=np.arange(len(catalogue)) % 3).to_csv(folder / "stock.csv", index=False)
        data = {"train": "log.csv", "time": "at", "holdout": "1d" if arguments.form == "users" else "7d"}
        job = {"name": "job", "data": data, "model": {"kind": "wals", "row": "user", "column": "item"}}
        (path := folder / "job.yaml").write_text(yaml.safe_dump(job | {"final_fit": False}))
        started, record = time.perf_counter(), refit_pipelines.run(path)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(record["chosen"])
        print(
            f"NDCG@10 {record['metrics']['ndcg_at_10']:.4f} in {time.perf_counter() - started:.0f} s and {peak:.1f} GB"
        )

        job["model"]["items"] = "stock.csv"  # for `where`
        path.write_text(yaml.safe_dump(job))
        model, asked = refit_pipelines.load(path), items[days < 7]
        if arguments.form == "sessions":
            lists = model.predict(pd.DataFrame({"history": asked.str[:-1]}))
            ranks = lists["rank"][lists.column == asked.str[-1].reindex(lists.index)]
            print(f"Each session's last item: NDCG@10 {(1 / np.log2(ranks + 1)).sum() / len(asked):.4f}")
        seconds = []
        for history in asked[:500]:
            started = time.perf_counter()
            model.predict({"history": history}, where="stock > 0")
            seconds.append(time.perf_counter() - started)
        print(f"A history and a filter: {1000 * np.median(seconds):.1f} ms at the median")
        serve(StoredModel(record["saved_model"]))


if __name__ == "__main__":
    main()
