"""The `beam` section of a job, and the arguments that Beam gets."""

from __future__ import annotations

import argparse
import re
import shutil
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, StrictBool, StrictFloat, StrictInt

from refit_components.data.config import refuse_credentials
from refit_components.data.names import nearest
from refit_components.runtime import progress
from refit_components.runtime.stages import OWN_RUNNER
from refit_models.core.errors import InputError

IN_PROCESS = (
    f"--runner={OWN_RUNNER}",
    "--sdk_container_image=unused",  # or TFX builds an sdist of itself for the workers
)
_SECRET = re.compile(r"secret|token|password|access_key")
Value = StrictBool | StrictInt | StrictFloat | str | list[str]


def _checked(options: dict[str, Value]) -> dict[str, Value]:
    """The options under Beam's spelling of their names. Refuses secrets, and what no runner could work with."""
    options = {name.lstrip("-").replace("-", "_").lower(): value for name, value in options.items()}
    for name, value in options.items():
        if _SECRET.search(name):
            raise ValueError(f"{name} would be readable in records and compiled pipelines; use the environment")
        if str(value).lower() == "false":
            raise ValueError(f"Beam's switches cannot be false; leave {name} out, or set Beam's own no_{name} to true")
        refuse_credentials(str(value))
    runner = str(options.get("runner", "")).lower()
    if runner in ("directrunner", "direct"):
        del options["runner"]  # Refit's own choice runs on this machine too, and downloads nothing
    elif runner and "temp_location" not in options:
        raise ValueError("a runner needs `temp_location`: a URL, such as gs://BUCKET/tmp, that its workers can reach")
    if runner.startswith("dataflow") and "sdk_container_image" not in options:
        raise ValueError("Dataflow needs `sdk_container_image`: an image with Beam's SDK and Refit")
    return options


BeamOptions = Annotated[dict[str, Value], AfterValidator(_checked)]


def _with_workers_image(options: Mapping[str, Value]) -> Mapping[str, Value]:
    """Adds the workers' image as `environment_config` for Flink and Spark.

    Only Dataflow reads `sdk_container_image`.
    """
    portable = re.search("flink|spark|portable", str(options.get("runner", "")), re.IGNORECASE)
    in_docker = str(options.get("environment_type", "docker")).lower() == "docker"
    if portable and in_docker and "sdk_container_image" in options and "environment_options" not in options:
        return {"environment_config": options["sdk_container_image"], **options}
    return options


def beam_arguments(options: Mapping[str, Value], workers: int = 1) -> list[str]:
    """The command-line arguments for Beam that a job's `beam` section and `--workers` amount to."""
    arguments = [*IN_PROCESS]  # of two arguments with one name Beam takes the later, so the job's own win
    if workers > 1 and "runner" not in options:
        arguments += ["--direct_running_mode=multi_processing", f"--direct_num_workers={workers}"]
    for name, value in _with_workers_image(options).items():
        if str(value).lower() == "true":
            arguments.append(f"--{name}")
        else:
            arguments += [f"--{name}={one}" for one in (value if isinstance(value, list) else [value])]
    return arguments


def check_with_beam(options: Mapping[str, Value]) -> None:
    """Refuses a runner that Beam does not know, and warns of each such option.

    Beam passes over an unknown option, and may then run in another place than was meant.
    """
    from apache_beam.runners import create_runner

    try:
        create_runner(str(options.get("runner", OWN_RUNNER)))  # which declares its own options
    except (ImportError, ValueError) as error:
        said = str(error).partition(". Valid")[0]
        raise InputError(f"beam.runner: {said}. Give a name such as DataflowRunner, or a class's full path.") from None
    # Beam starts its job server for these with `java -jar`: apache_beam/runners/portability/job_server.py.
    runner, has_server = (
        str(options.get("runner", "")),
        bool({"job_endpoint", "flink_submit_uber_jar", "spark_submit_uber_jar"} & options.keys()),
    )
    if re.search("flink|spark", runner, re.IGNORECASE) and not has_server and not shutil.which("java"):
        raise InputError(
            f"beam.runner: {runner} needs Java where the job is submitted. Install it, or give beam.job_endpoint."
        )
    known = _declared_options()
    for name in options:
        if name not in known:
            progress.warn(f"beam.{name}: Beam knows no such option, and may ignore it. {nearest(name, known)}")


def _declared_options() -> list[str]:
    """Beam's options as they are typed. Its own list has the attributes that they set, such as `address` for Dask's."""
    from apache_beam.options.pipeline_options import PipelineOptions

    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    return [flag.lstrip("-") for flag in parsers[0]._option_string_actions]
