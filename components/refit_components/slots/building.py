"""From files of raw examples to the slot plan, its vocabularies, the transform graph and the transformed examples."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from refit_components.data.examples import ExampleSet
from refit_components.data.spec import TableSpec
from refit_components.data.values.id_spellings import doubled_whole_number
from refit_components.kind import model_config
from refit_components.runtime import progress
from refit_components.runtime.stages import Each, Tasks
from refit_components.runtime.storage import local_output
from refit_components.runtime.workers import Workers
from refit_components.slots import vocabulary_counts
from refit_components.slots.labels import settle_task
from refit_components.slots.plan import SlotPlan, Vocabularies, last_day_of, lay_out
from refit_components.slots.schema import longest_lists
from refit_components.slots.transform import FileTransformer, write_transform_graph
from refit_models.errors import InputError

SpecFromLengths = Callable[[Sequence[Mapping[str, int]]], TableSpec]
"""For the examples of a stock component: from `longest_lists` of each file."""


def build_slots(
    model: str,
    spec: TableSpec | SpecFromLengths,
    files: Sequence[tuple[str, str]],
    graph_folder: str,
    examples_folder: str,
    workers: Workers,
    gated: Sequence[str] = (),
    learns_eval: bool = False,
) -> None:
    """`model` is a `model` section as JSON, and `files` are splits with paths that the workers can read."""
    stages = [
        Each("CountValues", _Building.counts, _Building.write_graph, vocabulary_counts.merge),
        Each("TransformExamples", _Building.transforms),
    ]
    if not isinstance(spec, TableSpec):
        stages.insert(0, Each("MeasureLists", _Building.lengths, _Building.settle_spec))
    with workers.receiving(graph_folder) as graph, workers.receiving(examples_folder) as examples:
        workers.run(_Building(model, spec, files, graph, examples, gated, learns_eval), stages)


@dataclass
class _Building:
    """The state of the stages."""

    model: str
    spec: TableSpec | SpecFromLengths
    files: Sequence[tuple[str, str]]
    graph_folder: str
    examples_folder: str
    gated: Sequence[str]
    learns_eval: bool

    def lengths(self) -> Tasks:
        return Tasks(longest_lists, [path for _, path in self.files])

    def settle_spec(self, longest: Sequence[Mapping[str, int]]) -> None:
        assert callable(self.spec)
        self.spec = self.spec(longest)

    def counts(self) -> Tasks:
        assert isinstance(self.spec, TableSpec)
        from_eval = model_config(self.model).roles().vocabulary_from_eval
        count = functools.partial(vocabulary_counts.count_file, self.spec, from_eval)
        return Tasks(count, self.files if self.spec.features else ())

    def write_graph(self, found: vocabulary_counts.VocabularyCounts) -> None:
        assert isinstance(self.spec, TableSpec)
        self._plan, vocabularies = _plan_of(self.model, self.spec, found, self.gated, self.learns_eval)
        progress.advance(1, 3, f"{len(self._plan.layout.names)} slots")
        with local_output(self.graph_folder) as folder:
            self._plan.write(folder / "refit", vocabularies)
            if self.spec.features:
                write_transform_graph(self._plan, vocabularies, str(folder))
        progress.advance(2, 3, f"{len(self._plan.layout.names)} slots")

    def transforms(self) -> Tasks:
        carried = model_config(self.model).roles().carried_in(self._plan.table)
        return Tasks(
            FileTransformer(self._plan, carried, self.graph_folder, ExampleSet(self.examples_folder)), self.files
        )


def _plan_of(
    model: str, spec: TableSpec, found: vocabulary_counts.VocabularyCounts, gated: Sequence[str], learns_eval: bool
) -> tuple[SlotPlan, Vocabularies]:
    config = model_config(model)
    roles = config.roles()
    classes: tuple[str, ...] = ()
    if spec.label:
        trained, held_out = (found.labels.get(side, set()) for side in (False, True))
        task, classes = settle_task(spec[spec.label], spec.task, trained, held_out, found.rows)
        spec = spec.model_copy(update={"task": task})
    if lacking := set(gated).difference(metrics := config.metrics(spec.task)):
        raise InputError(f"gate.{min(lacking)}: a {spec.task} model has no such metric; it has {', '.join(metrics)}.")
    vocabularies = {
        name: found.vocabulary(spec[name], roles.max_vocabulary)
        for name in spec.features
        if spec[name].type in ("category", "list", "weighted", "text")
    }
    for name, vocabulary in vocabularies.items():
        if doubled := doubled_whole_number(vocabulary):
            progress.warn(f"{name!r} holds both {doubled!r} and {doubled[:-2]!r}, which count as different ids.")
    layout = lay_out(spec, found.gaps, vocabularies)
    plan = SlotPlan(model=model, table=spec, layout=layout, classes=classes, last_day=last_day_of(spec, learns_eval))
    return plan, vocabularies
