"""Times whole runs, each in a new process and so with its imports, and measures each step's peak memory.

    python -m benchmarks.pipeline.speed [CASE...]

small   10,000 rows with default settings
script  1M rows, beside a pandas and LightGBM script
stock   the same, and the stock TFX pipeline
rows    the same at 1M and at 10M rows
spans   the steps before training, cold and with one new span in a window of 30
wide    1,000 columns
ids     a log with 1M users
"""

import argparse
import atexit
import importlib
import json
import logging
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import refit_pipelines
from benchmarks.pipeline import data as pipeline_data

HERE = Path(__file__).parent


class Peaks(logging.Handler):
    """Gigabytes resident at the height of each step."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "started"):
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        elif hasattr(record, "finished"):
            kibibytes = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]
            self.found[record.finished] = int(kibibytes) * 1024 / 1e9


def measured_run(job: str) -> None:
    from refit_pipelines.cli import main

    logging.getLogger("refit").addHandler(peaks := Peaks())
    atexit.register(lambda: Path(job).with_name("peaks.json").write_text(json.dumps(peaks.found)))
    main(["run", job, "--json"])


def timed(title: str, *command: object) -> dict:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{title} failed:\n{done.stderr[-3000:]}")
    record = json.loads(done.stdout.splitlines()[-1]) | {"whole": time.perf_counter() - start}
    record["rest"] = record["whole"] - record["seconds"]["train"]
    print(f"{title}: {record['whole']:.1f} s, less training {record['rest']:.1f} s")
    print(f"  seconds  {listed(record['seconds'])}", flush=True)
    return record


def listed(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in values.items())


def refit(title: str, folder: Path, write, size: int) -> dict:
    folder = Path(tempfile.mkdtemp(dir=folder))
    model = write(csv := folder / "data/rows.csv", size)
    (job := folder / "job.yaml").write_text(json.dumps({"name": "job", "data": {"train": str(csv)}, "model": model}))
    record = timed(f"Refit, {title} ({csv.stat().st_size / 1e6:,.0f} MB)", "-m", __spec__.name, "--job", job)
    print(f"  peak GB  {listed(json.loads((folder / 'peaks.json').read_text()))}")
    print(f"  {record['status']}: {listed(record['metrics'])}", flush=True)
    return record | {"csv": csv}


def script(folder: Path, millions: int = 1) -> dict:
    ours = refit(f"{millions}M rows", folder, pipeline_data.table, millions * 10**6)
    theirs = timed("pandas and LightGBM", HERE / "stock.py", "pandas", ours["csv"], folder)
    print(f"Refit takes {ours['whole'] / theirs['whole']:.2f}x the script's time.")
    return ours


def stock(folder: Path) -> None:
    ours = script(folder)
    theirs = timed("Stock TFX", HERE / "stock.py", "tfx", ours["csv"], folder)
    print(f"Less training, Refit is {theirs['rest'] / ours['rest']:.1f}x as fast as stock TFX.")


def rows(folder: Path) -> None:
    small, large = script(folder), script(folder, 10)
    print(f"Ten times the rows take {large['whole'] / small['whole']:.1f}x the time.")


def spans(folder: Path, each: int = 100_000) -> None:
    """In this process, after the import, so that no work hides behind it."""
    importlib.import_module("refit_pipelines.runner.tfx_runners")

    model = pipeline_data.table(whole := folder / "spans/all.csv", 31 * each)
    header, *lines = whole.read_text().splitlines(keepends=True)
    data = {"train": "{SPAN}.csv", "window": 30}
    (job := whole.with_name("job.yaml")).write_text(json.dumps({"name": "job", "data": data, "model": model}))
    before = []
    for title, delivered in (("Cold", range(30)), ("One new span", [30])):
        for span in delivered:
            whole.with_name(f"{span}.csv").write_text("".join([header, *lines[span * each : (span + 1) * each]]))
        seconds = refit_pipelines.run(job)["seconds"]
        before.append(sum(seconds[step] for step in ("screen", "ingest", "statistics", "schema", "checks", "slots")))
        print(f"{title}: {before[-1]:.1f} s before training\n  seconds  {listed(seconds)}")
    print(f"One new span costs {before[1] / before[0]:.2f} of a cold run.")


def small(folder: Path) -> None:
    def write(path: Path, rows: int) -> dict:
        return {key: pipeline_data.table(path, rows)[key] for key in ("kind", "label")}

    for title in ("which fills Numba's cache", *["again"] * 3):
        refit(f"10,000 rows, {title}", folder, write, 10_000)


CASES = {
    "script": script,
    "small": small,
    "stock": stock,
    "rows": rows,
    "spans": spans,
    "wide": lambda folder: refit("100,000 rows of 1,000 columns", folder, pipeline_data.wide_table, 100_000),
    "ids": lambda folder: refit("5M lines of 1M users", folder, pipeline_data.log, 1_000_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES)[1:], metavar="CASE")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        measured_run(arguments.job)
    with tempfile.TemporaryDirectory() as folder:
        refit("300,000 rows, to fill Numba's cache", Path(folder), pipeline_data.table, 300_000)
        for case in arguments.cases:
            CASES[case](Path(folder))


if __name__ == "__main__":
    main()
