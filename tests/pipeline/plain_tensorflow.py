"""A client of a SavedModel: `python plain_tensorflow.py MODEL FOLDER` answers FOLDER/in.json with each signature."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

model, folder = tf.saved_model.load(sys.argv[1]), Path(sys.argv[2])
rows = json.loads((folder / "in.json").read_text())
specs = model.signatures["from_columns"].structured_input_signature[1]

columns, examples = {}, [tf.train.Example() for _ in rows]
for name in rows[0]:
    spec = specs[key := re.sub(r"[^\w.-]", "_", name)]
    gap = "" if spec.dtype == tf.string else np.full(spec.shape[1:], np.nan).tolist()
    columns[key] = tf.constant([gap if row[name] is None else row[name] for row in rows], spec.dtype)
    for row, example in zip(rows, examples, strict=True):
        if isinstance(row[name], str):
            example.features.feature[name].bytes_list.value.append(row[name].encode())
        elif row[name] is not None:
            example.features.feature[name].float_list.value.extend(np.ravel(row[name]))

serialized = tf.constant([example.SerializeToString() for example in examples])
for signature, inputs in {"from_columns": columns, "serving_default": {"examples": serialized}}.items():
    scores = model.signatures[signature](**inputs)["logistic"].numpy()[:, 0]
    (folder / f"{signature}.json").write_text(json.dumps({"logistic": scores.tolist()}))
assert not any(module.startswith("refit") for module in sys.modules)
