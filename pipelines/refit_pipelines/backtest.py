"""A backtest: the job's nights replayed over its history, and what each would have served scored on what came next.

Every night is a real run with `--as-of`, gate and all, in a registry that is thrown away. Three models are then scored
on the period that follows: the one in service, the one that *always* shipping would serve, and the first, as if the job
had *never* run again.
"""

from __future__ import annotations

import dataclasses
import datetime
import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from refit_components.data.config import DAY, EPOCH, parsed_duration, seconds
from refit_components.data.files import DataFile, end_of_day, find_files
from refit_components.data.ingest.stages import typed_files
from refit_components.data.spec import IngestRequest, Roles
from refit_components.data.splits import horizon_of
from refit_components.events.files import find_log
from refit_components.events.logs import closed_until, read_log
from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_components.runtime.memory import release_memory
from refit_components.runtime.stages import Workers, data_threads
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job, NotifyConfig
from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import Registry
from refit_pipelines.report.backtest import Backtest, Night
from refit_pipelines.runner.lifecycle import Run
from refit_pipelines.runner.run import carry_out
from refit_pipelines.serving.evaluation import measure_on_files, with_events
from refit_pipelines.serving.stored_version import stored_model

_MOST_NIGHTS = 1000
_CENTURY = 36_500  # days


def backtest(job: Job, folder: str, first: str, every: str, last: str | None = None) -> Backtest:
    """Replays the job from the night `first`, `every` so often, until `last` or the last night that data follows.

    Nights are dates and `every` is a length of time, or for numbered spans all three are numbers.
    """
    # A replay tells nobody, deletes nothing, and knows that its data is old.
    checks = job.checks.model_copy(update={"fail_on": tuple(one for one in job.checks.fail_on if one != "stale")})
    job = job.model_copy(update={"notify": NotifyConfig(), "keep": None, "checks": checks})
    with tempfile.TemporaryDirectory(prefix="refit-backtest-") as scratch, progress.step("backtest"):
        replay = _Replay(job, folder, scratch, every)
        numbers, nights = replay.schedule(first, last), []
        for done, number in enumerate(numbers):
            progress.advance(done, len(numbers), replay.name(number))
            with progress.step("night"):
                nights.append(replay.night(number))
            release_memory()
        progress.advance(len(numbers), len(numbers), f"{len(numbers)} nights")
    return Backtest(job=job.name, every=every, settings=job.non_defaults(), nights=tuple(nights), **replay.primary)


class _ReplayedRun(Run):
    """A run whose candidate gets its final fit even if it is rejected, as it would by always shipping."""

    def plan(
        self, job: Job, folder: str, force: bool = False, as_of: str | None = None, results: str | None = None
    ) -> tuple[RunPlan, State]:
        plan, state = super().plan(job, folder, force, as_of, results)
        return plan.model_copy(update={"final_fit": "always", "replayed": True}), state


@dataclass(frozen=True)
class _Period:
    """The rows that follow a night: all those of the files, or those between two times."""

    files: Sequence[DataFile]
    times: tuple[float, float] | None


class _Replay:
    """The job's history. A night is known by a number: that of its span, or the ordinal of its date."""

    def __init__(self, job: Job, folder: str, scratch: str, every: str) -> None:
        self._job, self._folder, self._scratch = job, folder, scratch
        self._registry = Registry(f"{scratch}/registry", job.name)
        self.primary: dict[str, str | bool] = {}
        """The primary metric's `metric` and `higher_is_better`, once a night has been scored."""
        whole = job.data.model_copy(update={"window": job.data.window and _CENTURY})  # a query's, too
        files = find_files(whole, folder, None, f"{scratch}/queries")
        spans = [file.span for file in files if file.in_a_span and file.span is not None]
        if not (spans or job.data.time):
            raise InputError("A backtest needs a history: data.time, or files with {SPAN} or dates in their names.")
        self._is_dated = not spans or any(file.dated for file in files)
        self._step = self._steps_in(every)
        is_whole = job.data.made or not all(file.in_a_span for file in files if file.split == "train")
        self._by_time = bool(is_whole and job.data.time)
        # The labels of later rows are taken as the whole history has them, as far as they are final by its end.
        self._end = self._newest_time(files) if self._by_time or job.data.label_delay else None
        self._last = int(self._end // DAY) + EPOCH if self._by_time and self._end is not None else max(spans)
        if job.data.made:  # a night is scored on the cut-off at its end, whose labels must have closed
            self._last -= math.ceil(job.data.delay / DAY)

    def _newest_time(self, files: Sequence[DataFile]) -> float:
        data, workers, cache = self._job.data, Workers(data_threads()), f"{self._scratch}/cache"
        with progress.muted():  # each night says what concerns it
            if data.made:
                name = data.made.predict or ""
                log = find_log(data, name, self._folder, f"{self._scratch}/queries")
                return closed_until(read_log(data, name, log, None, cache, workers), data.delay)
            roles = Roles(features=(), key=tuple(data.time_columns))  # only the times are read
            request = IngestRequest(data.model_copy(update={"types": {}, "key": None}), roles)
            typed, _ = typed_files(request, files, cache, workers)
        return horizon_of(request, typed.shards).now

    def _steps_in(self, every: str) -> int:
        with suppress(ValueError):
            steps, rest = divmod(seconds(parsed_duration(every)), DAY) if self._is_dated else (int(every), 0)
            if steps > 0 and not rest:
                return steps
        wanted = "whole days, such as 7d or 4w" if self._is_dated else "a number of spans, such as 1"
        raise InputError(f"--every {every}: give {wanted}.")

    def _number(self, flag: str, text: str) -> int:
        try:
            return datetime.date.fromisoformat(text).toordinal() if self._is_dated else int(text)
        except ValueError:
            raise InputError(
                f"{flag} {text}: give {'a date such as 2024-01-31' if self._is_dated else 'a span'}."
            ) from None

    def name(self, number: int) -> str:
        """A night as `--as-of` takes it."""
        return datetime.date.fromordinal(number).isoformat() if self._is_dated else str(number)

    def schedule(self, first: str, last: str | None) -> range:
        """The nights to replay. Some data must follow each."""
        start, stop = self._number("--from", first), self._last if last is None else self._number("--to", last) + 1
        if start >= self._last:
            raise InputError(
                f"--from {first}: the data ends with {self.name(self._last)}, so nothing follows that night."
            )
        nights = range(start, min(stop, self._last), self._step)
        if not nights:
            raise InputError(f"--to {last} is before --from {first}.")
        if len(nights) > _MOST_NIGHTS:
            raise InputError(
                f"That is {len(nights):,} nights, and {_MOST_NIGHTS:,} are the most. Give a longer --every."
            )
        return nights

    def night(self, number: int) -> Night:
        """Runs one night, and scores its three models."""
        date = self.name(number)
        try:
            night = Night.of(date, carry_out(_ReplayedRun(self._registry), self._job, self._folder, as_of=date))
        except InputError as error:
            if not self._registry.state().versions:  # the job itself is wrong, or starts too early
                raise InputError(
                    f"The first night, {date}, cannot run. {error} (If rows are lacking, give a later --from.)"
                ) from None
            night = Night(date=date, status="stopped", reasons=(str(error),))
        state, period = self._registry.state(), self._period_after(number)
        versions = {"served": state.champion, "always": state.newest, "never": next(iter(state.published), None)}
        scores = {version: self._score(version, period) for version in set(versions.values()) if version}
        rows = max((found[1] for found in scores.values() if found), default=0)
        metrics = {key: found[0] for key, version in versions.items() if version and (found := scores[version])}
        return night.model_copy(update={**metrics, "rows": rows})

    def _period_after(self, number: int) -> _Period:
        data, until = self._job.data, self.name(number + self._step)
        # A window as long as the step holds all the spans that follow, and bounds a query.
        data = data.model_copy(update={"window": data.window and self._step, "eval": (), "validation": ()})
        with progress.muted():
            files = find_files(data, self._folder, until, f"{self._scratch}/queries", with_hindsight=True)
        if self._by_time:
            return _Period(files, (end_of_day(self.name(number), ()) or 0, end_of_day(until, ()) or 0))
        return _Period([file for file in files if (file.span or 0) > number], None)

    def _score(self, version: int, period: _Period) -> tuple[dict[str, float | None], int] | None:
        """A version's metrics on the period, and its rows. None if it has none that the version can score."""
        job, cache = self._job, f"{self._scratch}/cache"
        cutoff = int(period.times[0]) + 1 if job.data.made and period.times else None
        if not (period.files or cutoff):
            return None
        data = job.data.model_copy(update={"eval": job.data.train, "holdout": None, "half_life": None})
        with (
            stored_model(self._registry, version) as model,
            suppress(InputError),
            progress.muted(),
            with_events(job, self._folder, model, period.files, cutoff, cache) as files,
        ):
            request = IngestRequest(data, model.config.roles(), pinned=model.plan.table, held_out_only=True)
            request = dataclasses.replace(request, as_of=self._end, period=period.times)
            measured, rows = measure_on_files(request, files, {"candidate": model}, cache)
            self.primary = {"metric": measured.primary, "higher_is_better": measured.sign > 0}
            return measured.candidate_metrics, rows
        return None
