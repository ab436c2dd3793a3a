"""Posts JSON to a secret URL. No error that leaves this module holds any part of it."""

from __future__ import annotations

import json
import os
import queue
import threading
import time
import urllib.parse
import urllib.request
from typing import Any

DEADLINE = 15.0  # seconds, for all attempts together
PAUSES = (0.0, 1.0, 3.0)  # seconds before each attempt


class Undelivered(Exception):
    pass


def post(variable: str, payload: dict[str, Any]) -> None:
    """`variable` names the environment variable that holds the URL."""
    url = os.environ.get(variable, "").strip()
    if not url:
        raise Undelivered("the environment variable that notify.webhook_env names is not set")
    if not url.lower().startswith(("http://", "https://")):
        raise Undelivered(f"{variable} must hold a URL that starts with https:// or http://")
    body, end = json.dumps(payload).encode(), time.monotonic() + DEADLINE
    # A socket's timeout bounds neither a name lookup nor an answer that trickles in.
    results: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threading.Thread(target=lambda: results.put(_deliver(url, body, end)), daemon=True).start()
    try:
        problem = results.get(timeout=DEADLINE)
    except queue.Empty:
        problem = f"no answer within {DEADLINE:g} s"
    if problem:
        raise Undelivered(problem)


def _deliver(url: str, body: bytes, end: float) -> str | None:
    """What went wrong, if anything."""
    problem = "no time was left"
    for pause in PAUSES:
        if time.monotonic() + pause >= end:
            break
        time.sleep(pause)
        try:
            status = _send(url, body)
        except OSError as error:
            problem = f"it could not be reached ({type(getattr(error, 'reason', error)).__name__})"
            continue
        except Exception as error:
            return f"its URL or its answer is malformed ({type(error).__name__})"
        if 200 <= status < 300:
            return None
        problem = f"it answered HTTP {status}"
        if status < 500 and status != 429:
            break
    return problem


def _send(url: str, body: bytes) -> int:
    """Follows no redirect, which would turn the POST into a GET and lose the message."""
    parts, credentials = urllib.parse.urlsplit(url), urllib.request.HTTPPasswordMgrWithPriorAuth()
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if parts.username is not None:
        user, password = (urllib.parse.unquote(part or "") for part in (parts.username, parts.password))
        credentials.add_password(None, url, user, password, is_authenticated=True)
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPBasicAuthHandler(credentials))
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", "User-Agent": "tfx-refit"})
    with opener.open(request, timeout=DEADLINE) as answer:
        return int(answer.status)
