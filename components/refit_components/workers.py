"""Runs a function over items with Beam, and brings the small result back to the executor."""

from __future__ import annotations

import functools
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems

Result = TypeVar("Result")


class Workers:
    """Every function given to it must pickle, and must be safe to run twice."""

    def __init__(self, make_pipeline: Callable[[], beam.Pipeline], scratch: str) -> None:
        self._make_pipeline, self._scratch = make_pipeline, scratch

    def map(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        numbered = self.reduce(functools.partial(_numbered, work), _joined, list(enumerate(items)))
        return [result for _, result in sorted(numbered, key=lambda pair: pair[0])]

    def reduce(
        self,
        work: Callable[[Any], Result],
        merge: Callable[[Iterable[Result]], Result],
        items: Sequence[Any],
        regroup: Callable[[Any], Iterable[tuple[int, Any]]] | None = None,
    ) -> Result:
        """`merge` takes any number of results, none included.

        `regroup` cuts each item into numbered pieces; `work` then gets all the pieces that have one number.
        """
        path = os.path.join(self._scratch, uuid.uuid4().hex)
        with self._make_pipeline() as pipeline:
            elements = pipeline | beam.Create(items)
            if regroup:
                elements = elements | beam.FlatMap(_call, regroup) | beam.GroupByKey() | beam.Values()
            _ = elements | "Work" >> beam.Map(_call, work) | beam.CombineGlobally(merge) | beam.Map(_write, path)
        with FileSystems.open(path) as stream:
            result: Result = pickle.load(stream)
        FileSystems.delete([path])
        return result


def _call(element: Any, function: Callable[[Any], Any]) -> Any:
    return function(element)


def _numbered(work: Callable[[Any], Any], pair: tuple[int, Any]) -> list[tuple[int, Any]]:
    return [(pair[0], work(pair[1]))]


def _joined(lists: Iterable[Any]) -> Any:
    return [item for items in lists for item in items]


def _write(result: Any, path: str) -> None:
    with FileSystems.create(path) as stream:
        pickle.dump(result, stream)
