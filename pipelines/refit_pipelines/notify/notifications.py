"""The two ways in which a run ends. Whatever goes wrong in telling of them is a warning."""

from __future__ import annotations

import contextlib
import html
from collections.abc import Iterator
from typing import Any

from refit_components.runtime import progress
from refit_models.core.errors import InputError
from refit_pipelines.job.notify import NotifyConfig
from refit_pipelines.notify import prometheus, webhook
from refit_pipelines.notify.termination import on_termination
from refit_pipelines.registry.registry import NOTIFIED, Registry

_MAX_TEXT = 2000  # characters; chat services refuse long messages


def notify_verdict(config: NotifyConfig, registry: Registry, record: dict[str, Any]) -> None:
    """A verdict is sent once. An unchanged run sends the one that an outage or a kill kept from arriving."""
    _write_metrics(config, registry, record["status"])
    verdict = record.get("verdict", record["status"])
    if not config.webhook_env or verdict not in config.events:
        return
    with _warning("The webhook was not told of the verdict"):
        receipt = f"{registry.folder(registry.state(), record['version'])}/{NOTIFIED}"
        if not registry.store.exists(receipt):
            lines = [f"{registry.job} version {record['version']} was {verdict}.", *record["reasons"]]
            lines += [f"Warning: {warning}" for warning in record["warnings"]]
            fields = {key: value for key, value in record.items() if key != "verdict"}
            webhook.post(config.webhook_env, {"text": _chat_text(lines), **fields, "status": verdict})
            registry.store.create(receipt, b"")


def notify_failure(config: NotifyConfig, registry: Registry, error: BaseException | str) -> None:
    _write_metrics(config, registry, "failed")
    if config.webhook_env and "failed" in config.events:
        with _warning("The webhook was not told of the failure"):
            message = _described(error)[:_MAX_TEXT]
            text = _chat_text([f"A run of {registry.job} failed.", message])
            webhook.post(config.webhook_env, {"text": text, "job": registry.job, "status": "failed", "error": message})


@contextlib.contextmanager
def notifying_failure(config: NotifyConfig, registry: Registry) -> Iterator[None]:
    try:
        with on_termination(lambda message: notify_failure(config, registry, message)):
            yield
    except Exception as error:
        notify_failure(config, registry, error)
        raise


def _write_metrics(config: NotifyConfig, registry: Registry, status: str) -> None:
    if config.prometheus:
        with _warning(f"{config.prometheus} was not written"):
            prometheus.write(config.prometheus, registry, status)


def _chat_text(lines: list[str]) -> str:
    """Escaped as Slack asks, or a cell that reads <!channel> would ring everybody."""
    return html.escape("\n".join(lines)[:_MAX_TEXT], quote=False)


def _described(error: BaseException | str) -> str:
    return (
        str(error) if isinstance(error, str | InputError | webhook.Undelivered) else f"{type(error).__name__}: {error}"
    )


@contextlib.contextmanager
def _warning(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        progress.warn(f"{subject}: {_described(error).rstrip('.')}.")
