"""A component's work on the data, as a chain of named stages. `Workers` runs it in threads, or as one Beam pipeline.

The stages share one object, the state, which travels from each to the next. On Beam, all of it must pickle, and any
part may run twice: it must then do no harm, and list the same tasks.

Who runs a component's stages: this thread, several, or the workers of a Beam runner.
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
from collections.abc import Callable, Iterable, Iterator, Sequence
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
"""Takes any number of results, none included."""


@dataclass(frozen=True)
class Tasks:
    work: Callable[[Any], Any]
    items: Sequence[Any]
    cut: Callable[[Any], Iterable[tuple[int, Any]]] | None = None
    """In a stage that `regroups`: cuts an item into numbered pieces. `work` gets all the pieces with one number."""


@dataclass(frozen=True)
class Once:
    """Calls a function of the state, on one worker."""

    name: str
    do: Callable[[Any], None]

    def within(self, part: str) -> Once:
        """The same, for a state that holds this stage's state as its attribute `part`."""
        return Once(self.name, functools.partial(_on_part, part, self.do))


@dataclass(frozen=True)
class Each:
    """Shares tasks out among the workers, and hands the state their results."""

    name: str
    tasks: Callable[[Any], Tasks]
    keep: Callable[[Any, Any], None] | None = None
    """Gets the state, and the merged result or else the list of results, in the items' order."""
    merge: Merge | None = None
    regroups: bool = False

    def within(self, part: str) -> Each:
        keep = self.keep and functools.partial(_on_part, part, self.keep)
        return dataclasses.replace(self, tasks=functools.partial(_on_part, part, self.tasks), keep=keep)

    def joined(self, runs: Iterable[Any]) -> Any:
        """What `keep` gets, from the merged runs, or from the results themselves if the stage has no `merge`."""
        if not (merge := self.merge):
            return list(runs)
        runs = iter(runs)
        for first in runs:
            return functools.reduce(lambda total, run: merge([total, run]), runs, first)
        return merge([])


Stage = Once | Each


def add_counts(counts: Iterable[collections.Counter[Any]]) -> collections.Counter[Any]:
    """A `Merge`. Keys stay in the order in which they first occur."""
    total: collections.Counter[Any] = collections.Counter()
    for some in counts:
        total.update(some)
    return total


def _on_part(part: str, function: Callable[..., Any], state: Any, *arguments: Any) -> Any:
    return function(getattr(state, part), *arguments)


State = TypeVar("State")
Result = TypeVar("Result")
_MOST_THREADS = 6  # each holds about 300 MB, and a pod has 4 GiB by default
OWN_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"  # DirectRunner may download Prism
_OWN_RUNNERS = ("FnApiRunner", "DirectRunner")


def data_threads() -> int:
    return min(thread_count(), _MOST_THREADS)


class Workers:
    """This base is this process. The results do not depend on the runner, or on the number of workers."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads

    def reaches(self, location: str | Path) -> bool:
        """Whether the workers can read and write there."""
        return True

    def sent(self, path: str | Path) -> str:
        """Where the workers can read a file or folder: where it lies, or else in a copy."""
        return str(path)

    def with_own_paths(self, message: str) -> str:
        """A worker's message, naming the files that were sent and not their copies."""
        return message

    @contextlib.contextmanager
    def receiving(self, folder: str | Path) -> Iterator[str]:
        """Where the workers can write files, which afterwards are in the folder."""
        yield str(folder)

    def run(self, state: State, stages: Sequence[Stage]) -> State:
        """The state after the last stage, which may be a copy."""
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
        """Options for a pipeline of tf.Transform's, and a folder that TensorFlow can write on its workers."""
        from apache_beam.options.pipeline_options import PipelineOptions

        with tempfile.TemporaryDirectory(prefix="refit-") as folder:
            yield PipelineOptions([f"--runner={OWN_RUNNER}"]), folder

    def map(self, name: str, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        """A chain of one stage."""
        stage = Each(name, operator.attrgetter("tasks"), _keep_results)
        return list(self.run(SimpleNamespace(tasks=Tasks(work, items)), [stage]).results)

    @contextlib.contextmanager
    def _results(self, tasks: Tasks) -> Iterator[Iterator[tuple[int, Any]]]:
        """With their numbers, in order."""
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
                pool.shutdown(cancel_futures=True)


class BeamWorkers(Workers):
    """Each `run` is one pipeline, unless Beam would run it in this process, where threads are faster.

    With Beam's `temp_location`, the workers need no disk in common with the step. They use what has a URL or lies
    under that location in place, and anything else through a copy there.
    """

    def __init__(self, arguments: Sequence[str], scratch: str) -> None:
        """`scratch` is a folder for when there is no `temp_location`."""
        from apache_beam.options.pipeline_options import PipelineOptions

        super().__init__(data_threads())
        self._options, given = functools.partial(PipelineOptions, list(arguments)), parsed_options(arguments)
        self._shared = given["temp_location"]
        self._scratch = f"{(self._shared or scratch).rstrip('/')}/refit-{uuid.uuid4().hex}"
        self._store = Store(self._scratch, "beam.temp_location")
        self._sent: dict[Path, str] = {}
        own = (given["runner"] or "DirectRunner").endswith(_OWN_RUNNERS) and not self._shared
        self._in_process = own and given["direct_running_mode"] in ("in_memory", "default")

    def close(self) -> None:
        self._store.remove()

    def on_this_machine(self) -> Workers:
        return Workers(self._threads) if self._shared else self

    def tensorflow_pipeline(self) -> contextlib.AbstractContextManager[tuple[Any, str]]:  # type: ignore[override]
        """Of the buckets, TensorFlow writes only gs://. With another, the pipeline runs in this process."""
        if self._in_process or (is_url(self._scratch) and not self._scratch.startswith("gs://")):
            return super().tensorflow_pipeline()
        return contextlib.nullcontext((self._options(), self.new_folder()))

    def new_folder(self) -> str:
        """One that the workers reach, until `close`."""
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


def parsed_options(arguments: Sequence[str]) -> dict[str, Any]:
    """Beam ends the process over an option that it cannot parse."""
    from apache_beam.options.pipeline_options import PipelineOptions

    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            return dict(PipelineOptions(list(arguments)).get_all_options())
        except SystemExit:
            raise InputError(f"beam: {said.getvalue().rpartition('error: ')[2].strip()}.") from None


def _runs(results: Iterator[tuple[int, Any]]) -> Iterator[list[Any]]:
    for _, run in itertools.groupby(results, lambda numbered: numbered[0] // MERGED_AT_ONCE):
        yield [result for _, result in run]


def _keep_results(state: Any, results: list[Any]) -> None:
    state.tasks, state.results = None, results
