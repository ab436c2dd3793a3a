"""The commands that change what is in service."""

from typing import Annotated

import typer

from refit_pipelines.cli.options import JobPath, Root, open_job


def rollback(
    job_file: JobPath,
    root: Root = None,
    to: Annotated[int | None, typer.Option(metavar="N", help="Default: the champion's predecessor.")] = None,
) -> None:
    """Put an earlier version back in service."""
    from refit_pipelines.registry import actions

    print(f"Version {actions.rollback(open_job(job_file, root)[2], to).champion} is in service.")


def promote(
    job_file: JobPath,
    version: Annotated[int, typer.Option(metavar="N", help="A rejected version.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; it goes into the history.")],
    root: Root = None,
) -> None:
    """Put a rejected version in service by hand."""
    from refit_pipelines.registry import actions

    print(f"Version {actions.promote(open_job(job_file, root)[2], version, reason).champion} is in service.")


def accept(
    job_file: JobPath,
    span: Annotated[str, typer.Option(metavar="DATE|SPAN", help="As the warning names it.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; it goes into the log.")],
    root: Root = None,
) -> None:
    """Let later runs train on a span that was left out."""
    from refit_pipelines.registry import actions

    actions.accept(open_job(job_file, root)[2], span, reason)
    print(f"The next run trains on the span {span}.")


def hold(
    job_file: JobPath,
    root: Root = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; each verdict repeats it.")] = "",
) -> None:
    """Stop promoting. Runs go on training and judging."""
    from refit_pipelines.registry import actions

    actions.hold(open_job(job_file, root)[2], reason)
    print("Promotions are on hold.")


def resume(job_file: JobPath, root: Root = None) -> None:
    """Promote again after a hold."""
    from refit_pipelines.registry import actions

    actions.resume(open_job(job_file, root)[2])
    print("Promotions are on.")
