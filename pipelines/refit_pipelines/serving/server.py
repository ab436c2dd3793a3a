"""`refit serve`: the champion over HTTP, on `/predict` and on TensorFlow Serving's REST routes.

Three threads run: uvicorn's, one that follows the registry's log, and one that counts and logs the answered rows.
"""

from __future__ import annotations

import contextlib
import gc
import json
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from refit_components.data.values.cells import shown
from refit_components.runtime import progress
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.serving import limits
from refit_pipelines.serving.served_version import ServedVersion
from refit_pipelines.serving.traffic import RequestLog, ServerMetrics, Traffic

_PERIOD = 1.0  # seconds between two looks at the registry, and at the traffic
_GRACE = 20  # seconds for the requests that are under way at the end
_RETRY_SECONDS = 30  # before another attempt to load a champion that failed
_OVERLAY_NAME = "model"  # what the overlay's TensorFlow Serving calls every job
_ROWS_FORM = 'Send {"rows": [{"COLUMN": VALUE}]}, with "top" for a recommender if you like.'


@contextlib.contextmanager
def serving(
    job: Job,
    registry: Registry,
    host: str = "127.0.0.1",
    port: int = 0,
    overrides: Sequence[str] = (),
    request_log: str | None = None,
) -> Iterator[str]:
    """Serves the job while the block runs, at the URL that it yields. Port 0 is any free one."""
    metrics = ServerMetrics()
    traffic = Traffic(metrics, RequestLog(request_log, metrics) if request_log else None)
    with _bound(host, port) as listener:
        champion = ChampionFollower(job, registry, overrides, metrics)
        app = application(job.name, champion, traffic, metrics)
        config = uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=_GRACE
        )
        server, stop = uvicorn.Server(config), threading.Event()
        threads = [threading.Thread(target=server.run, args=([listener],))]
        threads += [threading.Thread(target=_repeat, args=(work, stop)) for work in (champion.follow, traffic.flush)]
        listener.listen()
        for thread in threads:
            thread.start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            stop.set()
            threads[0].join()
            traffic.flush(last=True)
            for thread in threads[1:]:
                thread.join()


@contextlib.contextmanager
def _bound(host: str, port: int) -> Iterator[socket.socket]:
    """Takes the address before the model is loaded, so that a wrong one is refused at once. Nobody can connect yet."""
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
    """Calls `work` once a period until `stop` is set. A failure is a warning."""
    while not stop.wait(_PERIOD):
        try:
            work()
        except Exception as error:
            progress.warn(f"{work.__qualname__} failed: {type(error).__name__}: {error}")


class ChampionFollower:
    """Holds the version in service as `current`, and replaces it when the log names another."""

    def __init__(self, job: Job, registry: Registry, overrides: Sequence[str], metrics: ServerMetrics) -> None:
        self._job, self._registry, self._overrides, self._metrics = job, registry, overrides, metrics
        self._events = registry.store.names("log")
        self._retry_at: float | None = None
        self._serve(registry.champion(registry.state()))

    def follow(self) -> None:
        """Switches if the log names another champion. Whatever goes wrong, the old one stays."""
        try:
            # One listing, where the whole log would be a request for each event.
            events = self._registry.store.names("log")
            if events == self._events and (self._retry_at is None or time.monotonic() < self._retry_at):
                return
            self._events, self._retry_at = events, None
            if (number := self._registry.champion(self._registry.state())) != self.current.number:
                self._serve(number)
                gc.collect()  # a SavedModel is full of cycles, and Python cannot see its size
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._metrics.load_failures.inc()
            progress.warn(f"Version {self.current.number} stays in service; the champion cannot be loaded: {error}")

    def _serve(self, number: int) -> None:
        self.current = ServedVersion(self._job, self._registry, number, self._overrides)
        self._metrics.version.set(number)


def application(name: str, champion: ChampionFollower, traffic: Traffic, metrics: ServerMetrics) -> Starlette:
    """Builds the ASGI application."""

    def version_for(request: Request) -> ServedVersion:
        """The version in service, unless the request's path names another model or version."""
        version, path = champion.current, request.path_params
        if path.get("name", name) not in (name, _OVERLAY_NAME):
            raise HTTPException(404, f"This server has the model {name!r}, not {shown(path['name'])}.")
        if path.get("number", version.number) != version.number:
            raise HTTPException(404, f"Version {version.number} is in service, not {path['number']}.")
        return version

    def answer_rows(version: ServedVersion, body: dict[str, Any]) -> dict[str, Any]:
        rows, top = body.get("rows"), body.get("top", 10)
        if not isinstance(rows, list) or type(top) is not int or body.keys() - {"rows", "top"}:
            raise InputError(_ROWS_FORM)
        limits.refuse_rows(len(rows))
        limits.refuse_cells(rows, top)
        answers = version.predictor.answer(rows, top)
        traffic.add(version, rows, answers)
        return {"version": version.number, "answers": answers.dicts()}

    def predicting(
        route: str, answer: Callable[[ServedVersion, dict[str, Any]], Any]
    ) -> Callable[[Request], Awaitable[Response]]:
        """Makes an endpoint of a function from JSON to JSON, which runs in a thread and is counted and timed."""

        def respond(version: ServedVersion, body: bytes) -> Response:
            return _json(answer(version, _parsed(body)), headers={"Refit-Version": str(version.number)})

        async def endpoint(request: Request) -> Response:
            start = time.perf_counter()
            try:
                body = await _body(request)
                response = await run_in_threadpool(respond, version_for(request), body)
            except Exception as error:
                response = _failure(request, error)
            metrics.requests.labels(route, response.status_code).inc()
            metrics.seconds.labels(route).observe(time.perf_counter() - start)
            return response

        return endpoint

    async def status(request: Request) -> Response:
        state = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        return _json({"model_version_status": [{"version": str(version_for(request).number), **state}]})

    async def metadata(request: Request) -> Response:
        version = version_for(request)
        spec = {"name": request.path_params["name"], "signature_name": "", "version": str(version.number)}
        signatures = {"signature_def": version.signatures.metadata()}
        return _json({"model_spec": spec, "metadata": {"signature_def": signatures}})

    async def health(_: Request) -> Response:
        return _json({"version": champion.current.number})

    def exposition(_: Request) -> Response:
        traffic.flush()
        return Response(generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    tensors = predicting("tensorflow", lambda version, body: version.signatures.predict(body))
    routes = [
        Route("/predict", predicting("rows", answer_rows), methods=["POST"]),
        Route("/healthz", health),
        Route("/metrics", exposition),
    ]
    for model in ("/v1/models/{name}", "/v1/models/{name}/versions/{number:int}"):
        routes += [Route(f"{model}:predict", tensors, methods=["POST"]), Route(f"{model}/metadata", metadata)]
        routes.append(Route(model, status))
    return Starlette(routes=routes, exception_handlers={HTTPException: _failure})


async def _body(request: Request) -> bytes:
    """Reads a request's body, and stops at the limit even if the request understates its length."""
    limits.refuse_bytes(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        limits.refuse_bytes(len(body))
    return bytes(body)


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(body)  # which takes NaN, as TensorFlow Serving does
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not JSON: {str(error)[:200]}.") from None
    if not isinstance(parsed, dict):
        raise InputError(f"The body must be a JSON object. {_ROWS_FORM}")
    return parsed


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")


def _failure(request: Request, error: Exception) -> Response:
    """The response to an error. A client learns the cause only if it lies in the request."""
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, InputError | ClientDisconnect):
        return _json({"error": str(error)}, 413 if isinstance(error, limits.TooLarge) else 400)
    progress.warn(f"{request.url.path} failed: {type(error).__name__}: {error}")
    return _json({"error": "The model failed; the server's log says why."}, 500)
