"""The commands that change what is in service, and the one that checks it."""

from typing import Annotated, Any

import typer

from refit_models.core.errors import InputError
from refit_pipelines.cli.options import JobPath, Root, open_job


def _utf8(text: str) -> str:
    """Refuses an argument whose bytes are not UTF-8, as the log's JSON could not hold it."""
    try:
        text.encode()
    except UnicodeError:
        raise typer.BadParameter("this is not UTF-8 text; check the terminal's encoding.") from None
    return text


def _announce(job: Any, registry: Any, champion: int | None) -> None:
    print(f"Version {champion} is in service.", flush=True)
    if job.mlflow:
        from refit_pipelines.report.terminal import terminal
        from refit_pipelines.tracking import mirror

        with terminal(False):
            mirror(job.mlflow, registry)


def rollback(
    job_file: JobPath,
    root: Root = None,
    to: Annotated[int | None, typer.Option(metavar="N", help="Default: the champion's predecessor.")] = None,
) -> None:
    """Put an earlier version back in service."""
    from refit_pipelines.registry import actions

    job, _, registry = open_job(job_file, root)
    _announce(job, registry, actions.rollback(registry, to).champion)


def promote(
    job_file: JobPath,
    version: Annotated[int, typer.Option(metavar="N", help="A rejected version.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", callback=_utf8, help="Why; it goes into the history.")],
    root: Root = None,
) -> None:
    """Put a rejected version in service by hand."""
    from refit_pipelines.registry import actions

    job, _, registry = open_job(job_file, root)
    _announce(job, registry, actions.promote(registry, version, reason).champion)


def accept(
    job_file: JobPath,
    span: Annotated[str, typer.Option(metavar="DATE|SPAN", help="As the warning names it.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", callback=_utf8, help="Why; it goes into the log.")],
    root: Root = None,
) -> None:
    """Let later runs train on a span that was left out."""
    from refit_pipelines.registry import actions

    actions.accept(open_job(job_file, root)[2], span, reason)
    print(f"The next run trains on the span {span}.")


def hold(
    job_file: JobPath,
    root: Root = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", callback=_utf8, help="Why; each verdict repeats it.")] = "",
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


def verify(
    job_file: JobPath,
    root: Root = None,
    repair: Annotated[bool, typer.Option("--repair", help="Mend what can be mended safely.")] = False,
    discard: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Give up a damaged version that cannot be restored.")
    ] = None,
) -> None:
    """Check the log, every version's files and the serving copy."""
    from refit_pipelines.registry import actions
    from refit_pipelines.registry.verify import examine, repairs

    registry = open_job(job_file, root)[2]
    if discard:
        actions.discard(registry, discard)
        print(f"Gave up version {', '.join(map(str, discard))}.")
    for done in repairs(registry) if repair else ():
        print(done)
    inspection = examine(registry)
    for note in inspection.notes:
        print(note)
    if inspection.faults:
        raise InputError("\n- ".join([f"The registry {registry.store.location()} is not whole.", *inspection.faults]))
    print(f"The registry {registry.store.location()} is whole.")
