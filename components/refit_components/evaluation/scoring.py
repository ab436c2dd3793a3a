"""Has the workers score the split `eval` with some models."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from pathlib import Path

from refit_components.data.examples import ExampleSet
from refit_components.data.spec import Column, TableSpec
from refit_components.evaluation import accumulator
from refit_components.evaluation.kind_evaluator import KindEvaluator
from refit_components.kind import ModelConfig, kind_named
from refit_components.runtime.workers import Workers
from refit_components.stored_model import StoredModel

_ROWS_IN_A_PARTITION = 250_000


def evaluator_for(config: ModelConfig, examples: ExampleSet, candidate: StoredModel) -> KindEvaluator:
    spec = examples.spec or (candidate.plan.table if candidate.is_ours else _spec_of_roles(config))
    evaluator: KindEvaluator = pkgutil.resolve_name(kind_named(config.kind).evaluator)(
        config, examples, spec, candidate
    )
    return evaluator


def _spec_of_roles(config: ModelConfig) -> TableSpec:
    """For stock examples and a model that another tool exported."""
    roles = config.roles()
    columns = (Column(name=name, type=roles.types.get(name, "category")) for name in roles.named)
    return TableSpec(columns=tuple(columns), features=roles.features or (), label=roles.label, task=roles.task)


def score_examples(
    evaluator: KindEvaluator,
    models: Mapping[str, StoredModel],
    slices: tuple[tuple[Column, tuple[str, ...]], ...],
    outputs: Path,
    workers: Workers,
) -> accumulator.Accumulator:
    """`outputs` is the folder for what the models said, where the kind keeps that."""
    files, partitions = evaluator.examples.files("eval"), 1 + evaluator.spec.rows.get("eval", 0) // _ROWS_IN_A_PARTITION
    with workers.receiving(outputs) as kept:
        scoring = accumulator.Scoring(evaluator, models, slices, kept, partitions)
        if evaluator.unit:
            return workers.reduce(scoring.score_partition, accumulator.merge, files, regroup=scoring.partition)
        return workers.reduce(scoring.score_file, accumulator.merge, files)
