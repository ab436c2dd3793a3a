"""The program of the container in which test_dask.py runs its jobs. One process runs them all, to import TFX once."""

import contextlib
import json
import logging
import os
import sys
import threading
from pathlib import Path

import distributed
from apache_beam.runners.dask.dask_runner import DaskRunner

from refit_pipelines.job.config import Job
from refit_pipelines.runner.run import run_job

SCHEDULER = "tcp://scheduler:8786"


def disk_use():
    """Of the folders that this user can write, but for Numba's cache."""
    total = 0
    for top in ("/tmp", "/var/tmp", Path.home()):
        for folder, _, names in os.walk(top):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    total += os.lstat(os.path.join(folder, name)).st_size
    return total


@contextlib.contextmanager
def disk_peaks():
    """For each step, the most bytes that the run has added to the disk."""
    peaks, current, done, before = {}, ["start"], threading.Event(), disk_use()

    def look():
        peaks[current[0]] = max(peaks.get(current[0], 0), disk_use() - before)

    def follow(record):
        look()
        current[0] = getattr(record, "started", current[0])
        return True

    def watch():
        while not done.wait(0.1):
            look()

    logger = logging.getLogger("refit")
    logger.setLevel(logging.INFO)
    logger.addFilter(follow)
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
        logger.removeFilter(follow)


def die_in_a_task(bucket):
    """On each worker. The first that is asked to write examples ends on the spot, with all that it holds."""
    from refit_components.data.splits import SplitAssigner
    from refit_components.runtime.storage import Store

    real = SplitAssigner.assign

    def assign(*arguments):
        if Store(bucket).create("died", b""):
            os._exit(9)
        return real(*arguments)

    SplitAssigner.assign = assign


def main(bucket, runs):
    run_pipeline, pipelines = DaskRunner.run_pipeline, []
    DaskRunner.run_pipeline = lambda *arguments: pipelines.append(1) or run_pipeline(*arguments)
    beam = {
        "runner": "apache_beam.runners.dask.dask_runner.DaskRunner",
        "dask_client_address": SCHEDULER,
        "temp_location": f"{bucket}/tmp",
    }
    client = distributed.Client(SCHEDULER, timeout=300, set_as_default=False)
    client.wait_for_workers(2, timeout=300)
    for name, run in runs.items():
        found = {}
        if run["compared"]:
            found["local"] = run_job(Job(**run["job"]), ".", f"{bucket}/local", as_of=run["as_of"]).as_dict()
        if run["loses_a_worker"]:
            client.run(die_in_a_task, bucket)
        pipelines.clear()
        with disk_peaks() as peaks:
            found["dask"] = run_job(Job(**run["job"], beam=beam), ".", f"{bucket}/dask", as_of=run["as_of"]).as_dict()
        print("RESULT", json.dumps([name, found | {"pipelines": len(pipelines), "disk": peaks}]), flush=True)


main(sys.argv[1], json.loads(sys.argv[2]))
