"""Backtests clean, real series: how calm is the gate, and how good is what it serves?

    python benchmarks/backtests.py [SERIES ...]

Beside the backtest's own three models stands a script that trains LightGBM with its defaults every night, on all the
final labels and without the dates. Exits 1 if over 3% of the nights ask for a person or stop, if a span is left out,
or if a series' served model is over 1% worse than always shipping, or worse than the script.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import real_data
from series import TUNED, UNSEEN, Series
from sklearn.metrics import log_loss, root_mean_squared_error

from refit_pipelines.backtest import backtest
from refit_pipelines.job.config import Job
from refit_pipelines.report.terminal import terminal

SERIES = TUNED | UNSEEN
DAY = pd.Timedelta(days=1)


def script_score(series: Series, night: str) -> float:
    """LightGBM's log loss or RMSE on the rows that follow a night."""
    rows, times, end = series.rows, series.times, pd.Timestamp(night) + DAY
    delay = series.job["data"].get("label_delay", "0d")
    final = rows[delay] if delay in rows else times + pd.Timedelta(delay)
    labels = rows[series.job["model"]["label"]]
    features = rows.drop(columns=labels.name).select_dtypes(exclude="datetime")
    features = features.astype(dict.fromkeys(features.select_dtypes(object), "category"))
    learnt, later = final < end, (times >= end) & (times < end + series.days * DAY) & (final <= times.max())
    if labels.nunique() > 2:
        model = lightgbm.LGBMRegressor(verbose=-1).fit(features[learnt], labels[learnt])
        return root_mean_squared_error(labels[later], model.predict(features[later]))
    model = lightgbm.LGBMClassifier(verbose=-1).fit(features[learnt], labels[learnt])
    return log_loss(labels[later], model.predict_proba(features[later]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("series", nargs="*", default=list(SERIES))
    parser.add_argument("--verbose", action="store_true", help="print each night")
    real_data.add_option(parser)
    arguments = parser.parse_args()
    nights = alarms = misses = 0
    with terminal() as screen:

        def say(*cells: object) -> None:
            texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
            print(f"| {' | '.join(texts)} |", file=screen.stdout, flush=True)

        say(
            *("Series", "Metric", "Served", "Always", "Never", "LightGBM"),
            *("Nights", "Rejected", "For a person", "Stopped", "With a warning", "Spans lost", "Seconds", "Peak GB"),
        )
        for name in arguments.series:
            series, started = SERIES[name](arguments.data), time.perf_counter()
            with tempfile.TemporaryDirectory() as folder:
                job = Job.model_validate({"name": name, **series.write(Path(folder))})
                result = backtest(job, folder, series.first, f"{series.days}d", series.last)
            cost = round(time.perf_counter() - started), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            scored = {night.date: night.rows for night in result.nights if night.rows and job.model.kind == "gbdt"}
            script = {date: script_score(series, date) for date in scored}
            if arguments.verbose:
                for night, *values in zip(result.nights, *map(result.curve, result.means), strict=True):
                    said = (*(night.reasons if night.status != "promoted" else ()), *night.warnings)
                    say(night.date, night.status, *values, script.get(night.date, ""), " ".join(said))
            means, counts = result.means, result.alarms
            by_script = float(np.average([*script.values()], weights=[*scored.values()])) if script else ""
            say(name, result.metric, *means.values(), by_script, len(result.nights), *counts.values(), *cost)
            loss = (means["served"] / means["always"] - 1) * (-1 if result.higher_is_better else 1)
            misses += loss > 0.01 or counts["spans left out"] > 0 or bool(script and means["served"] > by_script)
            nights += len(result.nights)
            alarms += counts["nights that asked for a person"] + counts["nights stopped"]
    sys.exit(1 if misses or alarms > 0.03 * nights else 0)


if __name__ == "__main__":
    main()
