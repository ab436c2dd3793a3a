"""Runs a chain of `stages` as one Beam pipeline, with a transform for each stage.

The pipeline has no branches, and the state travels in it as an element. So it needs no side input, which Dask's
runner would compute again for every bundle. Elements are pickled here, because Beam's coders take seconds for a wide
table.
"""

from __future__ import annotations

import functools
import io
import pickle
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from refit_components.runtime import progress
from refit_components.runtime.stages import MERGED_AT_ONCE, Each, Merge, Once, Stage
from refit_components.runtime.storage import Store
from refit_components.runtime.user_code import UserModules, explained
from refit_models.core.errors import InputError

_STATE = -1
"""The key of the state among a stage's tasks, which count from 0. What went wrong in cutting item n has -2 - n."""
_SEEDS = 1024  # Dask keeps the partitions that a pipeline starts with: by default one for 128 elements
Keyed = tuple[int, bytes]
"""An element between two shuffles: a task's number, and the packed task or its outcome."""


@dataclass(frozen=True)
class Outcome:
    """What a function gave on a worker: its value or the user's error, and its warnings.

    Bad input travels as an outcome and is not raised. No retry would mend it, and the message to show is that of the
    first item, not of the first worker to fail.
    """

    value: Any = None
    warnings: tuple[str, ...] = ()
    error: str | None = None

    @staticmethod
    def of(function: Callable[[], Any], after: Sequence[Outcome] = ()) -> Outcome:
        """Calls the function, unless one of the outcomes that it comes `after` is an error. Their warnings are kept."""
        value, error = None, next((earlier.error for earlier in after if earlier.error is not None), None)
        with progress.withheld() as given:
            try:
                value = function() if error is None else None
            except InputError as refusal:
                error = str(refusal)
            except Exception as failure:
                if not (users := explained(failure)):
                    raise
                error = str(users)
        warnings = [*(warning for earlier in after for warning in earlier.warnings), *given]
        return Outcome(value, tuple(dict.fromkeys(warnings)), error)


def run_pipeline(options: Any, state: Any, stages: Sequence[Stage], folder: str) -> Outcome:
    """Runs the stages, and returns the last state.

    A pipeline returns nothing, so that comes through a file in `folder`.
    """
    try:
        with beam.Pipeline(options=options) as pipeline:
            states = pipeline | "Seed" >> beam.Create(range(_SEEDS)) | "Start" >> _apply(_start, _pack(Outcome(state)))
            for stage in stages:
                states |= stage.name >> (_apply(_once, stage) if isinstance(stage, Once) else _RunEach(stage))
            _ = states | "Report" >> _apply(_report, folder)
    except Exception as error:
        # A worker that may not write there cannot report that either. Every runner passes on the text of its error.
        if refusal := re.search(rf"Cannot write to {re.escape(folder)}/outcome (\(.*?\));", str(error)):
            raise InputError(f"Beam's workers cannot write to {folder} {refusal[1]}; give them its keys.") from None
        raise
    if not Store(folder).exists("outcome"):
        raise InputError(f"beam.temp_location: the workers' files are not in {folder}. Give a bucket that all reach.")
    outcome: Outcome = _unpack(Store(folder).read("outcome"))
    return outcome


class _RunEach(beam.PTransform):
    """An `Each` stage: from one state, through its tasks, to one state."""

    def __init__(self, stage: Each) -> None:
        super().__init__()
        self._stage = stage

    def expand(self, states: Any) -> Any:
        stage = self._stage
        # A shuffle, or a runner would fuse the tasks onto the worker that listed them.
        tasks = states | "ListTasks" >> _apply(_list_tasks, stage) | "Spread" >> beam.GroupByKey()
        if stage.regroups:
            tasks = tasks | "Cut" >> _apply(_cut) | "Regroup" >> beam.GroupByKey()
        results = tasks | "Work" >> _apply(_work, stage.regroups)
        if stage.merge:
            in_order = _InOrder(functools.partial(_merge_run, stage.merge))
            results = results | "KeyByRun" >> _apply(_key_by_run) | "MergeRuns" >> beam.CombinePerKey(in_order)
        return results | "Combine" >> beam.CombineGlobally(_InOrder(functools.partial(_keep, stage))).without_defaults()


class _InOrder(beam.CombineFn):
    """Collects numbered results, so that the order in which they arrive cannot change a sum."""

    def __init__(self, conclude: Callable[[Mapping[int, bytes]], bytes]) -> None:
        super().__init__()
        self._conclude = conclude

    def create_accumulator(self) -> Any:
        return {}

    def add_input(self, accumulator: Any, element: Any) -> Any:
        accumulator[element[0]] = element[1]
        return accumulator

    def merge_accumulators(self, accumulators: Any) -> Any:
        return {number: result for some in accumulators for number, result in some.items()}

    def extract_output(self, accumulator: Any) -> Any:
        return self._conclude(accumulator)


class _Call(beam.DoFn):
    """Applies a function. Beam cannot read our functions' type hints, and tries to unless they are wrapped."""

    def __init__(self, function: Callable[[Any], Iterable[Any]]) -> None:
        super().__init__()
        self._function = function

    def process(self, element: Any) -> Any:
        yield from self._function(element)


def _apply(function: Callable[..., Iterable[Any]], *arguments: Any) -> Any:
    return beam.ParDo(_Call(functools.partial(function, *arguments)))


def _start(state: bytes, seed: int) -> list[bytes]:
    """Of all the seeds, the first becomes the state."""
    return [] if seed else [state]


def _once(stage: Once, state: bytes) -> Iterator[bytes]:
    before = _unpack(state)
    yield _pack(_with_state(before, Outcome.of(lambda: stage.do(before.value), [before])))


def _list_tasks(stage: Each, state: bytes) -> Iterator[Keyed]:
    """Yields the state and each task, under their keys."""
    before = _unpack(state)
    listed = Outcome.of(lambda: stage.tasks(before.value), [before])
    yield _STATE, _pack(_with_state(before, listed))
    if tasks := listed.value:
        functions = _pack((tasks.work, tasks.cut))
        for number, item in enumerate(tasks.items):
            # (item, piece) is a task's place, by which `_work` orders the pieces of a group and drops repeats.
            yield number, _pack((functions, (number, 0), item))


def _cut(group: tuple[int, Iterable[bytes]]) -> Iterator[Keyed]:
    """Cuts one item into pieces, each under the key of the group that it belongs to."""
    number, (task, *_) = group
    if number < 0:
        yield number, task
        return
    functions, _, item = _unpack(task)
    cut = Outcome.of(lambda: list(_functions(functions)[1](item)))
    if cut.warnings or cut.error is not None:
        yield -2 - number, _pack(Outcome(None, cut.warnings, cut.error))
    for index, (key, piece) in enumerate(cut.value or ()):
        yield key, _pack((functions, (number, index), piece))


def _work(regroups: bool, group: tuple[int, Iterable[bytes]]) -> Iterator[Keyed]:
    """Does one task, or one group of pieces. The state and the faults pass through."""
    number, packed = group[0], list(group[1])
    if number < 0:
        yield number, packed[0]
        return
    tasks = list(map(_unpack, packed))
    work, by_place = _functions(tasks[0][0])[0], {place: item for _, place, item in tasks}
    items = [by_place[place] for place in sorted(by_place)]
    yield number, _pack(Outcome.of(lambda: work(items if regroups else items[0])))


def _key_by_run(result: Keyed) -> Iterator[tuple[int, Keyed]]:
    yield result[0] if result[0] < 0 else result[0] // MERGED_AT_ONCE, result


def _merge_run(merge: Merge, results: Mapping[int, bytes]) -> bytes:
    """Merges one run of results. The state and each fault are a run of their own, and pass through."""
    if (first := min(results)) < 0:
        return results[first]
    parts = [_unpack(results[number]) for number in sorted(results)]
    return _pack(Outcome.of(lambda: merge([part.value for part in parts]), parts))


def _keep(stage: Each, results: Mapping[int, bytes]) -> bytes:
    """Hands the state the results of all the tasks."""
    # Downwards from -1 come the state and then the faults of cutting, in the order of their items.
    before, *cuts = (_unpack(results[number]) for number in sorted(results, reverse=True) if number < 0)
    parts = [_unpack(results[number]) for number in sorted(results) if number >= 0]

    def keep() -> None:
        if stage.keep:
            stage.keep(before.value, stage.joined(part.value for part in parts))

    return _pack(_with_state(before, Outcome.of(keep, [before, *cuts, *parts])))


def _report(folder: str, state: bytes) -> list[bytes]:
    Store(folder).write("outcome", state)
    return []


def _with_state(before: Outcome, now: Outcome) -> Outcome:
    """The state of `before`, which a stage changes in place, with the warnings and the error of `now`."""
    return Outcome(before.value if now.error is None else None, now.warnings, now.error)


@functools.lru_cache(maxsize=1)
def _functions(packed: bytes) -> Any:
    """Unpacks a stage's functions once for each process, so that what they load serves all of its tasks."""
    return _unpack(packed)


def _pack(value: Any) -> bytes:
    """Pickles and compresses a value. The user's modules come first, since the value may hold their classes."""
    return zlib.compress(pickle.dumps(UserModules.installed()) + pickle.dumps(value), 1)


def _unpack(packed: bytes) -> Any:
    stream = io.BytesIO(zlib.decompress(packed))
    pickle.load(stream).install()
    return pickle.load(stream)
