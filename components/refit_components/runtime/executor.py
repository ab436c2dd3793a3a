"""The base class of Refit's TFX executors, and what they record on their artifacts."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

from tfx.components.util import examples_utils
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.proto import example_gen_pb2
from tfx.types import Artifact, artifact_utils, standard_artifacts

from refit_components.compat import without_program_arguments
from refit_components.runtime import progress, tfx_files
from refit_components.runtime.stages import BeamWorkers, parsed_options
from refit_components.runtime.storage import LocalCopy, is_url, local_output

_LOG = "refit_step"
_EXAMPLES = standard_artifacts.Examples.TYPE_NAME
Artifacts = dict[str, Artifact]
tfx_files.register("s3")  # on import, so that a pipeline of the user's own can have its root there


class Step(BaseBeamExecutor):
    """A TFX executor whose subclasses implement `run`.

    It gives them one artifact for each key, and `workers` for their stages. The step's time and warnings are stored
    on its output artifacts, so they reach the last step on any runner.
    """

    name: ClassVar[str]
    """The step's name in the display and in the record."""
    in_place: ClassVar[bool] = False
    """Whether `run` can work on artifacts in a bucket. If not, it gets local copies of all but the examples."""

    def __init__(self, context: Any = None) -> None:
        # A wrong option becomes a message here, before TFX hands it to Beam, which would end the process.
        parsed_options(*getattr(context, "beam_pipeline_args", None) or ())
        with without_program_arguments():
            super().__init__(context)

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        """Does the step's work. An optional input that was not given has no key."""
        raise NotImplementedError

    def Do(
        self,
        input_dict: dict[str, list[Artifact]],
        output_dict: dict[str, list[Artifact]],
        exec_properties: dict[str, Any],
    ) -> None:
        """TFX's entry point."""
        inputs, outputs = (
            {key: found[0] for key, found in side.items() if found} for side in (input_dict, output_dict)
        )
        self.workers = BeamWorkers(self._beam_pipeline_args, self._get_tmp_dir())
        with progress.step(self.name) as log, contextlib.closing(self.workers), contextlib.ExitStack() as copies:
            for artifact in filter(self._needs_copy, inputs.values()):
                _redirect(artifact, copies.enter_context(LocalCopy(artifact.uri)).download(), copies)
            for artifact in filter(self._needs_copy, outputs.values()):
                _redirect(artifact, copies.enter_context(local_output(artifact.uri)), copies)
            self.run(inputs, outputs, exec_properties)
        for artifact in outputs.values():
            artifact.set_string_custom_property(_LOG, json.dumps(dataclasses.asdict(log)))

    def run_inside(self, step: type[Step], inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        """Does another step's work as a part of this one, on this machine."""
        executor = step(self._context)
        executor.workers = cast(BeamWorkers, self.workers.on_this_machine())
        executor.run(inputs, outputs, settings)

    def _needs_copy(self, artifact: Artifact) -> bool:
        # Examples may be larger than the disk, so every step streams them from where they lie.
        return is_url(artifact.uri) and not (self.in_place or artifact.type_name == _EXAMPLES)


def _redirect(artifact: Artifact, folder: Path, until: contextlib.ExitStack) -> None:
    """Points the artifact at a local folder. It gets its URL back before TFX records it."""
    until.callback(setattr, artifact, "uri", artifact.uri)
    artifact.uri = str(folder)


class StockStep(Step):
    """Runs one of TFX's own executors as a step."""

    stock: ClassVar[Any]

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        listed = ({key: [artifact] for key, artifact in side.items()} for side in (inputs, outputs))
        with without_program_arguments():
            executor = self.stock(self._context)
        executor.Do(*listed, settings)


def new_artifact(kind: type[Artifact], uri: str) -> Artifact:
    """An artifact that ML Metadata never hears of, for `run_inside`."""
    artifact = kind()
    artifact.uri = uri
    return artifact


def step_logs(artifacts: Iterable[Artifact]) -> list[progress.StepLog]:
    """The logs of the steps that made these artifacts, one for each step."""
    texts = dict.fromkeys(artifact.get_string_custom_property(_LOG) for artifact in artifacts)
    return [progress.StepLog(**json.loads(text)) for text in texts if text]


def describe_examples(examples: Artifact, splits: Sequence[str], tf_examples: bool) -> None:
    """Records an Examples artifact's splits and format, in the properties that TFX's own components read."""
    examples.split_names = artifact_utils.encode_split_names(list(splits))
    payload = example_gen_pb2.FORMAT_TF_EXAMPLE if tf_examples else example_gen_pb2.FORMAT_PARQUET
    examples_utils.set_payload_format(examples, payload)
    if not tf_examples:
        examples_utils.set_file_format(examples, "FILE_FORMAT_PARQUET")
