"""`python -m tests.compatibility.record FOLDER [NAME ...]` stores what a release writes, for later ones to open.

Each archive holds a tiny job: its data, its registry, and the history and answers that the release gave. Run this on
the release's own code, into a new folder. The folders of earlier releases stay as they are.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"  # or Google's libraries ask a cloud metadata address for credentials

import numpy as np
import pandas as pd
import scipy.sparse

from refit_models.wals import WALS
from tests.cli import refit, write_job
from tests.pipeline.shop import TYPES, orders

_RANDOM = np.random.default_rng(0)
_USERS = _RANDOM.integers(60, size=900)
_WORDS = {"red": "rot", "dog": "Hund", "cat": "Katze", "runs": "rennt", "big": "groß", "sees": "sieht"}
_SENTENCES = [_RANDOM.choice(list(_WORDS), 4) for _ in range(600)]
_TABLE = {"label": "returned", "exclude": ["Order"]}
_SMALL = {"width": 16, "heads": 2, "filter": 16, "encoder_layers": 1, "decoder_layers": 1, "vocabulary_size": 60}
JOBS = {
    "gbdt": (orders(900, 0), {"types": TYPES}, {**_TABLE, "trees": 15, "learning_rate": 0.3, "max_depth": 3}),
    "embedding": (orders(900, 0), {"types": TYPES}, {**_TABLE, "hidden": [8], "epochs": 8}),
    "wals": (
        pd.DataFrame({"user": _USERS, "item": _USERS % 4 * 20 + _RANDOM.integers(20, size=900)}),
        {},
        {"row": "user", "column": "item", "rank": 4},
    ),
    "transformer": (
        pd.DataFrame([{"source": " ".join(words), "target": " ".join(map(_WORDS.get, words))} for words in _SENTENCES]),
        {},
        {**_SMALL, "steps": 300, "warmup_steps": 20, "learning_rate": 0.02, "batch_tokens": 256, "dropout": 0},
    ),
    "keras": (orders(900, 0), {"types": TYPES}, {**_TABLE, "build": "taxi_model:build", "epochs": 8}),
}
"""For each kind: its rows, and what its job adds to the sections `data` and `model`."""
FOREIGN_CONFIG = {"label": "y"}


def run_once(kind, folder):
    rows, data, model = JOBS[kind]
    rows.to_csv(folder / "rows.csv", index=False)
    if kind == "keras":
        shutil.copy(Path(__file__).parents[2] / "pipelines/examples/taxi_model.py", folder)
    job = write_job(folder, data={"train": "rows.csv", **data}, model={"kind": kind, **model})
    assert refit("run", job, "--json").json["status"] == "promoted"
    refit("hold", job)
    refit("resume", job)


def run_on_spans(folder):
    """Trees on a time split, with a final fit. A new span makes version 2, which is then rolled back."""
    _, data, model = JOBS["gbdt"]
    rows = orders(1600, 0).sort_values("placed")
    rows[:5].to_csv(folder / "rows.csv", index=False)
    data = {"train": "day-{SPAN}.csv", "time": "placed", "holdout": "14d", **data}
    model = {"kind": "gbdt", **model, "monotone": {"unit price": "increasing"}}
    job = write_job(folder, data=data, model=model, slices=["Region"], gate={"auc": {"min": 0.6}})
    for span in (1, 2, 3, 4):
        rows[400 * (span - 1) : 400 * span].to_csv(folder / f"day-{span}.csv", index=False)
        if span >= 3:
            record = refit("run", job, "--json").json
    if record["status"] == "rejected":
        refit("promote", job, "--version", 2, "--reason", "to be rolled back")
    refit("rollback", job)


def push_foreign_model(folder):
    """A model that Refit did not train, which goes through ChampionResolver, Evaluator and RegistryPusher."""
    import tensorflow as tf

    from tests.extending import test_foreign as foreign

    foreign.ROWS[:5].to_csv(folder / "rows.csv", index=False)
    with tempfile.TemporaryDirectory() as scratch:
        pipeline = foreign.Pipeline(Path(scratch))
        model = pipeline.model(foreign.from_examples(lambda rows: {"p": tf.sigmoid(foreign.logits(rows))}))
        assert pipeline.night(model, FOREIGN_CONFIG)["status"] == "promoted"
        shutil.copytree(Path(scratch, "registry"), folder / ".refit")


def job_in(folder):
    """How the commands name the job of an unpacked archive. A user's own pipeline has no job file."""
    job = folder / "job.yaml"
    return (job if job.exists() else "mine", "--root", folder / ".refit")


def record_registry(name, folder):
    if name == "gbdt":
        run_on_spans(folder)
    elif name == "foreign":
        push_foreign_model(folder)
    else:
        run_once(name, folder)
    rows = pd.read_csv(folder / "rows.csv", dtype=str, keep_default_na=False)[:5]
    rows.to_csv(folder / "input", index=False, **({"columns": ["source"], "header": False} if "source" in rows else {}))
    refit("predict", *job_in(folder), "--input", folder / "input", "--output", folder / "answers.jsonl")
    (folder / "history.json").write_text(refit("history", *job_in(folder), "--json").stdout)
    anonymize(folder)


def anonymize(folder):
    """Takes out this machine's name and paths, and what a run makes again. The log's digests follow the files."""
    (registry,) = (folder / ".refit").iterdir()
    for part in ("work", "serving"):
        shutil.rmtree(registry / part, ignore_errors=True)
    for path in [*folder.rglob("events.out.*"), *folder.rglob("report.html"), *folder.rglob("*.pyc")]:
        path.unlink()
    for path in folder.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(bytes(folder), b"FOLDER"))
    for path in registry.glob("log/*.json"):
        event = json.loads(path.read_bytes())
        if version := event["record"]:
            files = {name: registry / "versions" / version["run"] / name for name in version["digests"]}
            version["digests"] = {
                name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items() if file.exists()
            }
            path.write_text(json.dumps(event, indent=1))
    for path in filter(Path.is_file, folder.rglob("*")):
        for trace in (tempfile.gettempdir(), sys.prefix, str(Path(__file__).parents[2])):
            assert trace.encode() not in path.read_bytes(), f"{path} holds {trace}"


def solver_matrix():
    return scipy.sparse.csr_matrix(np.fromfunction(lambda i, j: (i * j + i) % 5 * ((i + j) % 3 == 0), (30, 20)))


def record_solver(folder):
    """A WALS solver that was saved after four sweeps, its answers then, and its factors after two more."""
    settings = {"rank": 4, "regularization": 0.5, "row_weights": 2.0}
    solver = WALS(max_sweeps=4, **settings).fit(solver_matrix())
    solver.save(folder / "saved")
    np.savez(
        folder / "expected.npz",
        rows=solver.row_factors_,
        projected=solver.project_rows(solver_matrix()[:3]),
        later_rows=WALS(max_sweeps=6, **settings).fit(solver_matrix()).row_factors_,
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or [*JOBS, "foreign", "solver"]:
        with tempfile.TemporaryDirectory() as scratch:
            record_solver(Path(scratch)) if name == "solver" else record_registry(name, Path(scratch))
            shutil.make_archive(str(Path(sys.argv[1], name).absolute()), "zip", scratch)
