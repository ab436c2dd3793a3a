"""Replays real data night by night for each kind of model, and injects one incident at a time.

    python benchmarks/incidents.py [taxi] [adult] [retail] [tatoeba]

Each incident starts from a copy of the good replay. Then comes a good night, with no command in between: a spoilt span
stays where it is, and a full export is right again. After both nights, the served model is compared with the one from
before the incident, on clean later rows. Exits 1 if it is significantly worse, if the good night is not judged as
usual, or if under 90% of all good nights are promoted.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import real_data
from incident_stories import STORIES, Incident, Story

from refit_components.data.files import DataFile
from refit_components.gate.evidence import Measurements
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.report.terminal import terminal
from refit_pipelines.runner.run import run_job
from refit_pipelines.serving.evaluation import measure_on_file
from refit_pipelines.serving.stored_version import stored_model

Say = Callable[[str], None]


class Replay:
    def __init__(self, story: Story, folder: Path) -> None:
        self.story, self.folder = story, folder
        folder.mkdir(parents=True, exist_ok=True)
        self.job = Job.model_validate({"name": "job", **story.job})
        self.registry = Registry(str(folder / "registry"), "job")

    def deliver(self, night: int, incident: Incident | None = None) -> None:
        name, rows = self.story.delivery(night)
        _write(incident(rows, self.story.delivery(night - 1)[1]) if incident else rows, self.folder / name)

    def run(self) -> dict:
        try:
            return run_job(self.job, str(self.folder), self.registry.root).as_dict()
        except InputError as error:
            return {"status": "stopped", "reasons": [str(error)], "warnings": []}

    def write_later(self, night: int) -> Path:
        """The clean span that follows that night."""
        _write(self.story.spans[night], path := self.folder / "later.txt")
        return path

    def measure_later(self, models: dict[str, StoredModel], night: int) -> Measurements:
        return measure_on_file(self.job, models, DataFile(path=str(self.write_later(night))))

    def served_against(self, before: int, night: int) -> tuple[str, bool]:
        """On the span after that night: the primary metric of both, and whether the served one is truly worse."""
        with stored_model(self.registry, None) as served, stored_model(self.registry, before) as old:
            measured = self.measure_later({"candidate": served, "champion": old}, night)
        now, then = (measured.estimates[model][measured.primary].value for model in ("candidate", "champion"))
        worse = measured.gaps["champion"].low > 0
        return f"{now:.4g} ({then:.4g}){' WORSE' * worse}", worse


def _write(rows: pd.DataFrame, path: Path) -> None:
    rows.to_csv(path, sep="\t", index=False)


def try_incident(good: Replay, name: str, folder: Path, say: Say, verbose: bool) -> bool:
    shutil.copytree(good.folder, folder, ignore=shutil.ignore_patterns("work"))
    replay, night = Replay(good.story, folder), good.story.incident_night
    before, cells, held = replay.registry.champion(replay.registry.state()), [], True
    for number, incident in ((night, good.story.incidents[name]), (night + 1, None)):
        replay.deliver(number, incident)
        record = replay.run()
        scores, worse = replay.served_against(before, number)
        stuck = not incident and (record["status"] == "stopped" or "refit promote" in record["reasons"][-1])
        held &= not (worse or stuck)
        cells += [f"{record['status']}{' STUCK' * stuck}, {len(record['warnings'])} warnings", scores]
        if verbose:
            say("".join(f"    {line}\n" for line in (*record["reasons"], *record["warnings"])))
    say(f"| {name} | {' | '.join(cells)} |")
    shutil.rmtree(folder)
    return held


def replay_story(story: Story, folder: Path, say: Say, only: str, verbose: bool) -> tuple[list[dict], list[bool]]:
    """The records of the good nights after the first, and whether each incident was withstood."""
    good, records, held = Replay(story, folder / "good"), [], []
    say("| Incident | Its night | Served (before) | The next night | Served (before) |\n" + "| --- " * 5 + "|")
    for night in range(1, len(story.spans)):
        if night == story.incident_night:
            names = [name for name in story.incidents if only.lower() in name.lower()]
            held = [try_incident(good, name, folder / "incident", say, verbose) for name in names]
        good.deliver(night)
        if night >= story.first_night:
            records.append(good.run() | {"night": night})
    for record in records:
        for line in (*(record["reasons"] if record["status"] != "promoted" else ()), *record["warnings"]):
            say(f"- Good night {record['night']}, {record['status']}: {line}")
    return records[1:], held


def _summary(records: list[dict], held: list[bool]) -> str:
    promoted, quiet = sum(r["status"] == "promoted" for r in records), sum(not r["warnings"] for r in records)
    return (
        f"{sum(held)} of {len(held)} incidents withstood. "
        f"Of {len(records)} good nights, {promoted} were promoted and {quiet} had no warning."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stories", nargs="*", default=list(STORIES))
    parser.add_argument("--only", default="", help="just the incidents whose names hold this text")
    parser.add_argument("--verbose", action="store_true", help="print each night's reasons and warnings")
    real_data.add_option(parser)
    arguments = parser.parse_args()
    records, held = [], []
    with tempfile.TemporaryDirectory() as scratch, terminal() as screen:

        def say(line: str) -> None:
            print(line, file=screen.stdout, flush=True)

        for name in arguments.stories:
            say(f"\n## {name}\n")
            story, folder = STORIES[name](arguments.data), Path(scratch, name)
            own_records, own_held = replay_story(story, folder, say, arguments.only, arguments.verbose)
            say(f"\n{_summary(own_records, own_held)}")
            records, held = records + own_records, held + own_held
        say(f"\nIn all: {_summary(records, held)}")
    sys.exit(0 if all(held) and sum(r["status"] == "promoted" for r in records) >= 0.9 * len(records) else 1)


if __name__ == "__main__":
    main()
