"""A job that is run night after night on generated rows."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tests.cli import refit, write_job

TREES = {"kind": "gbdt", "label": "y", "trees": 60, "learning_rate": 0.15}


def table(seed, rows=3000, classes=2, turn=0.0):
    """Three numbers and a category that predict the label with about 76% accuracy. `turn` rotates the rule."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows)).round(4)
    distance, colour = random.lognormal(1, 0.5, rows).round(4), random.choice(["red", "green", "blue"], rows)
    score = 1.4 * (np.cos(turn) * a + np.sin(turn) * b) + 2.2 * (np.log(distance) - 1) + 1.2 * (colour == "red") - 0.4
    score = score + random.logistic(size=rows)
    y = score.round(3) if not classes else np.digitize(score, {2: [0], 3: [-1, 1]}[classes])
    return pd.DataFrame({"a": a, "b": b, "distance": distance, "colour": colour, "y": y})


def dated(seed, first_day, days, rows=3000, **options):
    seconds = np.random.default_rng(seed).integers(0, days * 86400, rows)
    times = pd.Timestamp("2024-01-01") + pd.Timedelta(days=first_day) + pd.to_timedelta(np.sort(seconds), "s")
    return table(seed, rows, **options).assign(at=times)


def shuffled(rows, column="y"):
    return rows.assign(**{column: np.random.default_rng(0).permutation(rows[column])})


def inverted(rows):
    return rows.assign(y=1 - rows["y"])


@dataclass
class Story:
    folder: Path

    @staticmethod
    def begin(folder, files, data, model=TREES, **sections):
        """After a first night that was promoted."""
        folder.mkdir(exist_ok=True)
        write_job(folder, data=data, model=model, **sections)
        story = Story(folder)
        story.first = story.night(files)
        assert story.first["status"] == "promoted", story.first["reasons"]
        return story

    @property
    def job(self):
        return self.folder / "job.yaml"

    def copy(self, folder):
        return Story(Path(shutil.copytree(self.folder, folder / "story", ignore=shutil.ignore_patterns("work"))))

    def deliver(self, files):
        for name, rows in files.items():
            text = rows if isinstance(rows, str) else rows.to_csv(index=False)
            (self.folder / name).write_text(text)

    def run(self, files=(), *settings, options=(), code=0):
        self.deliver(dict(files))
        overrides = [part for setting in settings for part in ("--set", setting)]
        return refit("run", self.job, "--json", "--set", "checks.max_age=9999w", *overrides, *options, code=code)

    def night(self, files=(), *settings, options=()):
        return self.run(files, *settings, options=options).json

    def accept(self, record):
        """Does as the verdict says."""
        assert f"refit promote JOB --version {record['version']} " in record["reasons"][-1]
        refit("promote", self.job, "--version", record["version"], "--reason", "it is real")

    def served(self, rows, metric="accuracy"):
        rows.to_csv(self.folder / "clean.txt", index=False)
        return refit("evaluate", self.job, "--input", self.folder / "clean.txt", "--json").json[0]["metrics"][metric]


def promoted(record, *warnings):
    """With these warnings, and no others."""
    assert record["status"] == "promoted", record["reasons"]
    assert len(record["warnings"]) == len(warnings), record["warnings"]
    for part in warnings:
        assert part in "\n".join(record["warnings"])
    return record


def rejected(record, reason):
    assert record["status"] == "rejected", record["reasons"]
    assert reason in "\n".join(record["reasons"])
    return record


def verdicts(record):
    return {span["name"]: (span["verdict"], span["used"]) for span in record["spans"]}


def codes(record):
    return [finding["code"] for finding in record["findings"]]
