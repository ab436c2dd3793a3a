"""TFX's own StatisticsGen, SchemaGen and Trainer, run as steps so that they are shown and timed like ours."""

from tfx import components
from tfx.components.schema_gen import executor as schema_gen
from tfx.components.statistics_gen import executor as statistics_gen
from tfx.components.trainer import executor as trainer
from tfx.dsl.components.base import executor_spec

from refit_components.steps import StockStep


class StatisticsExecutor(StockStep):
    name, stock = "statistics", statistics_gen.Executor


class SchemaExecutor(StockStep):
    name, stock = "schema", schema_gen.Executor


class TrainerExecutor(StockStep):
    name, stock = "train", trainer.GenericExecutor


class StatisticsGen(components.StatisticsGen):
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(StatisticsExecutor)


class SchemaGen(components.SchemaGen):
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(SchemaExecutor)


class Trainer(components.Trainer):
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(TrainerExecutor)
