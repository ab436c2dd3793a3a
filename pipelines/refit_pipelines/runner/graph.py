"""The one graph, which every runner takes from here."""

from __future__ import annotations

from typing import Any

from tfx.dsl.components.base.base_component import BaseComponent
from tfx.proto import trainer_pb2

from refit_components.components import stock
from refit_components.components.checks import Checks
from refit_components.components.evaluator import Evaluator
from refit_components.components.event_features import EventFeatures
from refit_components.components.example_gen import ExampleGen
from refit_components.components.final_fit import FinalFit
from refit_components.components.screening import Screening
from refit_components.components.slots import Slots
from refit_components.components.statistics_gen import StatisticsGen
from refit_components.kind import column_section, kind_named, model_section
from refit_components.runtime.launcher import RUN_FN, Launcher
from refit_pipelines.job.config import Job
from refit_pipelines.runner.steps import Commit, Plan


def components(
    job: Job,
    root: Any,
    folder: str,
    *,
    prepared: str | None = None,
    checkpoint_dir: str | None = None,
    started: float | None = None,
    launcher: Launcher | None = None,
) -> list[BaseComponent]:
    """The job's steps, in the order in which they run.

    Args:
        job: The job.
        root: The registry's, as text or as a pipeline's parameter.
        folder: What the job's paths start from.
        prepared: The folder of a plan that the caller has made already.
        checkpoint_dir: Where training keeps its checkpoints.
        started: When the command began.
        launcher: What starts the workers, if training has several.
    """
    model = job.model.located(folder)
    columns = column_section(model)  # so that a new hyperparameter does not change the steps before training
    first = Plan(job, root, folder, prepared)
    plan, champion = first.outputs["plan"], first.outputs["champion"]

    steps, rows = [first], None
    if job.data.events:
        steps.append(events := EventFeatures(job.data, columns, job.checks, plan))
        plan, rows = events.outputs["joined_plan"], events.outputs["rows"]
    screen = Screening(job.data, columns, job.sliced, plan, champion, rows)
    screening = screen.outputs["screening"]
    example_gen = ExampleGen(job.data, columns, slices=job.sliced, plan=plan, rows=rows, screening=screening)
    examples = example_gen.outputs["examples"]
    statistics_gen = StatisticsGen(examples)
    statistics = statistics_gen.outputs["statistics"]
    schema_gen = stock.SchemaGen(statistics, infer_feature_shape=False)
    checks = Checks(job.checks, plan=plan, screening=screening, examples=examples, statistics=statistics)
    slots = Slots(
        examples, columns, schema_gen.outputs["schema"], base_model=champion, gated=list(job.gate), for_stock=False
    )
    # One order on every runner, in which the checks' warnings come before the wait for training.
    checks.add_upstream_node(schema_gen)
    slots.add_upstream_node(checks)

    run_fn = kind_named(model.kind).run_fn
    custom_config = model_section(model) | {"checkpoint_dir": checkpoint_dir}
    if launcher:
        custom_config |= launcher.custom_config(run_fn)
        run_fn = RUN_FN
    trainer = stock.Trainer(
        run_fn=run_fn,
        examples=slots.outputs["transformed_examples"],
        transform_graph=slots.outputs["transform_graph"],
        base_model=champion,
        eval_args=trainer_pb2.EvalArgs(splits=["validation"]),
        custom_config=custom_config,
    )
    evaluator = Evaluator(
        examples,
        trainer.outputs["model"],
        champion,
        anchor_model=first.outputs["anchor"],
        gate=job.gate,
        slices=job.slices,
        screening=screening,
        anomalies=checks.outputs["anomalies"],
        in_service=first.outputs["in_service"],
    )
    steps += [screen, example_gen, statistics_gen, schema_gen, checks, slots, trainer, evaluator]
    if job.has_final_fit:
        steps.append(FinalFit([slots, trainer, evaluator], job.data.half_life, _outputs(steps)))
    return [*steps, Commit(job, root, folder, started, _outputs(steps))]


def _outputs(steps: list[BaseComponent]) -> dict[str, Any]:
    """The channels that these steps give. No two have one name."""
    return {key: channel for step in steps for key, channel in step.outputs.items()}


def step_name(component: BaseComponent) -> str:
    """As in the display, the record and a job's `kubeflow.steps`."""
    return str(component.executor_spec.executor_class.name)
