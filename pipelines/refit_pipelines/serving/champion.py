"""The version in service, which follows the registry's log."""

from __future__ import annotations

import contextlib
import gc
import time
import weakref
from collections.abc import Sequence

from refit_components.runtime import progress
from refit_pipelines.job.config import Job
from refit_pipelines.predict import stored_version
from refit_pipelines.predict.predictor import Predictor
from refit_pipelines.registry.registry import Registry
from refit_pipelines.serving.metrics import ServerMetrics
from refit_pipelines.serving.signatures import Signatures

_RETRY_SECONDS = 30


class ServedVersion:
    """Loaded and warm. A request keeps the one that it began with, so its files last as long as it does."""

    def __init__(self, job: Job, registry: Registry, number: int, overrides: Sequence[str]) -> None:
        files = contextlib.ExitStack()
        weakref.finalize(self, files.close)
        model = files.enter_context(stored_version.stored_model(registry, number))
        self.number, self.predictor = number, Predictor(model, job.data, overrides)
        statistics = stored_version.training_statistics(registry, number)
        self.monitor = stored_version.input_monitor(job, self.predictor.input_spec, statistics)
        self.signatures = Signatures(model)
        # TensorFlow optimizes each signature on its first call.
        self.signatures.warm_up()
        self.predictor.answer(self.predictor.trial_rows(1))


class Champion:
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
