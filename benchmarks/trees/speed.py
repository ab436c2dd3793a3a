"""Fit time, prediction time, log loss and peak memory of Refit's trees beside LightGBM, XGBoost and CatBoost.

Every library grows 100 rounds of depth 6 with 255 bins, a learning rate of 0.1 and l2 = 1, with no sampling. With
`--defaults`, only the rounds and the depth are set, and each library also runs with its other way of sampling rows.
Each runs in a process of its own, after a small fit that loads its code. Binning is part of the fit.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse

from benchmarks import real_data, serial

LIBRARIES = ["refit", "lightgbm", "xgboost", "catboost"]
OTHER_SAMPLING = {
    "refit-exact": {"gradient_sampling": 1},
    "lightgbm-goss": {"data_sample_strategy": "goss"},
    "xgboost-subsample": {"subsample": 0.2},
    "catboost-exact": {"bootstrap_type": "No"},
}
SHAPES = {  # rows, columns, and how many of those have few values
    "dense": (1_000_000, 28, 0),
    "mixed": (800_000, 40, 24),
    "narrow": (3_000_000, 8, 2),
    "wide": (250_000, 150, 30),
}


def dense_set(rows: int, columns: int = 28, with_few_values: int = 0) -> tuple:
    """Normal features; the label's logit has linear, product and step terms. The last columns are flags and grades."""
    random = np.random.default_rng(0)
    x = random.standard_normal((rows + 100_000, columns), np.float32)
    for column in range(columns - with_few_values, columns):
        x[:, column] = x[:, column] > 1 if column % 2 else np.round(x[:, column] * (1 + column % 3))
    linear = min(columns, 20)
    logit = x[:, :linear] @ random.normal(0, 0.3, linear).astype(np.float32)
    logit += x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + (x[:, 3] > 0.5) * x[:, 4] + np.abs(x[:, 5]) - 0.8
    return x, (random.logistic(size=len(x)) < logit).astype(np.int32), rows


def sparse_set(rows: int, ids: int) -> tuple:
    """40 draws a row from `ids` ids with Zipf-like frequencies, each with a value; the commonest 300 carry signal."""
    random = np.random.default_rng(0)
    total = rows + 50_000
    columns = (np.exp(random.uniform(np.log(10), np.log(ids + 10), 40 * total)) - 10).astype(np.int32)
    values = random.exponential(size=len(columns)).astype(np.float32)
    x = scipy.sparse.csr_matrix((values, columns, np.arange(total + 1) * 40), (total, ids))
    x.sum_duplicates()
    logit = x @ (random.normal(0, 0.7, ids) * (np.arange(ids) < 300))
    return x, (random.logistic(size=total) < logit - np.median(logit)).astype(np.int32), rows


def letter_set(data: Path) -> tuple:
    table = np.loadtxt(data / "letter" / "letter-recognition.data", str, delimiter=",")
    return table[:, 1:].astype(np.float32), np.unique(table[:, 0], return_inverse=True)[1].astype(np.int32), 16_000


def make_model(name: str, rounds: int, threads: int, defaults: bool) -> object:
    library = name.partition("-")[0]
    if library == "refit":
        from refit_models.gbdt import BoostedTreesClassifier

        model = BoostedTreesClassifier(trees=rounds, max_depth=6, threads=threads)
        alike = {"learning_rate": 0.1, "early_stopping": False, "gradient_sampling": 1}
    elif library == "lightgbm":
        from lightgbm import LGBMClassifier

        model = LGBMClassifier(n_estimators=rounds, max_depth=6, n_jobs=threads, verbose=-1)
        alike = {"num_leaves": 64, "reg_lambda": 1}
    elif library == "xgboost":
        from xgboost import XGBClassifier

        model = XGBClassifier(n_estimators=rounds, max_depth=6, n_jobs=threads)
        alike = {"learning_rate": 0.1, "max_bin": 255}
    else:
        from catboost import CatBoostClassifier

        model = CatBoostClassifier(rounds, depth=6, thread_count=threads, verbose=0, allow_writing_files=False)
        alike = {"learning_rate": 0.1, "l2_leaf_reg": 1, "border_count": 254, "bootstrap_type": "No"}
    return model.set_params(**OTHER_SAMPLING.get(name, {}) if defaults else alike)


class PeakMemory(threading.Thread):
    """Samples the resident memory, from its start until `stop`."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.process, self.stopped = psutil.Process(), threading.Event()
        self.first = self.peak = self.process.memory_info().rss
        self.start()

    def run(self) -> None:
        while not self.stopped.wait(0.01):
            self.peak = max(self.peak, self.process.memory_info().rss)

    def stop(self) -> dict:
        self.stopped.set()
        return {"fit adds, MB": (self.peak - self.first) >> 20, "process, MB": self.peak >> 20}


def measure(library: str, folder: Path, rows: int, rounds: int, threads: int, defaults: bool) -> dict:
    from sklearn.metrics import log_loss

    sparse, y = (folder / "x.npz").exists(), np.load(folder / "y.npy")
    x = scipy.sparse.load_npz(folder / "x.npz") if sparse else np.load(folder / "x.npy")
    train, test = x[:rows], x[rows:]
    del x
    warm_up = make_model(library, 2, threads, defaults)
    if library == "refit" and defaults:  # the kernels that only a large table uses
        warm_up.set_params(gradient_sampling=0.5, pruning="post")
    elif library.startswith("refit"):
        warm_up.set_params(pruning="post")
    for model in (warm_up, make_model(library, 2, threads, defaults)):
        model.fit(train[:70_000], y[: min(rows, 70_000)]).predict_proba(test[:10])
    memory, model = PeakMemory(), make_model(library, rounds, threads, defaults)
    fit_seconds, serial_share = serial.timed(lambda: model.fit(train, y[:rows]), threads)
    fitted, peaks = time.perf_counter(), memory.stop()
    model.predict_proba(train)
    seconds = {"fit, s": round(fit_seconds, 2), "predict, s": round(time.perf_counter() - fitted, 3)}
    seconds |= {"serial": round(serial_share, 3)} if library.startswith("refit") else {}
    return {**seconds, "log loss": round(log_loss(y[rows:], model.predict_proba(test)), 4), **peaks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=[*SHAPES, "sparse", "letter"])
    real_data.add_option(parser, required=False)
    parser.add_argument("--rows", type=int, help="default: as in SHAPES, or 50,000 sparse")
    parser.add_argument("--ids", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--libraries", nargs="+", choices=[*LIBRARIES, *OTHER_SAMPLING])
    parser.add_argument("--defaults", action="store_true")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        sizes = arguments.rows, arguments.rounds, arguments.threads, arguments.defaults
        print(json.dumps(measure(arguments.libraries[0], arguments.measure, *sizes)))
        return
    if arguments.set == "letter" and not arguments.data:
        parser.error("letter needs --data")
    x, y, rows = {
        "sparse": lambda: sparse_set(arguments.rows or 50_000, arguments.ids),
        "letter": lambda: letter_set(arguments.data),
    }.get(arguments.set, lambda: dense_set(arguments.rows or SHAPES[arguments.set][0], *SHAPES[arguments.set][1:]))()
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/y.npy", y)
        if scipy.sparse.issparse(x):
            scipy.sparse.save_npz(f"{folder}/x.npz", x, compressed=False)
        else:
            np.save(f"{folder}/x.npy", x)
        for library in arguments.libraries or [*LIBRARIES, *(OTHER_SAMPLING if arguments.defaults else ())]:
            options = [
                "--measure",
                folder,
                f"--rows={rows}",
                f"--rounds={arguments.rounds}",
                f"--threads={arguments.threads}",
                *(["--defaults"] if arguments.defaults else []),
            ]
            print(f"{library:17}", end=" ", flush=True)
            again = (sys.executable, "-m", __spec__.name)
            subprocess.run([*again, arguments.set, *options, "--libraries", library], check=True)


if __name__ == "__main__":
    main()
