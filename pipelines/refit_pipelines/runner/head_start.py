"""Work for the other cores while one imports TFX: parsing large files, and starting the serving check.

The files are parsed by this module in a process of its own, which only fills the cache. ExampleGen then finds its first
two stages done. If anything goes wrong here, it does them itself and reports the cause.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE

from refit_components.evaluation.serving_check import SERVING_CHECK
from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_pipelines.job.config import Job

_WORTH_A_PROCESS = 16 << 20  # bytes of new files


@contextlib.contextmanager
def head_start(job: Job, plan: RunPlan, work: Path) -> Iterator[None]:
    """Around the import. `work` is the folder that holds the plan."""
    # Files that get features from logs are parsed together with those.
    new = [file.path for file in plan.files if file.digest not in plan.history.known_files and not plan.logs]
    if "tfx" in sys.modules or job.beam or sum(map(os.path.getsize, filter(os.path.isfile, new))) < _WORTH_A_PROCESS:
        SERVING_CHECK.start()
        yield
        return
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, cwd=work, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL) as process:

        def parse_and_start_the_check() -> None:
            process.communicate(job.to_json().encode())
            SERVING_CHECK.start()

        (meanwhile := threading.Thread(target=parse_and_start_the_check)).start()
        try:
            yield
            progress.advance(0, None, "reading the data")
            meanwhile.join()
        finally:
            process.kill()
            meanwhile.join()


def fill_cache(job: Job, plan: RunPlan) -> None:
    from refit_components.data.ingest.stages import typed_files
    from refit_components.runtime.stages import Workers, data_threads

    assert plan.cache
    typed_files(plan.request(job.data, job.model.roles(), job.sliced), plan.files, plan.cache, Workers(data_threads()))


if __name__ == "__main__":
    fill_cache(Job.model_validate_json(sys.stdin.read()), RunPlan.read(os.getcwd()))
