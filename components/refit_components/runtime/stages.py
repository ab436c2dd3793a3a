"""A component's work on the data, as a chain of named stages. `Workers` runs it in threads, or as one Beam pipeline.

The stages share one object, the state, which travels from each to the next. On Beam, all of it must pickle, and any
part may run twice: it must then do no harm, and list the same tasks.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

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
