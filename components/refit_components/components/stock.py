"""TFX's own SchemaGen and Trainer, run as steps so that they are shown and timed like ours."""

from tfx.components.schema_gen import component as schema_gen_component
from tfx.components.schema_gen import executor as schema_gen
from tfx.components.trainer import component as trainer_component
from tfx.components.trainer import executor as trainer
from tfx.dsl.components.base import executor_spec

from refit_components.runtime.executor import StockStep


class SchemaExecutor(StockStep):
    name, stock = "schema", schema_gen.Executor


class TrainerExecutor(StockStep):
    name, stock, in_place = "train", trainer.GenericExecutor, True


class SchemaGen(schema_gen_component.SchemaGen):
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(SchemaExecutor)


class Trainer(trainer_component.Trainer):
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(TrainerExecutor)
