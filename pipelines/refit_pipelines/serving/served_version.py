"""A version as the server holds it, and the following of the registry's log."""

from __future__ import annotations

import gc
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from refit_components.runtime import progress
from refit_components.runtime.memory import release_memory
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.serving.predictor import Predictor
from refit_pipelines.serving.signatures import Signatures
from refit_pipelines.serving.stored_version import StoredVersion, input_monitor, live_logs

if TYPE_CHECKING:
    from refit_pipelines.serving.traffic import ServerMetrics

_RETRY_SECONDS = 30  # before another attempt to load a champion that failed


class ServedVersion(StoredVersion):
    """A version that is loaded and warm. A request keeps the one that it began with, and so its files."""

    def __init__(self, job: Job, folder: str, registry: Registry, number: int, overrides: Sequence[str]) -> None:
        super().__init__(registry, number)
        self.predictor = Predictor(self.model, job.data, overrides, job.model, live_logs(job, folder, self.model))
        self.monitor = input_monitor(job, self.predictor.input_spec, self.statistics)
        self.signatures = Signatures(self.predictor)
        # TensorFlow optimizes each signature on its first call.
        self.signatures.warm_up()
        self.predictor.answer(self.predictor.trial_rows(1))


class ChampionFollower:
    """Holds the version in service as `current`, and replaces it when the log names another."""

    def __init__(
        self, job: Job, folder: str, registry: Registry, overrides: Sequence[str], metrics: ServerMetrics
    ) -> None:
        self._job, self._registry, self._overrides, self._metrics = job, registry, overrides, metrics
        self._folder, self._events = folder, registry.store.names("log")
        self._retry_at: float | None = None
        self._is_tidy = False
        self._serve(registry.champion(registry.state()))
        self._tidy()

    def follow(self) -> None:
        """Switches if the log names another champion. Whatever goes wrong, the old one stays."""
        if not self._is_tidy:  # by now the requests to the version before have ended
            self._tidy()
        try:
            # One listing, where the whole log would be a request for each event.
            events = self._registry.store.names("log")
            if events == self._events and (self._retry_at is None or time.monotonic() < self._retry_at):
                return
            self._events, self._retry_at = events, None
            if (number := self._registry.champion(self._registry.state())) != self.current.number:
                self._is_tidy = False
                self._serve(number)
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._metrics.load_failures.inc()
            progress.warn(f"Version {self.current.number} stays in service; the champion cannot be loaded: {error}")

    def _serve(self, number: int) -> None:
        self.current = ServedVersion(self._job, self._folder, self._registry, number, self._overrides)
        self._metrics.version.set(number)

    def _tidy(self) -> None:
        """Frees earlier versions. What is left is frozen, or a large request would have Python walk through it all."""
        gc.unfreeze()
        release_memory()
        gc.freeze()
        self._is_tidy = True
