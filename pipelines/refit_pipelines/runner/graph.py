"""The one graph, which every runner takes from here."""

from __future__ import annotations

from typing import Any

from tfx.dsl.components.base.base_component import BaseComponent
from tfx.proto import trainer_pb2

from refit_components.components import stock
from refit_components.components.checks import Checks
from refit_components.components.evaluator import Evaluator
from refit_components.components.example_gen import ExampleGen
from refit_components.components.final_fit import FinalFit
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
    """In the order in which they run. `folder` is what the job's paths start from, and `launcher` starts workers."""
    model = job.model.located(folder)
    columns = column_section(model)
    plan = Plan(job, root, folder, prepared)
    examples = ExampleGen(job.data, columns, slices=job.sliced, plan=plan.outputs["plan"])
    raw = examples.outputs["examples"]
    statistics = StatisticsGen(raw)
    schema = stock.SchemaGen(statistics.outputs["statistics"], infer_feature_shape=False)
    checks = Checks(plan.outputs["plan"], raw, statistics.outputs["statistics"], job.checks)
    checks.add_upstream_node(schema)
    slots = Slots(raw, columns, schema.outputs["schema"], gated=list(job.gate))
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
        base_model=plan.outputs["champion"],
        eval_args=trainer_pb2.EvalArgs(splits=["validation"]),
        custom_config=custom_config,
    )
    evaluator = Evaluator(
        raw,
        trainer.outputs["model"],
        plan.outputs["champion"],
        anchor_model=plan.outputs["anchor"],
        gate=job.gate,
        slices=job.slices,
    )
    made = {
        "plan": plan.outputs["plan"],
        "examples": raw,
        "statistics": statistics.outputs["statistics"],
        "schema": schema.outputs["schema"],
        "anomalies": checks.outputs["anomalies"],
        "transform_graph": slots.outputs["transform_graph"],
        "model": trainer.outputs["model"],
        "model_run": trainer.outputs["model_run"],
        "evaluation": evaluator.outputs["evaluation"],
    }
    steps: list[BaseComponent] = [plan, examples, statistics, schema, checks, slots, trainer, evaluator]
    if job.has_final_fit:
        inputs = made | {"champion": plan.outputs["champion"]}
        steps.append(FinalFit(run_fn, custom_config, job.gate, job.data.half_life, inputs))
        made["final_model"] = steps[-1].outputs["final_model"]
    return [*steps, Commit(job.model_copy(update={"notify": job.notify.located(folder)}), root, started, **made)]


def step_name(component: BaseComponent) -> str:
    """As in the display, the record and a job's `kubeflow.steps`."""
    return str(component.executor_spec.executor_class.name)
