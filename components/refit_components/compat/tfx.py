"""What TFX has no argument for. Each function imports only the part of TFX that it needs."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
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
    """A new Beam executor parses the program's arguments as Abseil flags, and fails on another program's `-v`."""
    return _replaced(sys, "argv", sys.argv[:1])


def dag_runner_on(beam_runner: str) -> contextlib.AbstractContextManager[None]:
    """BeamDagRunner takes no options for its own pipeline, and Beam's default runner may download Prism."""
    from apache_beam.options.pipeline_options import StandardOptions

    return _replaced(StandardOptions, "DEFAULT_RUNNER", beam_runner)


def external_artifacts_as_files() -> contextlib.AbstractContextManager[None]:
    """The compiler for Vertex AI has no schema for ExternalArtifact, the type of the plan and the record."""
    from tfx.orchestration.kubeflow.v2 import compiler_utils
    from tfx.types import standard_artifacts
    from tfx.types.experimental import simple_artifacts

    schema_of = compiler_utils.get_artifact_schema
    as_file = {standard_artifacts.ExternalArtifact: simple_artifacts.File}
    return _replaced(compiler_utils, "get_artifact_schema", lambda kind: schema_of(as_file.get(kind, kind)))


def run_vertex_executor(arguments: Sequence[str]) -> None:
    """TFX's entry point on Vertex AI, which otherwise takes only the program's own arguments."""
    from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor as entry

    entry.main(entry._parse_flags(list(arguments)))
