"""TFX's own SchemaGen and Trainer, run as steps so that they are shown and timed like ours."""

from tfx import components
from tfx.components.schema_gen import executor as schema_gen
from tfx.components.trainer import executor as trainer
from tfx.dsl.components.base import executor_spec

from refit_components.runtime.executor import StockStep


class SchemaExecutor(StockStep):
    name, stock = "schema", schema_gen.Executor


class TrainerExecutor(StockStep):
    name, stock, in_place = "train", trainer.GenericExecutor, True


class SchemaGen(components.SchemaGen):
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(SchemaExecutor)


class Trainer(components.Trainer):
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(TrainerExecutor)
