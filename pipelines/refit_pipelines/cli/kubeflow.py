"""The commands that take a job to Kubeflow Pipelines: `compile` and `deploy`."""

import functools
import os
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refit_models.core.errors import InputError
from refit_pipelines.cli.options import JobPath, Overrides, Verbose

if TYPE_CHECKING:
    from refit_pipelines.kubeflow.placement import Placement

_TARGETS = {
    "kubeflow": "refit_pipelines.kubeflow.compiler:pipeline_yaml",
    "vertex": "refit_pipelines.kubeflow.vertex:pipeline_yaml",
}
_IMAGE = typer.Option("--image", metavar="IMAGE", help="The steps' image, built from kubernetes/Dockerfile.")
ClusterRoot = Annotated[
    str | None,
    typer.Option(envvar="REFIT_ROOT", metavar="DIR", help="The registry as the pods see it. Default: kubeflow.root."),
]


def _place(path: Path, root: str | None, overrides: list[str] | None) -> "Placement":
    """Loads the job, and works out where the cluster's pods will find its data and registry."""
    from refit_pipelines.job.file import load_job
    from refit_pipelines.kubeflow.placement import Placement

    return Placement.of(load_job(path, overrides or ()), os.path.dirname(os.path.abspath(path)), root)


def _compiled(placement: "Placement", image: str, target: str = "kubeflow") -> str:
    """Compiles the job's pipeline to YAML."""
    if image.split() != [image]:
        raise InputError(f"--image {image!r}: name an image, such as registry.example.com/refit:1.")
    from refit_components.runtime import progress

    placement.require_readable()
    for note in placement.notes():
        progress.warn(note)
    return str(pkgutil.resolve_name(_TARGETS[target])(placement, image))


def compile_job(
    job_file: JobPath,
    image: Annotated[str, _IMAGE],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the YAML.")],
    root: ClusterRoot = None,
    target: Annotated[str, typer.Option(metavar="NAME", help="kubeflow or vertex.")] = "kubeflow",
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Write the job as a Kubeflow Pipelines v2 pipeline."""
    placement = _place(job_file, root, overrides)
    from refit_components.runtime import progress
    from refit_pipelines.report.terminal import terminal

    if target not in _TARGETS:
        raise InputError(f"--target {target}: choose one of {', '.join(_TARGETS)}.")
    if os.path.realpath(output) == os.path.realpath(job_file):
        raise InputError("--output names the job file, which would be lost; give another name.")
    with terminal(verbose):
        text = _compiled(placement, image, target)
        for problem in placement.problems():
            progress.warn(problem)
        if target == "kubeflow" and (artifacts := placement.job.kubeflow.artifacts):
            # KFP's driver reads the run's runtime config alone, never the pipeline's `defaultPipelineRoot`:
            # kubeflow/pipelines, backend/src/v2/driver. `refit deploy` sets it.
            progress.warn(f"Start each run of this file with the pipeline root {artifacts}, or use `refit deploy`.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Give another --output.") from None
    print(output)


def deploy(
    job_file: JobPath,
    host: Annotated[str, typer.Option(envvar="KF_PIPELINES_ENDPOINT", metavar="URL", help="Kubeflow Pipelines' API.")],
    image: Annotated[str | None, _IMAGE] = None,
    root: ClusterRoot = None,
    now: Annotated[bool, typer.Option("--now", help="Also start one run now.")] = False,
    pause: Annotated[bool, typer.Option("--pause", help="Only pause the recurring run.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Only start a paused recurring run again.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Only delete the recurring run.")] = False,
    ca_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, metavar="FILE", help="Certificates to trust.")
    ] = None,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Upload the pipeline to Kubeflow, and create or update its recurring run."""
    placement = _place(job_file, root, overrides)
    job = placement.job
    if now + pause + resume + remove > 1:
        raise InputError("Give only one of --now, --pause, --resume and --remove.")
    if not (pause or resume or remove):
        if image is None:
            raise InputError("Give --image: the steps' image, built from kubernetes/Dockerfile.")
        if problems := placement.problems():
            raise InputError(" ".join(problems))
        if not (job.schedule or now):
            raise InputError(f'{job_file} has no schedule. Add one, as in schedule: "0 3 * * *", or give --now.')
    from refit_pipelines.report.terminal import terminal

    with terminal(verbose) as screen:
        from refit_pipelines.kubeflow.deploy import Deployment, check_back_end, connected

        with connected(host, job.kubeflow.namespace, str(ca_file) if ca_file else None) as client:
            deployment = Deployment(client, job, functools.partial(print, file=screen.stdout, flush=True))
            if remove:
                deployment.remove()
            elif pause or resume:
                deployment.switch(on=resume)
            else:
                check_back_end(client, job.kubeflow)
                start = deployment.upload(_compiled(placement, image or ""))
                if job.schedule:
                    deployment.schedule(start, job.schedule)
                if now:
                    deployment.run_now(start)
