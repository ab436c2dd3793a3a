"""How long features take on a large, made-up log, and how long one key takes over HTTP.

    python -m benchmarks.events.speed features [--events 20e6] [--rows 1e6] [--csv]
    python -m benchmarks.events.speed serve [--events 2e6]

There is a key for every hundred events, and a few keys have most of them. `features` times the step `events` from
files that no cache has seen, in a process of its own.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from pyarrow import csv

from refit_components.data.config import DataConfig
from refit_components.data.files import find_files
from refit_components.events.extraction import Extraction
from refit_components.events.files import find_logs
from refit_components.plan import RunPlan
from refit_components.runtime.stages import Workers, data_threads

YEAR, NEW_YEAR, PART = 365 * 86400, 1_704_067_200, 2_000_000
EVENTS = {"orders": {"path": "orders", "key": "customer", "time": "at"}}


def write_data(folder: Path, events: int, rows: int, as_csv: bool) -> None:
    random, log = np.random.default_rng(0), folder / "orders"
    log.mkdir()
    write, ending = (csv.write_csv, "csv") if as_csv else (pq.write_table, "parquet")

    def keys_and_times(count: int) -> dict[str, object]:
        times = (NEW_YEAR + random.integers(0, YEAR, count)).astype("datetime64[s]")
        return {"customer": (events // 100 * random.random(count) ** 2).astype(np.int64), "at": times}

    for start in range(0, events, PART):
        count = min(PART, events - start)
        columns = keys_and_times(count) | {
            "amount": random.lognormal(3, 1, count).round(2),
            "channel": pa.array(["web", "app", "phone"]).take(random.integers(0, 3, count)),
            "product_id": random.integers(0, 5000, count),
        }
        write(pa.table(columns), str(log / f"part-{start // PART:04d}.{ending}"))
    write(pa.table(keys_and_times(rows)), str(folder / f"rows.{ending}"))


def time_features(folder: str) -> None:
    started, data = time.perf_counter(), DataConfig(train="rows.*", time="at", events=EVENTS)
    plan = RunPlan(files=find_files(data, folder), logs=find_logs(data, folder, folder))
    places = (f"{folder}/{name}" for name in ("output", "scratch", "cache"))
    plan = Extraction(plan, data, *places, Workers(data_threads())).run("")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(plan.events.types)} features in {time.perf_counter() - started:.1f} s and {peak:.2f} GB")


def time_serving(folder: Path, keys: int) -> None:
    data = {"events": EVENTS, "train": {"predict": "orders", "within": "30d"}}
    (job := folder / "job.yaml").write_text(yaml.safe_dump({"name": "job", "data": data, "model": {"kind": "gbdt"}}))
    refit = str(Path(sys.executable).with_name("refit"))
    subprocess.run([refit, "run", job], check=True)
    with subprocess.Popen([refit, "serve", job, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url, seconds = next(line for line in server.stderr if line.startswith("Serving")).split()[-1], []
            with httpx.Client(trust_env=False) as client:
                for key in np.random.default_rng(1).integers(0, keys, 1000).tolist():
                    started = time.perf_counter()
                    client.post(
                        f"{url}/predict", json={"rows": [{"customer": key, "at": "2024-12-30"}]}
                    ).raise_for_status()
                    seconds.append(time.perf_counter() - started)
        finally:
            server.terminate()
    print("One key: {:.1f} ms at the median, {:.1f} at p99".format(*1000 * np.quantile(seconds, [0.5, 0.99])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["features", "serve"])
    parser.add_argument("--events", type=float)
    parser.add_argument("--rows", type=float, default=1e6)
    parser.add_argument("--csv", action="store_true")
    arguments = parser.parse_args()
    events = int(arguments.events or (20e6 if arguments.what == "features" else 2e6))
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder), events, int(arguments.rows), arguments.csv)
        if arguments.what == "serve":
            time_serving(Path(folder), events // 100)
        else:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(time_features, [folder])


if __name__ == "__main__":
    main()
