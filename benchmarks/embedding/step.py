"""The time of a whole training step with a table of 100,000 rows and with one of 10 million.

    python -m benchmarks.embedding.step [--table-optimizer adam]

Ids are uniform, the worst case for the processor's caches. The two models take turns, so that both see the same
machine.
"""

import argparse
import dataclasses
import statistics
import time
from collections.abc import Callable

import keras
import numpy as np

from refit_models.core.objectives import Objective
from refit_models.embedding import EmbeddingConfig
from refit_models.embedding.initialization import initial_model
from refit_models.embedding.steps import EmbeddingSteps
from refit_models.nn.accelerator import find_accelerator
from refit_models.nn.loop import STEPS_IN_A_BLOCK
from refit_models.nn.statistics import compute_statistics
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SparseRows, SparseSlot

BATCH_SIZE = 1024
ROWS = BATCH_SIZE * STEPS_IN_A_BLOCK


def step_timer(table_rows: int, config: EmbeddingConfig) -> Callable[[], float]:
    """A function that trains on a block of new rows and gives the seconds for one step."""
    random = np.random.default_rng(0)
    slots = (SparseSlot(name="item", size=1000), SparseSlot(name="user", size=table_rows))
    layout = SlotLayout(dense=("age", "price"), sparse_ints=slots)

    def block() -> LabelledRows:
        ids = tuple(
            SparseRows(np.arange(ROWS + 1), random.integers(slot.size, size=ROWS, dtype=np.int32)) for slot in slots
        )
        dense = random.random((ROWS, 2), np.float32)
        return LabelledRows(SlotRows(layout, dense, (), ids), random.integers(2, size=ROWS, dtype=np.int32))

    every_id = {slot.name: np.full(slot.size, config.min_count) for slot in slots}
    counted = dataclasses.replace(compute_statistics([block()], layout, 2, Objective()), id_counts=every_id)
    model = initial_model(config, layout, 2, counted, {}, {})
    assert model.tables["tbl_user"].shape[0] == table_rows
    steps = EmbeddingSteps(model, config, BATCH_SIZE, find_accelerator("cpu"))
    optimizer = keras.optimizers.Adam()
    optimizer.build(list(steps.weights.values()))
    run = steps.training_runner(optimizer, mean_weight=1, horizon=500)
    run(block())

    def timer() -> float:
        rows, started = block(), time.perf_counter()
        run(rows)
        return (time.perf_counter() - started) / STEPS_IN_A_BLOCK

    return timer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table-optimizer", choices=["adagrad", "adam", "sgd"], default="adagrad")
    parser.add_argument("--dimension", type=int, default=16)
    arguments = parser.parse_args()
    config = EmbeddingConfig(
        tables={"user": {"dimension": arguments.dimension}}, table_optimizer=arguments.table_optimizer
    )
    timers = {rows: step_timer(rows, config) for rows in (100_000, 10_000_000)}
    rounds = [[timer() for timer in timers.values()] for _ in range(7)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for rows, seconds in zip(timers, medians, strict=True):
        print(f"{rows:>10,} table rows: {1000 * seconds:.2f} ms a step, {BATCH_SIZE / seconds:,.0f} rows a second")
    print(f"ratio {medians[1] / medians[0]:.2f}")


if __name__ == "__main__":
    main()
