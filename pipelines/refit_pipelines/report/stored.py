"""Finds a version's page in the registry. The libraries that draw one load only when it is missing."""

from __future__ import annotations

import tempfile
import webbrowser
from pathlib import Path

from refit_components.runtime import progress
from refit_components.runtime.storage import Store
from refit_pipelines.job.digests import digest
from refit_pipelines.registry.events import State
from refit_pipelines.registry.integrity import require_whole
from refit_pipelines.registry.registry import REPORT, Registry
from refit_pipelines.report.backtest import Backtest


def stored_report(registry: Registry, state: State, number: int) -> str:
    """The name in the store of a version's page, which is drawn if it is not there."""
    name = f"{registry.folder(state, number)}/{REPORT}"
    if not registry.store.exists(name):
        from refit_pipelines.report.page import render

        require_whole(registry, state, number)
        registry.store.create(name, render(registry, state, number).encode(errors="replace"))
    return name


def complete_reports(registry: Registry, state: State) -> None:
    """Draws the newest page, and the one before if a kill left it missing. It warns, and never raises."""
    for number in list(state.versions)[-2:]:
        try:
            if number not in state.cleared:
                stored_report(registry, state, number)
        except Exception as error:
            progress.warn(f"The report of version {number} could not be made ({error!r}); `refit report` tries again.")


def stored_backtest(root: str, backtest: Backtest) -> str:
    """Writes a backtest's page beside the job's registry, and gives its place. Other settings get another page."""
    from refit_pipelines.report.page import render_backtest

    store = Store(f"{root.rstrip('/')}/{backtest.job}.backtests")
    name = f"{backtest.nights[0].date}-{digest([backtest.settings, backtest.every, len(backtest.nights)])[:8]}.html"
    store.write(name, render_backtest(backtest).encode(errors="replace"))
    return store.location(name)


def open_in_browser(registry: Registry, name: str) -> None:
    """Shows a page. One in a bucket is first copied to a local file."""
    path = Path(registry.store.location(name))
    if not registry.store.is_local:
        path = Path(tempfile.mkdtemp(prefix="refit-"), REPORT)
        path.write_bytes(registry.store.read(name))
    webbrowser.open(path.as_uri())
