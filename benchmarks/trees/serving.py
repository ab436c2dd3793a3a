"""Rows a second and single-row latency of an exported table model in plain TensorFlow, from raw columns."""

import argparse
import timeit

import numpy as np
import pandas as pd
import tensorflow as tf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("saved_model", help="as `refit run --json` names it")
    parser.add_argument("csv", help="rows with the model's columns, which must be numbers or categories")
    parser.add_argument("--columns", type=lambda text: text.split(","), help="names, for a file without a header")
    parser.add_argument("--rows", type=int, default=10_000)
    arguments = parser.parse_args()
    model = tf.saved_model.load(arguments.saved_model)
    signature = model.signatures["from_columns"]
    frame = pd.read_csv(arguments.csv, names=arguments.columns, nrows=arguments.rows)

    def seconds(rows: pd.DataFrame, repeats: int) -> float:
        inputs = {
            name: tf.constant(rows[name].fillna("") if spec.dtype == tf.string else rows[name].astype("f4"))
            for name, spec in signature.structured_input_signature[1].items()
        }
        signature(**inputs)
        return float(np.median(timeit.repeat(lambda: signature(**inputs), number=1, repeat=repeats)))

    print(f"one row: {1000 * seconds(frame[:1], 200):.2f} ms")
    print(f"{len(frame):,} rows at once: {len(frame) / seconds(frame, 3):,.0f} rows a second")


if __name__ == "__main__":
    main()
