"""A component's work on the data, as a chain of named stages, and the workers that run such a chain.

The stages share one object, the state, which travels from each to the next. A stage either calls a function once
(`Once`), or shares tasks out and merges their results (`Each`). `Workers` runs a chain in this process, and
`BeamWorkers` as one pipeline on the job's Beam runner. On Beam all of it must pickle, and any part may run twice: it
must then do no harm, and list the same tasks.

The stages are not plain `PTransform`s, because most runs are on one machine, where Beam is slower. Seven stages of
16 empty tasks, the length of ingestion, take 1.8 s of CPU as plain transforms on Beam 2.59's in-process runner, and
under 0.01 s here. Importing Beam takes 1.9 s more, which checking a job file cannot afford. That is also why the
Beam half is a module of its own, `transforms`, imported only for a pipeline.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import operator
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from refit_components.runtime import progress
from refit_components.runtime.storage import Store, is_url
from refit_models.core.cores import thread_count
from refit_models.core.errors import InputError

MERGED_AT_ONCE = 16
"""Results are merged in runs of this many and then run by run, so sums round alike on every runner."""
Merge = Callable[[Iterable[Any]], Any]
"""Merges any number of a stage's results, none included, into one of the same type."""
State = TypeVar("State")
Result = TypeVar("Result")
_MOST_THREADS = 6  # each holds about 300 MB, and a pod has 4 GiB by default
OWN_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"  # DirectRunner may download Prism
_OWN_RUNNERS = ("FnApiRunner", "DirectRunner")


@dataclass(frozen=True)
class Tasks:
    """The parallel work of one stage: `work` is called on each of the `items`."""

    work: Callable[[Any], Any]
    items: Sequence[Any]
    cut: Callable[[Any], Iterable[tuple[int, Any]]] | None = None
    """In a stage that `regroups`: cuts an item into numbered pieces. `work` gets all the pieces with one number."""


@dataclass(frozen=True)
class Once:
    """A stage that calls a function of the state, on one worker."""

    name: str
    do: Callable[[Any], None]

    def within(self, part: str) -> Once:
        """The same stage, for a larger state that holds this stage's state as its attribute `part`."""
        return Once(self.name, functools.partial(_on_part, part, self.do))


@dataclass(frozen=True)
class Each:
    """A stage that shares tasks out among the workers, and hands the state their results."""

    name: str
    tasks: Callable[[Any], Tasks]
    keep: Callable[[Any, Any], None] | None = None
    """Gets the state, and the merged result or else the list of results, in the items' order."""
    merge: Merge | None = None
    regroups: bool = False

    def within(self, part: str) -> Each:
        """The same stage, for a larger state that holds this stage's state as its attribute `part`."""
        keep = self.keep and functools.partial(_on_part, part, self.keep)
        return dataclasses.replace(self, tasks=functools.partial(_on_part, part, self.tasks), keep=keep)

    def joined(self, runs: Iterable[Any]) -> Any:
        """What `keep` gets, from the merged runs, or from the results themselves if the stage has no `merge`."""
        if not (merge := self.merge):
            return list(runs)
        # From left to right, so that only the total and one run are in memory at a time.
        runs = iter(runs)
        for first in runs:
            return functools.reduce(lambda total, run: merge([total, run]), runs, first)
        return merge([])


Stage = Once | Each


def add_counts(counts: Iterable[collections.Counter[Any]]) -> collections.Counter[Any]:
    """A `Merge` that adds counters. Keys stay in the order in which they first occur."""
    total: collections.Counter[Any] = collections.Counter()
    for some in counts:
        total.update(some)
    return total


def data_threads() -> int:
    """How many threads the stages get in one process."""
    return min(thread_count(), _MOST_THREADS)


class Workers:
    """Runs stages in this process, on one thread or several. No result depends on their number, or on the runner.

    Its methods about files do nothing here. Stages call them so as to work also where the workers have other disks.
    """

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads

    def reaches(self, location: str | Path) -> bool:
        """Whether the workers can read and write there."""
        return True

    def sent(self, path: str | Path) -> str:
        """The location at which the workers can read a file or folder: where it lies, or else in a copy."""
        return str(path)

    def with_own_paths(self, message: str) -> str:
        """A worker's message, naming the files that were sent and not their copies."""
        return message

    @contextlib.contextmanager
    def receiving(self, folder: str | Path) -> Iterator[str]:
        """Yields a location in which the workers can write files, which afterwards are in `folder`."""
        yield str(folder)

    def run(self, state: State, stages: Sequence[Stage]) -> State:
        """Runs the stages in order, and returns the state after the last, which may be a copy."""
        for stage in stages:
            if isinstance(stage, Once):
                stage.do(state)
                continue
            with self._results(stage.tasks(state)) as results:
                joined = stage.joined(map(stage.merge, _runs(results)) if stage.merge else (one for _, one in results))
            if stage.keep:
                stage.keep(state, joined)
        return state

    @contextlib.contextmanager
    def tensorflow_pipeline(self) -> Iterator[tuple[Any, str]]:
        """Yields options for a pipeline of tf.Transform's, and a folder that TensorFlow can write on its workers."""
        from apache_beam.options.pipeline_options import PipelineOptions

        with tempfile.TemporaryDirectory(prefix="refit-") as folder:
            yield PipelineOptions([f"--runner={OWN_RUNNER}"]), folder

    def map(self, name: str, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        """Calls `work` on each item, as a chain of one stage, and returns the results in order."""
        stage = Each(name, operator.attrgetter("tasks"), _keep_results)
        return list(self.run(SimpleNamespace(tasks=Tasks(work, items)), [stage]).results)

    @contextlib.contextmanager
    def _results(self, tasks: Tasks) -> Iterator[Iterator[tuple[int, Any]]]:
        """Yields the tasks' results with their numbers, in order."""
        if tasks.cut:
            number = operator.itemgetter(0)
            groups = itertools.groupby(sorted(itertools.chain(*map(tasks.cut, tasks.items)), key=number), number)
            yield ((key, tasks.work([piece for _, piece in group])) for key, group in groups)
        elif self._threads == 1 or len(tasks.items) < 2:
            yield enumerate(map(tasks.work, tasks.items))
        else:
            pool = ThreadPoolExecutor(self._threads)
            try:
                yield enumerate(pool.map(tasks.work, tasks.items))
            finally:
                pool.shutdown(cancel_futures=True)  # after an error, the tasks that have not started never do


class BeamWorkers(Workers):
    """Runs each chain as one Beam pipeline, unless Beam would run it in this process, where threads are faster.

    With Beam's `temp_location`, the workers need no disk in common with the step. They use what has a URL or lies
    under that location in place, and anything else through a copy there.
    """

    def __init__(self, arguments: Sequence[str], scratch: str) -> None:
        """`scratch` is a folder for when there is no `temp_location`."""
        from apache_beam.options.pipeline_options import PipelineOptions

        super().__init__(data_threads())
        self._options = functools.partial(PipelineOptions, list(arguments))  # Beam changes the options that it is given
        given = parsed_options(*arguments)
        self._shared = given["temp_location"]
        self._scratch = f"{(self._shared or scratch).rstrip('/')}/refit-{uuid.uuid4().hex}"
        self._store = Store(self._scratch, "beam.temp_location")
        self._sent: dict[Path, str] = {}
        # A job that names a `temp_location` gets real pipelines, whatever its runner.
        own = (given["runner"] or "DirectRunner").endswith(_OWN_RUNNERS) and not self._shared
        self._in_process = own and given["direct_running_mode"] in ("in_memory", "default")

    def close(self) -> None:
        """Deletes the copies, and all that was written in a `new_folder`."""
        self._store.remove()

    def on_this_machine(self) -> Workers:
        """Workers that share this process's disk."""
        return Workers(self._threads) if self._shared else self

    def tensorflow_pipeline(self) -> contextlib.AbstractContextManager[tuple[Any, str]]:  # type: ignore[override]
        # Of the buckets, TensorFlow writes only gs://. With another, the pipeline runs in this process.
        if self._in_process or (is_url(self._scratch) and not self._scratch.startswith("gs://")):
            return super().tensorflow_pipeline()
        return contextlib.nullcontext((self._options(), self.new_folder()))

    def new_folder(self) -> str:
        """The location of a new folder that the workers reach. It lasts until `close`."""
        return f"{self._scratch}/{uuid.uuid4().hex}"

    def reaches(self, location: str | Path) -> bool:
        return not self._shared or is_url(str(location)) or Path(location).is_relative_to(self._shared)

    def sent(self, path: str | Path) -> str:
        if self.reaches(path):
            return str(path)
        if (local := Path(path)) not in self._sent:
            self._sent[local] = f"{self.new_folder()}/{local.name}"
            Store(self._sent[local]).overwrite(local, "")
        return self._sent[local]

    def with_own_paths(self, message: str) -> str:
        for local, copy in self._sent.items():
            message = message.replace(copy, str(local))
        return message

    @contextlib.contextmanager
    def receiving(self, folder: str | Path) -> Iterator[str]:
        yield (location := str(folder) if self.reaches(folder) else self.new_folder())
        if not self.reaches(folder):
            Store(location).download("", Path(folder))

    def run(self, state: State, stages: Sequence[Stage]) -> State:
        if self._in_process:
            return super().run(state, stages)
        from refit_components.runtime.transforms import run_pipeline

        outcome = run_pipeline(self._options(), state, stages, self.new_folder())
        for warning in outcome.warnings:
            progress.warn(self.with_own_paths(warning))
        if outcome.error is not None:
            raise InputError(self.with_own_paths(outcome.error))
        last: State = outcome.value
        return last


@functools.lru_cache(maxsize=1)  # each step asks, and Beam builds a parser of hundreds of options
def parsed_options(*arguments: str) -> Mapping[str, Any]:
    """Beam's options by name. One that it cannot parse raises an InputError, where Beam would end the process."""
    from apache_beam.options.pipeline_options import PipelineOptions

    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            return dict(PipelineOptions(list(arguments)).get_all_options())
        except SystemExit:
            raise InputError(f"beam: {said.getvalue().rpartition('error: ')[2].strip()}.") from None


def _runs(results: Iterator[tuple[int, Any]]) -> Iterator[list[Any]]:
    """Groups numbered results into the runs that are merged at once."""
    for _, run in itertools.groupby(results, lambda numbered: numbered[0] // MERGED_AT_ONCE):
        yield [result for _, result in run]


def _keep_results(state: Any, results: list[Any]) -> None:
    state.tasks, state.results = None, results


def _on_part(part: str, function: Callable[..., Any], state: Any, *arguments: Any) -> Any:
    return function(getattr(state, part), *arguments)
