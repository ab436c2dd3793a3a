"""The order in which the server works on requests.

A request is a `Work`. A small one is done in one step. A large one takes a step for each piece of its rows, one such
request at a time, and before each step gives way to the small ones. Requests of a few rows share a step, since a call
of the model costs hardly more for 30 rows than for one.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar

Work = Iterator[bytes | None]
"""Yields None wherever it can pause, and at last the JSON of its answer."""
Item = TypeVar("Item")

_LONGEST_WAIT = 0.05  # seconds for which a large request gives way, so that steady traffic cannot starve it
_THREADS = 40


class Turns:
    """Runs work in threads, and lets the small requests go first."""

    def __init__(self) -> None:
        self._small, self._no_small, self._large = 0, asyncio.Event(), asyncio.Lock()
        self._threads = ThreadPoolExecutor(_THREADS)

    async def at_once(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Makes a call to which large requests give way."""
        self._small += 1
        self._no_small.clear()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        finally:
            self._small -= 1
            if not self._small:
                self._no_small.set()

    async def finish(self, work: Work) -> bytes:
        answer: bytes | None = await self.at_once(next, work)
        if answer is not None:
            return answer
        async with self._large:
            while answer is None:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._no_small.wait(), _LONGEST_WAIT)
                answer = await asyncio.get_running_loop().run_in_executor(self._threads, next, work)
        return answer


class _Waiting(NamedTuple):
    item: Any
    rows: int
    answer: asyncio.Future[bytes]


class Batcher(Generic[Item]):
    """Answers an item at once if it is idle. Those that come in the meantime go into the next call together.

    Args:
        answer: Gives the answer to each of some items, in order.
        most_rows: In one call. No item may have more.
    """

    def __init__(self, turns: Turns, answer: Callable[[Sequence[Item]], list[bytes]], most_rows: int) -> None:
        self._turns, self._answer, self._most_rows = turns, answer, most_rows
        self._waiting: list[_Waiting] = []
        self._task: asyncio.Task[None] | None = None

    async def answer(self, item: Item, rows: int) -> bytes:
        self._waiting.append(waiting := _Waiting(item, rows, asyncio.get_running_loop().create_future()))
        self._task = self._task or asyncio.create_task(self._work_off())
        return await waiting.answer

    async def _work_off(self) -> None:
        while self._waiting:
            totals = itertools.accumulate(one.rows for one in self._waiting)
            count = sum(1 for _ in itertools.takewhile(self._most_rows.__ge__, totals))
            batch, self._waiting = self._waiting[:count], self._waiting[count:]
            outcomes = await self._turns.at_once(self._outcomes, [one.item for one in batch])
            for one, outcome in zip(batch, outcomes, strict=True):
                if not one.answer.cancelled():
                    (one.answer.set_exception if isinstance(outcome, Exception) else one.answer.set_result)(outcome)
        self._task = None

    def _outcomes(self, items: Sequence[Item]) -> list[Any]:
        """Each item's answer or error. A call that fails is halved, so a wrong request spoils no other."""
        try:
            return self._answer(items)
        except Exception as error:
            half = len(items) // 2
            return [*self._outcomes(items[:half]), *self._outcomes(items[half:])] if half else [error]
