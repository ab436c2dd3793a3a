"""`python killer.py JOB` starts the job again and again, each time killed one step later, then twice at once.

It imports TFX once and forks for each run. It prints what it saw as JSON lines.
"""

import json
import logging
import os
import signal
import sys

import refit_pipelines.runner.tfx_runners  # noqa: F401
from refit_pipelines.cli import main
from refit_pipelines.registry.registry import Registry

JOB = sys.argv[1]
STEPS = ("plan", "screen", "ingest", "statistics", "schema", "checks", "slots", "train", "evaluate", "commit")


class Killer(logging.Handler):
    """Kills at the end of a step, when its files are written but TFX has not yet heard of them."""

    def __init__(self, step, trace):
        super().__init__()
        self.step, self.trace = step, trace

    def emit(self, record):
        if "started" in vars(record):
            os.write(self.trace, f"{record.started} ".encode())
        if self.step and vars(record).get("finished") == self.step:
            os.kill(os.getpid(), signal.SIGKILL)


def start(*options, kill_in=None):
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        os.dup2(2, 1)
        logging.getLogger("refit").addHandler(Killer(kill_in, write))
        try:
            main(["run", JOB, *options])
        except SystemExit as stop:
            os._exit(stop.code)
    os.close(write)
    return child, read


def finish(child, trace):
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    registry = Registry(os.path.join(os.path.dirname(JOB), ".refit"), "job")
    served = [
        name for name in registry.store.names("serving") if registry.store.exists(f"serving/{name}/saved_model.pb")
    ]
    statuses = [record.status for record in registry.records()]
    steps = os.read(trace, 1000).decode().split()[1:]
    print(json.dumps({"code": code, "steps": steps, "statuses": statuses, "served": served}), flush=True)


for run in [start(), start()]:
    finish(*run)
for step in STEPS:
    finish(*start("--set", "model.trees=21", kill_in=step))
finish(*start("--set", "model.trees=21"))
