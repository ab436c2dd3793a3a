"""Runs a function over items with Beam, and brings the small results back to the step."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import pickle
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from refit_components.runtime.storage import Store, is_url
from refit_models.errors import InputError

Result = TypeVar("Result")
_MOST_THREADS = 6  # each holds about 300 MB, and a pod has 4 GiB by default
_MERGED_AT_ONCE = 16
_OWN_RUNNERS = ("FnApiRunner", "DirectRunner")


class Workers:
    """This base is the calling thread. What Beam's are given must pickle, and must be safe to run twice.

    Results are merged in the order of the items, so they do not depend on the runner or the number of workers.
    """

    def sent(self, path: str | Path) -> str:
        """Where the workers can read a file or folder."""
        return str(path)

    def with_own_paths(self, message: str) -> str:
        """A worker's message, naming the files that were sent and not their copies."""
        return message

    @contextlib.contextmanager
    def receiving(self, folder: str | Path) -> Iterator[str]:
        """Where the workers can write files, which afterwards are in the local folder."""
        yield str(folder)

    def each(
        self,
        work: Callable[[Any], Result],
        items: Sequence[Any],
        regroup: Callable[[Any], Iterable[tuple[int, Any]]] | None = None,
    ) -> Iterator[Result]:
        """`regroup` cuts each item into numbered pieces; `work` then gets all the pieces that have one number."""
        if regroup is None:
            return map(work, items)
        pieces = sorted(itertools.chain.from_iterable(map(regroup, items)), key=_number)
        return (work([piece for _, piece in group]) for _, group in itertools.groupby(pieces, _number))

    def map(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return list(self.each(work, items))

    def reduce(
        self,
        work: Callable[[Any], Result],
        merge: Callable[[Iterable[Result]], Result],
        items: Sequence[Any],
        regroup: Callable[[Any], Iterable[tuple[int, Any]]] | None = None,
    ) -> Result:
        """`merge` takes any number of results, none included."""
        results, total = self.each(work, items, regroup), merge([])
        while some := list(itertools.islice(results, _MERGED_AT_ONCE)):
            total = merge([total, *some])
        return total


class BeamWorkers(Workers):
    """With Beam's `temp_location`, all files travel through it, so the workers need no disk in common with the step."""

    def __init__(self, arguments: Sequence[str], scratch: str) -> None:
        """`scratch` is a local folder, for when there is no `temp_location`."""
        from apache_beam.options.pipeline_options import PipelineOptions

        self._options, given = functools.partial(PipelineOptions, list(arguments)), parsed_options(arguments)
        self._remote = bool(given["temp_location"])
        self._scratch = f"{(given['temp_location'] or scratch).rstrip('/')}/refit-{uuid.uuid4().hex}"
        self._store = Store(self._scratch, "beam.temp_location")
        self._sent: dict[Path, str] = {}
        self._own = (given["runner"] or "DirectRunner").endswith(_OWN_RUNNERS) and not self._remote
        in_process = self._own and given["direct_running_mode"] in ("in_memory", "default")
        self._threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS) if in_process else 1

    def close(self) -> None:
        self._store.remove()

    def sent(self, path: str | Path) -> str:
        if not self._remote or is_url(str(path)):
            return str(path)
        if (local := Path(path)) not in self._sent:
            self._sent[local] = f"{self._folder()}/{local.name}"
            Store(self._sent[local]).overwrite(local, "")
        return self._sent[local]

    def with_own_paths(self, message: str) -> str:
        for local, copy in self._sent.items():
            message = message.replace(copy, str(local))
        return message

    @contextlib.contextmanager
    def receiving(self, folder: str | Path) -> Iterator[str]:
        yield (location := self._folder() if self._remote else str(folder))
        if self._remote:
            Store(location).download("", Path(folder))

    def each(
        self,
        work: Callable[[Any], Result],
        items: Sequence[Any],
        regroup: Callable[[Any], Iterable[tuple[int, Any]]] | None = None,
    ) -> Iterator[Result]:
        import apache_beam as beam

        if not items or (self._own and len(items) == 1):  # nothing to share, and a pipeline costs up to seconds
            yield from super().each(work, items, regroup)
            return
        task = _Task(work, self._folder())
        packed = [(number, _pack(item)) for number, item in enumerate(items)]
        with beam.Pipeline(options=self._options()) as pipeline:
            if regroup:
                _ = pipeline | beam.Create(items) | beam.FlatMap(_Cut(regroup)) | beam.GroupByKey() | beam.Map(task)
            elif self._threads > 1:  # in one process Beam takes an element at a time, and Arrow could use more cores
                _ = pipeline | beam.Create([packed]) | beam.Map(_in_threads, task, self._threads)
            else:
                _ = pipeline | beam.Create(packed) | beam.Map(_unpacked) | beam.Map(task)
        names = Store(task.folder).files()
        if not names or (regroup is None and len(names) != len(items)):
            raise RuntimeError(f"Beam's workers left {len(names)} of {len(items)} results in {task.folder}.")
        for name in names:
            with Store(task.folder).open(name) as stream:
                result = pickle.load(stream)
            if isinstance(result, InputError):
                raise InputError(self.with_own_paths(str(result)))
            yield result

    def _folder(self) -> str:
        return f"{self._scratch}/{uuid.uuid4().hex}"


def parsed_options(arguments: Sequence[str]) -> dict[str, Any]:
    """Beam ends the process over an option that it cannot parse."""
    from apache_beam.options.pipeline_options import PipelineOptions

    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            return dict(PipelineOptions(list(arguments)).get_all_options())
        except SystemExit:
            raise InputError(f"beam: {said.getvalue().rpartition('error: ')[2].strip()}.") from None


@dataclass(frozen=True)
class _Task:
    """Bad input is a result too: no retry would mend it, and the first item's message is the one to show."""

    work: Callable[[Any], Any]
    folder: str

    def __call__(self, numbered: tuple[int, Any]) -> None:
        try:
            result = self.work(numbered[1])
        except InputError as error:
            result = InputError(str(error))
        with Store(self.folder).replacing(f"{numbered[0]:09d}") as path, open(path, "wb") as stream:
            pickle.dump(result, stream)


@dataclass(frozen=True)
class _Cut:
    """Beam cannot read the type hints of our functions, and tries to unless they are wrapped."""

    regroup: Callable[[Any], Iterable[tuple[int, Any]]]

    def __call__(self, item: Any) -> Any:
        return self.regroup(item)


def _pack(item: Any) -> bytes:
    """Beam would pickle and bzip an item several times over, which takes seconds for a wide table's columns."""
    return zlib.compress(pickle.dumps(item), 1)


def _unpacked(packed: Any) -> Any:
    return packed[0], pickle.loads(zlib.decompress(packed[1]))


def _in_threads(items: Any, task: Any, threads: Any) -> None:
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda item: task(_unpacked(item)), items))


def _number(pair: tuple[int, Any]) -> int:
    return pair[0]
