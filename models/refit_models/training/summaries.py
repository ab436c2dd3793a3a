"""Scalar summaries for TensorBoard."""

import os
from collections.abc import Iterable, Mapping

import tensorflow as tf

Scalars = Mapping[str, float | None]
"""Values by their tag, such as `train/loss`. None stands for a value that was not measured, and is left out."""


class SummaryWriter:
    """Appends scalars to an event file in `folder`. Without a folder it writes nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._writer = tf.summary.create_file_writer(str(folder)) if folder else tf.summary.create_noop_writer()

    def write(self, points: Iterable[tuple[int, Scalars]]) -> None:
        """Writes each step's scalars. They are flushed when this returns, so TensorBoard can follow a run."""
        with self._writer.as_default():
            for step, scalars in points:
                for tag, value in scalars.items():
                    if value is not None:
                        tf.summary.scalar(tag, value, step=step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def write_summaries(folder: str | os.PathLike[str], curve: Iterable[tuple[int, Scalars]]) -> None:
    """Writes a finished learning curve, given as each step's number and scalars."""
    writer = SummaryWriter(folder)
    writer.write(curve)
    writer.close()
