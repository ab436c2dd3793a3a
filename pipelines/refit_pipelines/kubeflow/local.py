"""`--runner kubeflow-local`: the compiled pipeline under `kfp.local`, each step in a process of its own."""

from __future__ import annotations

import collections
import json
import logging
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from refit_components.runtime import progress
from refit_models.core.errors import InputError
from refit_pipelines.kubeflow.compiler import pipeline_yaml
from refit_pipelines.kubeflow.placement import Placement
from refit_pipelines.kubeflow.step import LOCAL_RUN
from refit_pipelines.runner.run import RunArguments


def run_kubeflow_local(run: RunArguments) -> None:
    """Compiles the job and runs it in a driver process, whose steps' progress is shown as this process's own."""
    python, work = driver_python(), run.work
    package, artifacts = work / "pipeline.yaml", work / "kubeflow"
    placement = Placement(run.job, run.root, run.folder, run.folder)
    package.write_text(pipeline_yaml(placement, "python"), encoding="utf-8")
    shutil.rmtree(artifacts, ignore_errors=True)
    options = {
        "prepared": str(work),
        "checkpoint_dir": str(work / "checkpoints"),
        "started": run.started,
        "workers": run.workers,
    }
    # Each step runs `python3`, which must be this interpreter and not the driver's.
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    with subprocess.Popen(
        [python, "-u", str(Path(__file__).with_name("local_driver.py")), str(package), str(artifacts)],
        env=os.environ | placement.modules.as_environment() | {LOCAL_RUN: json.dumps(options), "PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as driver:
        tail: collections.deque[str] = collections.deque(maxlen=60)
        refusal = None
        for line in driver.stdout or ():
            record = progress.from_line(line)
            if record is None:
                tail.append(line)
                print(line, end="", file=sys.stderr)
            elif record.levelno >= logging.ERROR:
                refusal = record.getMessage()
            else:
                progress.LOGGER.handle(record)
    if driver.returncode:
        raise InputError(refusal) if refusal else RuntimeError(f"kfp.local failed:\n{''.join(tail)}")


def driver_python() -> str:
    """The interpreter for the driver, which needs `kfp.local`. The steps run in this one in any case."""
    if tuple(map(int, metadata.version("kfp").split(".")[:2])) >= (2, 16):
        return sys.executable
    beside = Path(sys.prefix, "kfp-local")
    if not (beside / "bin" / "python").exists():
        raise InputError(
            "--runner kubeflow-local needs kfp 2.16, which cannot share an environment with TFX 1.16. Install it "
            f"beside: {sys.executable} -m venv {beside} && {beside}/bin/pip install 'kfp==2.16.*'"
        )
    return str(beside / "bin" / "python")
