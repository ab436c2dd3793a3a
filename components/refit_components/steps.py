"""What Refit's executors share: one artifact for each key, a name in the display, and a log on the outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterable
from typing import Any, ClassVar
from unittest import mock

from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.types import Artifact

from refit_components import progress
from refit_components.workers import BeamWorkers, parsed_options

_LOG = "refit_step"
Artifacts = dict[str, Artifact]


class Step(BaseBeamExecutor):
    """An executor. Its time and warnings travel on its output artifacts, so they reach Commit on any runner."""

    name: ClassVar[str]

    def __init__(self, context: Any = None) -> None:
        parsed_options(getattr(context, "beam_pipeline_args", None) or ())
        with _without_arguments():
            super().__init__(context)

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        raise NotImplementedError

    def Do(
        self,
        input_dict: dict[str, list[Artifact]],
        output_dict: dict[str, list[Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        inputs, outputs = (
            {key: found[0] for key, found in side.items() if found} for side in (input_dict, output_dict)
        )
        self.workers = BeamWorkers(self._beam_pipeline_args, self._get_tmp_dir())
        with progress.step(self.name) as log, contextlib.closing(self.workers):
            self.run(inputs, outputs, exec_properties)
        for artifact in outputs.values():
            artifact.set_string_custom_property(_LOG, json.dumps(dataclasses.asdict(log)))


class StockStep(Step):
    """Runs one of TFX's own executors as a step."""

    stock: ClassVar[Any]

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        listed = ({key: [artifact] for key, artifact in side.items()} for side in (inputs, outputs))
        with _without_arguments():
            executor = self.stock(self._context)
        executor.Do(*listed, settings)


def _without_arguments() -> contextlib.AbstractContextManager[Any]:
    """A new Beam executor parses the program's arguments as Abseil flags, and fails on another program's `-v`."""
    return mock.patch.object(sys, "argv", sys.argv[:1])


def step_logs(artifacts: Iterable[Artifact]) -> list[progress.StepLog]:
    """The logs of the steps that made these artifacts, one for each step."""
    texts = dict.fromkeys(artifact.get_string_custom_property(_LOG) for artifact in artifacts)
    return [progress.StepLog(**json.loads(text)) for text in texts if text]
