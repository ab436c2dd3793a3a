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
    is_text, cells = spec.dtype == tf.string, [row[name] for row in rows]
    if is_text and spec.shape.rank == 2:
        columns[key] = tf.ragged.constant([cell or [] for cell in cells]).to_tensor("")
    else:
        gap = "" if is_text else np.full(spec.shape[1:], np.nan).tolist()
        columns[key] = tf.constant([gap if cell is None else cell for cell in cells], spec.dtype)
    for row, example in zip(rows, examples, strict=True):
        if is_text and row[name] is not None:
            example.features.feature[name].bytes_list.value.extend(text.encode() for text in np.ravel(row[name]))
        elif row[name] is not None:
            example.features.feature[name].float_list.value.extend(np.ravel(row[name]))

serialized = tf.constant([example.SerializeToString() for example in examples])
for signature, inputs in {"from_columns": columns, "serving_default": {"examples": serialized}}.items():
    scores = model.signatures[signature](**inputs)["logistic"].numpy()[:, 0]
    (folder / f"{signature}.json").write_text(json.dumps({"logistic": scores.tolist()}))
assert not any(module.startswith("refit") for module in sys.modules)
