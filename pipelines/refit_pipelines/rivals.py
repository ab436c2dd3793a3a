"""Copies of stored versions, in the form in which the Evaluator and the Trainer take a model."""

from __future__ import annotations

from pathlib import Path

from tfx.utils import path_utils

from refit_components.plan import REFERENCE, VERSION_FILE
from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import EVALUATION, Registry


def fetch_rivals(
    registry: Registry, state: State, champion: int | None, anchor: int | None, uris: tuple[str, str]
) -> None:
    """`uris` are the local folders of the two artifacts. That of a version which is None stays empty."""
    for number, uri in zip((champion, anchor), uris, strict=True):
        if number:
            registry.store.download(registry.judged_model(state, number), Path(path_utils.serving_model_dir(uri)))
    if champion:
        registry.store.download(
            f"{registry.folder(state, champion)}/{EVALUATION}/{REFERENCE}", Path(uris[0], REFERENCE)
        )
        Path(uris[0], VERSION_FILE).write_text(str(champion))
