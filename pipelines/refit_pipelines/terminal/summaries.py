"""A run's verdict and a job's history, for people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from refit_components.evaluation.gate import shown
from refit_components.evaluation.results import Evaluation, Measurements
from refit_pipelines.registry.registry import Registry

_COLOURS = {"promoted": "green", "rejected": "red", "unchanged": "cyan"}
_SLICES_SHOWN = 20


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD, pad_edge=False)
    for name in others:
        table.add_column(name, justify="right")
    return table


def show_run(console: Console, registry: Registry, record: dict[str, Any], paths: bool = True) -> None:
    number, status, state = record["version"], record["status"], registry.state()
    if status == "unchanged":
        headline = (
            f": the data, the job and the libraries are those of version {number}, which was {record['verdict']}."
        )
        console.print(Text.assemble((status, f"bold {_COLOURS[status]}"), headline, " --force trains anyway."))
        return
    stored = registry.store.read(f"{registry.folder(state, number)}/evaluation/evaluation.json")
    _show_metrics(console, Evaluation.model_validate_json(stored).measurements)
    for name, value in record["facts"].items():
        console.print(f"{name.replace('_', ' ')}: {value}", style="dim")
    staying = f"; version {state.champion} stays in service" if state.champion not in (None, number) else ""
    console.print(Text.assemble(f"{record['job']} version {number} ", (status, f"bold {_COLOURS[status]}"), staying))
    for reason in record["reasons"]:
        console.print(f"  {reason}")
    if paths:
        console.print(f"Model:  {record['saved_model']}\nReport: {record['report']}", style="dim")


def _show_metrics(console: Console, measured: Measurements) -> None:
    rivals = [model for model in ("champion", "anchor", "baseline") if model in measured.estimates]
    table = _table("metric", "candidate", "95% interval", *rivals)
    for name, own in measured.estimates["candidate"].items():
        interval = f"{shown(own.low)} to {shown(own.high)}" if own.low is not None else ""
        others = (shown(measured.estimates[model][name].value) for model in rivals)
        table.add_row(name, Text(shown(own.value), "bold"), Text(interval, "dim"), *others)
    console.print(table)
    if measured.slices:
        table = _table("slice", "size", *measured.higher_is_better)
        for part in measured.slices[:_SLICES_SHOWN]:
            values = (shown(estimate.value) for estimate in part.estimates["candidate"].values())
            table.add_row(Text(f"{part.column} = {part.value}"), f"{part.units:,}", *values)
        if (more := len(measured.slices) - _SLICES_SHOWN) > 0:
            table.add_row(Text(f"{more} more in the report", "dim"))
        console.print(table)


def show_history(console: Console, records: Sequence[dict[str, Any]]) -> None:
    names = list(records[-1]["metrics"])[:3]
    table = _table("version", "created (UTC)", "status", *names)
    table.add_column("")
    for record in records:
        marks = [
            label
            for key, label in (("champion", "champion"), ("anchor", "anchor"), ("rolled_back", "rolled back"))
            if record[key]
        ]
        table.add_row(
            str(record["version"]),
            record["created"][:16].replace("T", " "),
            Text(record["status"], _COLOURS[record["status"]]),
            *(shown(record["metrics"][name]) if name in record["metrics"] else "" for name in names),
            ", ".join(marks),
            style="bold" if record["champion"] else None,
        )
    console.print(table)
