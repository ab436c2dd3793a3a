"""What Refit's executors share: one artifact for each key, a name in the display, and a log on the outputs."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tfx.components.util import examples_utils
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.proto import example_gen_pb2
from tfx.types import Artifact, artifact_utils, standard_artifacts

from refit_components.compat import without_program_arguments
from refit_components.runtime import progress, tfx_files
from refit_components.runtime.stages import BeamWorkers, parsed_options
from refit_components.runtime.storage import Store, is_url, local_output

_LOG = "refit_step"
_EXAMPLES = standard_artifacts.Examples.TYPE_NAME
Artifacts = dict[str, Artifact]
tfx_files.register("s3")


class Step(BaseBeamExecutor):
    """An executor. Its time and warnings travel on its output artifacts, so they reach Commit on any runner."""

    name: ClassVar[str]
    in_place: ClassVar[bool] = False
    """Whether it takes every artifact's URL. If not, it takes those of examples, and gets local copies of the rest."""

    def __init__(self, context: Any = None) -> None:
        parsed_options(getattr(context, "beam_pipeline_args", None) or ())
        with without_program_arguments():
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
        with progress.step(self.name) as log, contextlib.closing(self.workers), contextlib.ExitStack() as copies:
            for side, copied in ((inputs, _downloaded), (outputs, local_output)):
                for artifact in side.values():
                    if is_url(artifact.uri) and not (self.in_place or artifact.type_name == _EXAMPLES):
                        copies.callback(setattr, artifact, "uri", artifact.uri)
                        artifact.uri = str(copies.enter_context(copied(artifact.uri)))
            self.run(inputs, outputs, exec_properties)
        for artifact in outputs.values():
            artifact.set_string_custom_property(_LOG, json.dumps(dataclasses.asdict(log)))


@contextlib.contextmanager
def _downloaded(folder: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="refit-") as local:
        Store(folder).download("", Path(local))
        yield Path(local)


class StockStep(Step):
    """Runs one of TFX's own executors as a step."""

    stock: ClassVar[Any]

    def run(self, inputs: Artifacts, outputs: Artifacts, settings: dict[str, Any]) -> None:
        listed = ({key: [artifact] for key, artifact in side.items()} for side in (inputs, outputs))
        with without_program_arguments():
            executor = self.stock(self._context)
        executor.Do(*listed, settings)


def step_logs(artifacts: Iterable[Artifact]) -> list[progress.StepLog]:
    """The logs of the steps that made these artifacts, one for each step."""
    texts = dict.fromkeys(artifact.get_string_custom_property(_LOG) for artifact in artifacts)
    return [progress.StepLog(**json.loads(text)) for text in texts if text]


def describe_examples(examples: Artifact, splits: Sequence[str], tf_examples: bool) -> None:
    """Sets the properties that stock components go by."""
    examples.split_names = artifact_utils.encode_split_names(list(splits))
    payload = example_gen_pb2.FORMAT_TF_EXAMPLE if tf_examples else example_gen_pb2.FORMAT_PARQUET
    examples_utils.set_payload_format(examples, payload)
    if not tf_examples:
        examples_utils.set_file_format(examples, "FILE_FORMAT_PARQUET")
