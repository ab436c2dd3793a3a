"""`refit serve`: the process that answers for the champion over HTTP. `routes` has what it answers.

Three threads run: uvicorn's, one that follows the registry's log, and one that counts and logs the answered rows.
"""

from __future__ import annotations

import contextlib
import gc
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from refit_components.runtime import progress
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.serving import limits
from refit_pipelines.serving.routes import application
from refit_pipelines.serving.served_version import ChampionFollower
from refit_pipelines.serving.traffic import RequestLog, ServerMetrics, Traffic

_PERIOD = 1.0  # seconds between two looks at the registry, and at the traffic
_GRACE = 20  # seconds for the requests that are under way at the end


@contextlib.contextmanager
def serving(
    job: Job,
    registry: Registry,
    listener: socket.socket,
    overrides: Sequence[str] = (),
    request_log: str | None = None,
    folder: str = ".",
) -> Iterator[None]:
    """Serves the job on a bound socket while the block runs. `folder` is what the job's paths start from."""
    metrics = ServerMetrics()
    traffic = Traffic(metrics, RequestLog(request_log, metrics) if request_log else None)
    champion = ChampionFollower(job, folder, registry, overrides, metrics)
    config = uvicorn.Config(
        application(job.name, champion, traffic, metrics),
        http=_TimedProtocol,
        log_config=None,
        access_log=False,
        lifespan="off",
        proxy_headers=False,
        timeout_graceful_shutdown=_GRACE,
    )
    server, stop = uvicorn.Server(config), threading.Event()
    threads = [threading.Thread(target=server.run, args=([listener],))]
    threads += [threading.Thread(target=_repeat, args=(work, stop)) for work in (champion.follow, traffic.flush)]
    listener.listen()
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        stop.set()
        threads[0].join()
        traffic.flush(last=True)
        for thread in threads[1:]:
            thread.join()
        gc.unfreeze()


def _repeat(work: Callable[[], None], stop: threading.Event) -> None:
    """Calls `work` once a period until `stop` is set. A failure is a warning."""
    while not stop.wait(_PERIOD):
        try:
            work()
        except Exception as error:
            progress.warn(f"{work.__qualname__} failed: {type(error).__name__}: {error}")


class _TimedProtocol(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """Closes a connection whose headers do not arrive. uvicorn's own timer stops at the first byte."""

    _timer: Any = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_headers()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_headers()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._timer.cancel()

    def _await_headers(self) -> None:
        def close_if_none_came(last_request: Any) -> None:
            if self.cycle is last_request and (last_request is None or last_request.response_complete):
                self.transport.close()

        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(limits.UPLOAD_SECONDS, close_if_none_came, self.cycle)
