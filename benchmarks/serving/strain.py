"""The server under strain: its memory over many swaps, small requests beside the largest, and requests that are wrong.

python -m benchmarks.serving.strain
"""

import argparse
import contextlib
import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import yaml
from hypothesis import HealthCheck, given, settings

from benchmarks import real_data
from benchmarks.serving.speed import REFIT, load, started
from refit_pipelines.registry import actions
from refit_pipelines.registry.registry import Registry
from tests.serving.clients import promote_copy
from tests.serving.random_requests import requests


def trained(folder: Path, name: str, rows: pd.DataFrame, **model: object) -> Path:
    rows.to_csv(folder / f"{name}.csv", index=False)
    (job := folder / f"{name}.yaml").write_text(
        yaml.safe_dump({"name": name, "data": {"train": f"{name}.csv"}, "model": model})
    )
    subprocess.run([REFIT, "run", job], check=True, capture_output=True)
    return job


@contextlib.contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Repeats the work in a thread while the block runs."""
    stop = threading.Event()
    (thread := threading.Thread(target=lambda: [work() for _ in iter(stop.is_set, True)])).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def beside_the_largest(client: httpx.Client, row: dict, **options: int) -> None:
    large, seconds = json.dumps({"rows": [row] * 10_000, **options}), []

    def ask() -> None:
        seconds.append(client.post("/predict", content=large).raise_for_status().elapsed.total_seconds())

    latencies: list[float] = []
    with meanwhile(ask):
        while len(seconds) < 2 or len(latencies) < 300:
            latencies += load(client.base_url.port, [json.dumps({"rows": [row]}).encode()], 1, 1)[1]
            time.sleep(0.02)
    median, p99 = 1000 * np.percentile(latencies, [50, 99])
    print(
        f"Beside 10,000 rows {options} in {np.median(seconds):.1f} s: median {median:.0f} ms, p99 {p99:.0f} ms",
        flush=True,
    )


def wrong_requests(client: httpx.Client, row: dict) -> None:
    responses = []

    @settings(
        max_examples=2000, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(requests(row))
    def ask(request: tuple[str, object]) -> None:
        responses.append(client.post(request[0].replace("job", "model"), content=json.dumps(request[1])))

    ask()
    slowest = 1000 * max(response.elapsed.total_seconds() for response in responses)
    statuses = pd.Series([response.status_code for response in responses]).value_counts().to_dict()
    print(f"Random requests: {statuses}, the slowest in {slowest:.0f} ms", flush=True)


def swaps(client: httpx.Client, registry: Registry, row: dict, count: int, memory: Callable[[], float]) -> None:
    sizes, body = [], json.dumps({"rows": [row]}).encode()
    copy = promote_copy(registry)
    with meanwhile(lambda: (load(client.base_url.port, [body], 5, 1), time.sleep(0.05))):
        for swap in range(count + 1):
            champion = actions.rollback(registry, 1 if swap % 2 else copy).champion if swap else copy
            while client.get("/healthz").json()["version"] != champion:
                time.sleep(0.1)
            if swap in (0, count // 2, count):
                time.sleep(3)
                sizes.append(f"{memory():.0f} MB after {swap + 1}")
    print(f"Swaps under load: {', '.join(sizes)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--swaps", type=int, default=49)
    real_data.add_option(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        houses = (
            pd.read_csv(arguments.data / "california-housing/housing.csv.gz").dropna().sample(12_500, random_state=0)
        )
        ratings = pd.read_csv(arguments.data / "movielens-small/ratings.csv.gz")
        jobs = (
            trained(folder, "houses", houses, kind="gbdt", label="median_house_value"),
            trained(folder, "films", ratings, kind="wals", row="userId", column="movieId"),
        )
        (house,) = json.loads(houses[:1].drop(columns="median_house_value").to_json(orient="records"))
        for job in reversed(jobs):
            with (
                started(REFIT, "serve", job, "--port") as (port, process),
                httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=600) as client,
            ):
                print(f"{job.stem}: {process.memory_info().rss / 1e6:.0f} MB at the start", flush=True)
                if job.stem == "films":
                    beside_the_largest(client, {"userId": 1}, top=100)
                    continue
                beside_the_largest(client, house)
                wrong_requests(client, house)
                registry = Registry(str(folder / ".refit"), job.stem)
                swaps(client, registry, house, arguments.swaps, lambda process=process: process.memory_info().rss / 1e6)


if __name__ == "__main__":
    main()
