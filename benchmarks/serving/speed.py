"""One row at a time on Adult: the Python model, `refit serve` beside FastAPI with LightGBM, and the server's memory."""

from __future__ import annotations

import argparse
import collections
import contextlib
import itertools
import json
import os
import re
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import yaml

from benchmarks import real_data

REFIT = Path(sys.executable).with_name("refit")
PARTS = ("python", "peer", "memory")


def python_model(job: Path, saved_model: str, frame: pd.DataFrame, rounds: int = 2000) -> None:
    """The three calls take turns, on a new row each round."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    import refit_pipelines

    model, module = refit_pipelines.load(job), tf.saved_model.load(saved_model)
    signature, seconds = module.signatures["from_columns"], collections.defaultdict(list)
    specs = signature.structured_input_signature[1]
    for index, row in enumerate(frame[:rounds].to_dict("records")):
        tensors = {name: tf.constant([row[name]], spec.dtype) for name, spec in specs.items()}
        calls = {
            "the bare SavedModel": (lambda inputs: signature(**inputs), tensors),
            "predict(dict)": (model.predict, row),
            "predict(DataFrame)": (model.predict, frame[index : index + 1]),
        }
        for name, (call, argument) in calls.items():
            start = time.perf_counter()
            call(argument)
            seconds[name].append(time.perf_counter() - start)
    medians = {name: np.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:20} {1000 * median:5.2f} ms  {median / medians['the bare SavedModel']:.2f}x")


@contextlib.contextmanager
def started(*command: str | Path) -> Iterator[tuple[int, psutil.Process]]:
    """A server that is told its port by a last argument. It yields once the server listens."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*command, str(port)]) as process:
        try:
            while True:
                assert process.poll() is None, command
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def load(port: int, bodies: Sequence[bytes], requests: int, clients: int) -> tuple[float, list[float]]:
    """The seconds in all, and of each request. Each client keeps its connection, and asks again once answered."""
    head = b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    waiting, latencies, sent, received = itertools.islice(itertools.cycle(bodies), requests), [], {}, {}

    def send(connection: socket.socket) -> None:
        if body := next(waiting, None):
            sent[connection], received[connection] = time.perf_counter(), b""
            connection.sendall(head % len(body) + body)

    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        start = time.perf_counter()
        for _ in range(clients):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ)
            send(connection)
        while len(latencies) < requests:
            for connection in (key.fileobj for key, _ in selector.select()):
                more = connection.recv(1 << 16)
                assert more, "The server closed a connection."
                received[connection] += more
                headers, blank, body = received[connection].partition(b"\r\n\r\n")
                if blank and len(body) == int(re.search(rb"content-length: (\d+)", headers)[1]):
                    assert headers.startswith(b"HTTP/1.1 200"), body
                    latencies.append(time.perf_counter() - sent[connection])
                    send(connection)
        return time.perf_counter() - start, latencies


def beside_the_peer(
    job: Path, table: Path, bodies: Sequence[bytes], requests: int, workers: int, turns: int = 3
) -> None:
    peer = (sys.executable, Path(__file__).with_name("fastapi_peer.py"), table)
    with started(REFIT, "serve", job, f"--workers={workers}", "--port") as (ours, _), started(*peer) as (theirs, _):
        ports = {"refit serve": ours, "FastAPI and LightGBM": theirs}
        for port in ports.values():
            load(port, bodies, 200, 16)
        for clients in (1, 16):
            runs = collections.defaultdict(list)
            for _, (name, port) in itertools.product(range(turns), ports.items()):
                runs[name].append(load(port, bodies, requests // turns, clients))
            for name, own in runs.items():
                seconds, latencies = sum(total for total, _ in own), np.concatenate([each for _, each in own])
                median, p99 = 1000 * np.percentile(latencies, [50, 99])
                rate = len(latencies) / seconds
                print(f"{clients} at a time, {name:21} {rate:5,.0f} a second, median {median:.1f} ms, p99 {p99:.1f} ms")


def in_a_loop(table: Path, frame: pd.DataFrame, rounds: int = 2000) -> None:
    """LightGBM's default trees, with no HTTP, on one-row DataFrames that are ready."""
    import lightgbm

    rows = pd.read_csv(table)
    categories = {name: pd.CategoricalDtype(rows[name].unique()) for name in frame.select_dtypes(exclude="number")}
    model = lightgbm.LGBMClassifier(verbose=-1).fit(rows[list(frame)].astype(categories), rows["income"])
    typed = frame.astype(categories)
    frames = [typed[index : index + 1] for index in range(rounds)]
    start = time.perf_counter()
    for one in frames:
        model.booster_.predict(one, num_threads=1)
    print(f"LightGBM in a loop {rounds / (time.perf_counter() - start):5,.0f} a second")


def memory(job: Path, bodies: Sequence[bytes], requests: int) -> None:
    with started(REFIT, "serve", job, "--log-requests", job.with_name("log"), "--port") as (port, process):
        for tenth in range(1, 11):
            load(port, bodies, requests // 10, 8)
            print(f"after {tenth * requests // 10:7,} requests: {process.memory_info().rss / 1e6:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    real_data.add_option(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--requests", type=int, default=3000, help="for each server and number of clients")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--memory-requests", type=int, default=100_000)
    parser.add_argument("--folder", type=Path, help="keeps the trained model for the next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, example = arguments.folder or Path(scratch), Path(__file__).parents[2] / "pipelines/examples/adult.yaml"
        if not (job := folder / example.name).exists():
            folder.mkdir(exist_ok=True)
            (folder / "data").symlink_to(arguments.data.absolute())
            shutil.copy(example, job)
        record = json.loads(subprocess.check_output([REFIT, "run", job, "--json"], stderr=subprocess.DEVNULL))
        reading = {"names": yaml.safe_load(job.read_text())["data"]["columns"], "skipinitialspace": True}
        pd.read_csv(folder / "data/adult/adult.data.gz", **reading).to_csv(table := folder / "train.csv", index=False)
        frame = pd.read_csv(folder / "data/adult/adult.test.gz", skiprows=1, **reading).drop(columns="income")
        bodies = [json.dumps({"rows": [row]}).encode() for row in frame.to_dict("records")]
        if "peer" in arguments.parts:
            beside_the_peer(job, table, bodies, arguments.requests, arguments.workers)
            in_a_loop(table, frame)
        if "memory" in arguments.parts:
            memory(job, bodies, arguments.memory_requests)
        if "python" in arguments.parts:
            python_model(job, record["saved_model"], frame)


if __name__ == "__main__":
    main()
