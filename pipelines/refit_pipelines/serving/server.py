"""Runs the application on uvicorn, with a thread that follows the registry and one that digests the traffic."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator, Sequence

import uvicorn

from refit_components.runtime import progress
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.serving.champion import Champion
from refit_pipelines.serving.metrics import ServerMetrics
from refit_pipelines.serving.request_log import RequestLog
from refit_pipelines.serving.routes import application
from refit_pipelines.serving.traffic import Traffic

_PERIOD = 1.0  # seconds between two looks at the registry, and at the traffic
_GRACE = 20  # seconds for the requests that are under way at the end


@contextlib.contextmanager
def serving(
    job: Job,
    registry: Registry,
    host: str = "127.0.0.1",
    port: int = 0,
    overrides: Sequence[str] = (),
    request_log: str | None = None,
) -> Iterator[str]:
    """Serves meanwhile, at the URL that it yields. Port 0 is any free one."""
    metrics = ServerMetrics()
    traffic = Traffic(metrics, RequestLog(request_log, metrics) if request_log else None)
    with _bound(host, port) as listener:
        champion = Champion(job, registry, overrides, metrics)
        app = application(job.name, champion, traffic, metrics)
        config = uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=_GRACE
        )
        server, stop = uvicorn.Server(config), threading.Event()
        threads = [threading.Thread(target=server.run, args=([listener],))]
        threads += [threading.Thread(target=_repeat, args=(work, stop)) for work in (champion.follow, traffic.digest)]
        listener.listen()
        for thread in threads:
            thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            stop.set()
            threads[0].join()
            traffic.digest(last=True)
            for thread in threads[1:]:
                thread.join()


@contextlib.contextmanager
def _bound(host: str, port: int) -> Iterator[socket.socket]:
    """Before the model is loaded, so that a wrong address is refused at once. Nobody can connect yet."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, port))
        except (OSError, TypeError) as error:
            raise InputError(
                f"Cannot listen on {host}, port {port} ({error}); give another --host or --port."
            ) from None
        yield listener


def _repeat(work: Callable[[], None], stop: threading.Event) -> None:
    while not stop.wait(_PERIOD):
        try:
            work()
        except Exception as error:
            progress.warn(f"{work.__qualname__} failed: {type(error).__name__}: {error}")
