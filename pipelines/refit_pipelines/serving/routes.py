"""The server's routes: `/predict`, those of TensorFlow Serving's REST API, the health check and the metrics.

A request for predictions is a `Work`. A small one is done in one step. A large one takes a step for each piece of its
rows, one such request at a time, and before each step gives way to the small ones.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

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
from refit_pipelines.serving import limits
from refit_pipelines.serving.predictor import Answers
from refit_pipelines.serving.served_version import ChampionFollower, ServedVersion
from refit_pipelines.serving.traffic import ServerMetrics, Traffic

Work = Iterator[bytes | None]
"""Yields None wherever it can pause, and at last the JSON of its answer."""
_OVERLAY_NAME = "model"  # what the overlay's TensorFlow Serving calls every job
_ROWS_FORM = 'Send {"rows": [{"COLUMN": VALUE}]}, and for a recommender any of top, query, only, never and where.'
_LONGEST_WAIT = 0.05  # seconds for which a large request gives way, so that steady traffic cannot starve it


class _Turns:
    """Runs each `Work` in threads, and lets the small ones go first."""

    def __init__(self) -> None:
        self._small, self._no_small, self._large = 0, asyncio.Event(), asyncio.Lock()

    async def finish(self, work: Work) -> bytes:
        self._small += 1
        self._no_small.clear()
        try:
            answer = await run_in_threadpool(next, work)
        finally:
            self._small -= 1
            if not self._small:
                self._no_small.set()
        if answer is not None:
            return answer
        async with self._large:
            while answer is None:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._no_small.wait(), _LONGEST_WAIT)
                answer = await run_in_threadpool(next, work)
        return answer


def _answer_rows(traffic: Traffic, version: ServedVersion, body: dict[str, Any]) -> Work:
    rows, top = body.get("rows"), body.get("top", 10)
    options = {name: value for name, value in body.items() if name not in ("rows", "top")}
    if not isinstance(rows, list) or options.keys() - {"query", "only", "never", "where"}:
        raise InputError(_ROWS_FORM)
    pieces = limits.pieces(len(rows), (cell for row in rows if type(row) is dict for cell in row.values()), top)
    parts, texts = [], []
    for piece in [slice(0, None)] if version.predictor.is_together(options.get("query")) else pieces:
        yield from [None] * (len(pieces) > 1)
        parts.append(answers := version.predictor.answer(rows[piece], top, first_row=piece.start, **options))
        texts.append(_encoded(answers.dicts()))
    if options.get("query") in (None, getattr(version.predictor.config, "query", None)):  # others have other columns
        traffic.add(version, rows, parts[0] if len(parts) == 1 else Answers.joined(parts))
    yield b'{"version":%d,"answers":%b}' % (version.number, _one_list(texts))


def _answer_tensors(version: ServedVersion, body: dict[str, Any]) -> Work:
    call = version.signatures.checked(body)
    texts: dict[str, list[bytes]] = {}
    yield from [None] * (len(call.pieces) > 1)
    for outputs in version.signatures.outputs(call):
        if call.by_row and len(outputs) > 1:
            outputs = {"": [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]}
        for name, values in outputs.items():
            texts.setdefault(name, []).append(_encoded(values))
        yield from [None] * (len(call.pieces) > 1)
    joined = {name: own[0] if len(own) == 1 else _one_list(own) for name, own in texts.items()}
    named = b"{%b}" % b",".join(_encoded(name) + b":" + text for name, text in joined.items())
    key = b"predictions" if call.by_row else b"outputs"
    yield b'{"%b":%b}' % (key, named if len(joined) > 1 else next(iter(joined.values())))


def _encoded(content: Any) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()


def _one_list(lists: Sequence[bytes]) -> bytes:
    """Joins lists that are in JSON already."""
    return b"[%b]" % b",".join(text[1:-1] for text in lists if text != b"[]")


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

    turns = _Turns()

    def predicting(
        route: str, answer: Callable[[ServedVersion, dict[str, Any]], Work]
    ) -> Callable[[Request], Awaitable[Response]]:
        """Makes an endpoint that is counted and timed."""

        def work(version: ServedVersion, body: bytes) -> Work:
            yield from [None] * (len(body) > limits.SMALL_BYTES)
            yield from answer(version, _parsed(body))

        async def endpoint(request: Request) -> Response:
            start = time.perf_counter()
            try:
                body, version = await _body(request), version_for(request)
                content = await turns.finish(work(version, body))
                response = Response(content, 200, {"Refit-Version": str(version.number)}, "application/json")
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

    tensors = predicting("tensorflow", _answer_tensors)
    routes = [
        Route("/predict", predicting("rows", functools.partial(_answer_rows, traffic)), methods=["POST"]),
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

    async def read() -> None:
        async for chunk in request.stream():
            body.extend(chunk)
            limits.refuse_bytes(len(body))

    try:
        await asyncio.wait_for(read(), limits.UPLOAD_SECONDS)
    except asyncio.TimeoutError:
        said = f"The body did not arrive within {limits.UPLOAD_SECONDS:g} s."
        raise HTTPException(408, said, {"Connection": "close"}) from None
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
    return Response(_encoded(content), status, headers, "application/json")


def _failure(request: Request, error: Exception) -> Response:
    """The response to an error. A client learns the cause only if it lies in the request."""
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, InputError | ClientDisconnect):
        return _json({"error": str(error)}, 413 if isinstance(error, limits.TooLarge) else 400)
    progress.warn(f"{request.url.path} failed: {type(error).__name__}: {error}")
    return _json({"error": "The model failed; the server's log says why."}, 500)
