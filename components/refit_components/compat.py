"""Every use of a private name of TFX, Beam, tf.Transform, TensorFlow, kfp or openpyxl, and ways around their faults.

`pyproject.toml` bounds each library's version, and `tests/compat` says what an upgrade broke. Each function imports
only the library that it needs, and nothing of Refit.
"""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def without_program_arguments() -> contextlib.AbstractContextManager[None]:
    """Hides the program's arguments. A new Beam executor parses them as Abseil flags, and fails on another's `-v`."""
    return _replaced(sys, "argv", sys.argv[:1])


def dag_runner_on(beam_runner: str) -> contextlib.AbstractContextManager[None]:
    """Makes TFX's BeamDagRunner use this runner. It takes no options, and Beam's default may download Prism."""
    from apache_beam.options.pipeline_options import StandardOptions

    return _replaced(StandardOptions, "DEFAULT_RUNNER", beam_runner)


def external_artifacts_as_files() -> contextlib.AbstractContextManager[None]:
    """Lets TFX's compiler for Vertex AI take an ExternalArtifact, such as the plan, for which it has no schema."""
    from tfx.orchestration.kubeflow.v2 import compiler_utils
    from tfx.types import standard_artifacts
    from tfx.types.experimental import simple_artifacts

    schema_of = compiler_utils.get_artifact_schema
    as_file = {standard_artifacts.ExternalArtifact: simple_artifacts.File}
    return _replaced(compiler_utils, "get_artifact_schema", lambda kind: schema_of(as_file.get(kind, kind)))


def run_vertex_executor(arguments: Sequence[str]) -> None:
    """Calls TFX's entry point for Vertex AI with these arguments, in place of the program's own."""
    from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor as entry

    entry.main(entry._parse_flags(list(arguments)))


def write_graph(preprocessing_fn: Callable[..., Any], input_specs: Mapping[str, Any], folder: str) -> None:
    """Writes a function with no analyzers as a tf.Transform graph, without starting a Beam pipeline.

    `tft.TFTransformOutput(folder)` opens the result.
    """
    from tensorflow_transform import impl_helper

    impl_helper.analyze_in_place(
        preprocessing_fn,
        force_tf_compat_v1=False,
        feature_specs={},
        type_specs=input_specs,
        transform_output_path=folder,
    )


def call_flat(signature: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Calls a SavedModel's signature on tensors that are known to fit it.

    `signature(**inputs)` checks and binds them first, which takes longer than one row's answer.
    """
    outputs = signature.inference_fn.call_flat(*map(inputs.get, signature._arg_keywords), *signature.captured_inputs)
    return dict(zip(sorted(signature.structured_outputs), outputs, strict=True))


def runtime_has_started() -> bool:
    """Whether TensorFlow has started its threads, which a forked process would wait for in vain."""
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return bool(context and context._initialized)


def last_content_type(client: Any) -> str:
    """The content type of the reply to a `kfp.Client`'s last call about experiments."""
    return str(client._experiment_api.api_client.last_response.getheader("Content-Type", ""))


def server_tag(client: Any) -> str:
    """The version of a `kfp.Client`'s server, which its model of the reply drops. Empty if the server does not say."""
    client.get_kfp_healthz()
    reply = json.loads(client._healthz_api.api_client.last_response.data)
    # Through the UI's host, the reply is the UI's own: kubeflow/pipelines, frontend/server/handlers/healthz.ts.
    return str(reply.get("tag_name") or reply.get("apiServerTagName") or "")


def merged_ranges(sheet: Any) -> list[tuple[int, int, int, int]]:
    """The first column and row, and the last, of each merged cell of a sheet. openpyxl's read-only mode drops them."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as xml:
        return [range_boundaries(one.decode()) for one in re.findall(rb'mergeCell ref="([A-Z\d:]+)"', xml.read())]
