"""`python -m tests.compatibility.record_release FOLDER` records what a release promises, beside `record`'s registries.

- `surface.yaml`: commands, job keys, Python names, stored paths, record fields and SavedModel signatures.
- `interrupted/KIND.zip`: a job, its data, a checkpoint from mid-training, and the result of an uninterrupted run.
- `compiled/*.yaml`: those jobs as Kubeflow pipelines, and the trees' job with workers and for Vertex AI.

Run it once, on the release's own code, into a new folder. The folders of earlier releases stay as they are.
"""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

os.environ["NO_GCE_CHECK"] = "true"  # or Google's libraries ask a cloud metadata address for credentials

import yaml

from tests.cli import refit, write_job
from tests.compatibility import runs, surface
from tests.compatibility.record import JOBS

MODELS = {
    "gbdt": {"trees": 20, "early_stopping": False},
    "embedding": {"epochs": 8, "early_stopping": False},
    "wals": {"max_sweeps": 8},
    "transformer": {"steps": 120, "evaluate_every_steps": 40, "precision": "float32", "beam_size": 1},
}
INTERRUPTED_AT = {"gbdt": "round 10", "embedding": "epoch 4", "wals": "sweep 4", "transformer": "step 90"}
SLICES = {"gbdt": ["Region"], "embedding": ["Region"]}

OTHER_PATHS = [
    # In installed scripts and in users' TFX pipelines.
    "refit_pipelines.cli.main",
    *(f"refit_components.trainers.{kind}.run_fn" for kind in runs.KINDS),
    # Callers of the exported functions have to make or catch these.
    "refit_models.core.errors.InputError",
    "refit_models.embedding.descent.Checkpoints",
    *(
        f"refit_models.slots.{name}"
        for name in ("LabelledRows", "SlotLayout", "SlotRows", "SlotTensors", "SparseRows", "SparseSlot")
    ),
]


class Interrupted(BaseException):
    """Passes the pipeline's handlers of errors, as a kill would."""


def write_inputs(kind, folder):
    rows, data, model = JOBS[kind]
    folder.mkdir()
    half = len(rows) // 2
    for span, part in enumerate((rows[:half], rows[half:]), 1):
        part.to_csv(folder / f"day-{span}.csv", index=False)
    model = {"kind": kind, **model, **MODELS[kind]}
    return write_job(folder, data={"train": "day-{SPAN}.csv", **data}, model=model, slices=SLICES.get(kind, []))


def interrupt(job, message):
    """Runs a job up to a progress message. Each message moves the clock by an hour, so a checkpoint is always due."""
    monotonic, hours = time.monotonic, 0

    def listener(record):
        nonlocal hours
        hours += "done" in vars(record)
        if record.getMessage().split(",")[0] == message:
            raise Interrupted

    clock = mock.patch("time.monotonic", lambda: monotonic() + 3600 * hours)
    with clock, runs.listening(listener), contextlib.suppress(Interrupted):
        refit("run", job)
        raise AssertionError(f"Training never came to {message}.")


def record_kind(kind, scratch, target):
    """Stores the kind's archive, and returns its part of the surface."""
    job = write_inputs(kind, scratch / f"{kind}-whole")
    first = refit("run", job, "--json").json
    expected = runs.result(first)
    stored = surface.stored_by(job, [first, *runs.later_records(job, kind)])

    folder = scratch / kind
    job = write_inputs(kind, folder)
    interrupt(job, INTERRUPTED_AT[kind])
    shutil.move(runs.checkpoint_folder(job), folder / "checkpoints")
    shutil.rmtree(folder / ".refit")
    (folder / "uninterrupted.json").write_text(json.dumps(expected))
    shutil.make_archive(str(target / "interrupted" / kind), "zip", folder)
    return stored


def compile_job(job, output, *options):
    places = {"root": f"{runs.VOLUME}/.refit", "data": runs.VOLUME, "volumes": json.dumps({runs.VOLUME: "claim"})}
    settings = [word for key, value in places.items() for word in ("--set", f"kubeflow.{key}={value}")]
    output.parent.mkdir(exist_ok=True)
    refit("compile", job, "--image", "refit:1", "--output", output, *settings, *options)


def paths_in(pipelines):
    """Refit's dotted paths in compiled pipelines."""
    text = "".join(path.read_text() for path in pipelines).replace(" import ", ".")
    return re.findall(rf"\b(?:{'|'.join(surface.PACKAGES)})(?:\.\w+)+", text)


def record(target):
    compiled = target / "compiled"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        kinds = {kind: record_kind(kind, scratch, target) for kind in runs.KINDS}
        for kind in runs.KINDS:
            compile_job(scratch / kind / "job.yaml", compiled / f"{kind}.yaml")
        compile_job(scratch / "gbdt/job.yaml", compiled / "workers.yaml", "--set", "kubeflow.workers=2")
        compile_job(scratch / "gbdt/job.yaml", compiled / "vertex.yaml", "--target", "vertex")
    paths = sorted({*paths_in([compiled / "gbdt.yaml", compiled / "vertex.yaml"]), *OTHER_PATHS})
    described = {
        "commands": surface.commands(),
        "console scripts": surface.console_scripts(),
        "job keys": surface.job_keys(),
        "exported names": surface.python_names(surface.exported_names()),
        "stored paths": surface.python_names(paths),
        "kinds": kinds,
    }
    text = yaml.safe_dump(described, default_flow_style=None, sort_keys=False, width=116, allow_unicode=True)
    (target / "surface.yaml").write_text(text, encoding="utf-8")
    assert not (dead := set(paths) - described["stored paths"].keys()), f"These paths lead nowhere: {dead}"


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
