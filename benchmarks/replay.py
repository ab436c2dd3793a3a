"""Replays two real data sets night by night, with one poisoned span and one broken one.

    python benchmarks/replay.py

Each job is warm-started, and has a twin that trains from nothing on the same good nights. A spoiled file is delivered
again, whole, before the next night. Exits 1 if a spoiled span gets through, or if nothing is promoted after one.
"""

import argparse
import logging
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import real_data

from refit_components.evaluation.results import Evaluation
from refit_components.runtime.progress import LOGGER
from refit_models.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.runner.run import run_job
from refit_pipelines.terminal.display import terminal


@dataclass
class Story:
    job: dict
    spans: dict[str, pd.DataFrame]
    """By the file's stem, oldest first."""
    first: str
    poisoned: str
    shuffled_column: str
    broken: str
    lost_column: str


def retail(data: Path) -> Story:
    lines = pd.read_csv(next((data / "online-retail").glob("*.csv*")), dtype=str)
    months = dict(list(lines.groupby(pd.to_datetime(lines["InvoiceDate"]).dt.strftime("%Y-%m"))))
    del months["2011-12"]  # nine days
    job = {
        "name": "retail",
        "data": {
            "train": "{YYYY}-{MM}.csv",
            "where": "Quantity > 0",
            "time": "InvoiceDate",
            "holdout": "28d",
            "half_life": "60d",
        },
        "model": {
            "kind": "wals",
            "row": "CustomerID",
            "column": "StockCode",
            "value": "Quantity",
            "never_recommend": ["POST", "DOT", "C2", "M", "BANK CHARGES"],
        },
        "slices": ["Country"],
    }
    return Story(job, months, "2011-03", "2011-06", "StockCode", "2011-08", "Quantity")


def taxi(data: Path) -> Story:
    """Half a year to a span: a month has only some 400 trips."""
    trips = pd.read_csv(next((data / "chicago-taxi").glob("*.csv*")), dtype=str)
    trips["big_tip"] = np.where(trips.pop("tips").astype(float) > 0.2 * trips["fare"].astype(float), "yes", "no")
    started = pd.to_datetime(trips["trip_start_timestamp"].astype(int), unit="s")
    halves = started.dt.year.astype(str) + np.where(started.dt.month <= 6, "-01", "-07")
    job = {
        "name": "taxi",
        "data": {"train": "{YYYY}-{MM}.csv", "time": "trip_start_timestamp", "holdout": "90d"},
        "model": {"kind": "gbdt", "label": "big_tip"},
        "slices": ["payment_type"],
    }
    return Story(job, dict(list(trips.groupby(halves))), "2013-07", "2014-01", "big_tip", "2015-01", "trip_miles")


class TrainClock(logging.Handler):
    """The CPU seconds of the last Train step, export included. Unlike wall time, a busy machine hardly moves them."""

    seconds = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "started", None) == "train":
            self.seconds = -time.process_time()
        elif getattr(record, "finished", None) == "train":
            self.seconds += time.process_time()


def run(job: dict, folder: Path, warm: bool) -> tuple[dict, dict, float]:
    """The record, each model's primary metric and the Train step's CPU seconds."""
    settings = Job.model_validate(job | {"model": job["model"] | {"warm_start": warm}})
    newest = max(path.stem for path in folder.glob("*.csv"))
    LOGGER.addHandler(clock := TrainClock())
    try:
        record = run_job(settings, str(folder), str(folder / ("warm" if warm else "cold")), as_of=f"{newest}-28")
    finally:
        LOGGER.removeHandler(clock)
    measured = Evaluation.read(Path(record["saved_model"]).with_name("evaluation")).measurements
    return record, {model: found[measured.primary].value for model, found in measured.estimates.items()}, clock.seconds


def delivered(story: Story, span: str) -> tuple[str, pd.DataFrame]:
    rows = story.spans[span]
    if span == story.poisoned:
        shuffled = np.random.default_rng(0).permutation(rows[story.shuffled_column])
        return "poisoned", rows.assign(**{story.shuffled_column: shuffled})
    return ("broken", rows.drop(columns=story.lost_column)) if span == story.broken else ("good", rows)


def replay(story: Story, folder: Path, say) -> bool:
    folder.mkdir(parents=True)
    registry = Registry(str(folder / "warm"), story.job["name"])
    held, recovered, pairs, notes = True, True, [], []
    say(f"\n## {story.job['name']}\n")
    say("| Span | Data | Verdict | In service | Candidate | Champion | Baseline | Cold | Train, s | Cold, s |")
    say("| --- " * 10 + "|")
    for span, whole in story.spans.items():
        if span >= story.first:
            condition, rows = delivered(story, span)
            rows.to_csv(folder / f"{span}.csv", index=False)
            before, values, seconds, cold_seconds = registry.state().published, {}, None, None
            try:
                record, values, seconds = run(story.job, folder, warm=True)
                verdict, reasons = f"{record['version']} {record['status']}", record["reasons"]
            except InputError as error:
                verdict, reasons = "stopped", [str(error).replace(f"{folder}/", "")]
            after = registry.state().published
            if condition != "good":
                held, recovered = held and recovered and after == before, False
            elif before and values:
                recovered |= after != before
                _, cold, cold_seconds = run(story.job, folder, warm=False)
                values["cold"] = cold["candidate"]
                pairs.append((values["candidate"], values["cold"], values["baseline"], seconds, cold_seconds))
            if after == before:
                notes.append(f"- {span}: {' '.join(reasons)}")
            cells = [_number(values.get(model), 4) for model in ("candidate", "champion", "baseline", "cold")]
            cells += [_number(seconds, 1), _number(cold_seconds, 1)]
            say(f"| {span} | {condition} | {verdict} | {after[-1] if after else 'none'} | {' | '.join(cells)} |")
        whole.to_csv(folder / f"{span}.csv", index=False)
    say("\n" + "\n".join(notes))
    if pairs:
        warm, cold, baseline, seconds, cold_seconds = map(statistics.mean, zip(*pairs, strict=True))
        say(
            f"\nMeans of {len(pairs)} nights: warm {warm:.4f} in {seconds:.1f} s, cold {cold:.4f} in "
            f"{cold_seconds:.1f} s, baseline {baseline:.4f}."
        )
    say(f"Both spoiled spans were stopped, and a promotion followed each: {'yes' if held and recovered else 'NO'}.")
    return held and recovered


def _number(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def main() -> None:
    stories = {"taxi": taxi, "retail": retail}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    real_data.add_option(parser)
    parser.add_argument("--only", choices=stories)
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the registries and their reports")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, terminal() as screen:
        folder = (arguments.folder or Path(scratch)).resolve()
        passed = [
            replay(story(arguments.data), folder / name, lambda line: print(line, file=screen.stdout, flush=True))
            for name, story in stories.items()
            if arguments.only in (None, name)
        ]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
