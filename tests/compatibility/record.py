"""`python -m tests.compatibility.record FOLDER` stores a tiny registry of each kind, as this release writes it.

Run it into a new folder when a stored format changes. The folders of earlier releases stay as they are.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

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
}


def record(kind, target):
    rows, data, model = JOBS[kind]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows.to_csv(folder / "rows.csv", index=False)
        rows[:5].to_csv(
            folder / "input", index=False, **({"columns": ["source"], "header": False} if "source" in rows else {})
        )
        job = write_job(folder, data={"train": "rows.csv", **data}, model={"kind": kind, **model})
        assert refit("run", job, "--json").json["status"] == "promoted"
        refit("hold", job)
        refit("resume", job)
        refit("predict", job, "--input", folder / "input", "--output", folder / "answers.jsonl")
        (folder / "history.json").write_text(refit("history", job, "--json").stdout.replace(name, "FOLDER"))
        # What a run or `refit report` makes again, and TensorBoard's files, which name the machine.
        for part in ("work", "serving"):
            shutil.rmtree(folder / ".refit/job" / part)
        for path in [*folder.rglob("events.out.*"), *folder.rglob("report.html")]:
            path.unlink()
        for path in folder.rglob("job.json"):
            path.write_text(path.read_text().replace(name, "FOLDER"))
        shutil.make_archive(str(target / kind), "zip", folder)


if __name__ == "__main__":
    for kind in sys.argv[2:] or JOBS:
        record(kind, Path(sys.argv[1]).absolute())
