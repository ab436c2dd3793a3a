"""From files of raw examples to the slot plan, its vocabularies, the transform graph and the transformed examples."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from refit_components.data.examples import ExampleSet
from refit_components.data.spec import TableSpec
from refit_components.data.values.id_spellings import doubled_whole_number
from refit_components.kind import model_config
from refit_components.runtime import progress
from refit_components.runtime.workers import Workers
from refit_components.slots import vocabulary_counts
from refit_components.slots.labels import settle_task
from refit_components.slots.plan import SlotPlan, last_day_of, lay_out
from refit_components.slots.transform import FileTransformer, write_transform_graph
from refit_models.errors import InputError


def build_slots(
    model: str,
    spec: TableSpec,
    files: Sequence[tuple[str, str]],
    graph_folder: str,
    examples_folder: str,
    workers: Workers,
    gated: Sequence[str] = (),
    learns_eval: bool = False,
) -> None:
    """`model` is a `model` section as JSON, and `files` are splits with paths that the workers can read."""
    config = model_config(model)
    roles = config.roles()
    found = vocabulary_counts.VocabularyCounts()
    if spec.features:
        count = functools.partial(vocabulary_counts.count_file, spec, roles.vocabulary_from_eval)
        found = workers.reduce(count, vocabulary_counts.merge, files)
    classes: tuple[str, ...] = ()
    if spec.label:
        trained, held_out = (found.labels.get(side, set()) for side in (False, True))
        task, classes = settle_task(spec[spec.label], spec.task, trained, held_out, found.rows)
        spec = spec.model_copy(update={"task": task})
    if lacking := set(gated).difference(metrics := config.metrics(spec.task)):
        raise InputError(f"gate.{min(lacking)}: a {spec.task} model has no such metric; it has {', '.join(metrics)}.")
    vocabularies = {
        name: found.vocabulary(name, roles.max_vocabulary)
        for name in spec.features
        if spec[name].type in ("category", "list", "weighted")
    }
    for name, vocabulary in vocabularies.items():
        if doubled := doubled_whole_number(vocabulary):
            progress.warn(f"{name!r} holds both {doubled!r} and {doubled[:-2]!r}, which count as different ids.")
    layout = lay_out(spec, found.gaps, vocabularies)
    plan = SlotPlan(model=model, table=spec, layout=layout, classes=classes, last_day=last_day_of(spec, learns_eval))
    progress.advance(1, 3, f"{len(layout.names)} slots")

    plan.write(Path(graph_folder, "refit"), vocabularies)
    if spec.features:
        write_transform_graph(plan, vocabularies, graph_folder)
    progress.advance(2, 3, f"{len(layout.names)} slots")
    with workers.receiving(examples_folder) as folder:
        carried = roles.carried_in(spec)
        transformer = FileTransformer(plan, carried, workers.sent(graph_folder), ExampleSet(folder))
        workers.map(transformer, files)
