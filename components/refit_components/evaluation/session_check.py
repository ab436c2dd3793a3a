"""Loads SavedModels as TensorFlow Serving does, into a TF1 session, and calls every signature.

`ServingCheck` runs this file as a script, so it imports nothing of Refit or TFX: an op that only they register must
fail here. For each line with a folder it prints a line with the problem, or null, both in JSON.
"""

import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

_SECONDS = 900  # for one model; after that the process ends, which the caller reports


def trial_input(signature: str, name: str, shape: Sequence[int | None], dtype: Any) -> np.ndarray:
    """One row that any signature of Refit's takes. `dtype` is NumPy's."""
    if name.endswith("offsets"):
        return np.array([0, 1], dtype)
    text = b"" if name == "examples" or signature == "from_columns" else b"a"  # a column may take only dates
    value = text if dtype is np.object_ or dtype is object else 1
    return np.full([1 if size is None or size < 0 else size for size in shape], value, dtype)


def _problem(folder: str) -> str | None:
    import tensorflow as tf

    doing = "loading it"
    try:
        if b"Sentencepiece" in Path(folder, "saved_model.pb").read_bytes():
            import tensorflow_text  # noqa: F401  (TensorFlow Serving links these ops too)
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
            if "serving_default" not in signatures:
                return "it has no signature `serving_default`"
            for name in sorted(name for name in signatures if not name.startswith("__")):
                doing, inputs, outputs = f"calling `{name}`", signatures[name].inputs, signatures[name].outputs
                feeds = {
                    one.name: trial_input(
                        name, key, [d.size for d in one.tensor_shape.dim], tf.as_dtype(one.dtype).as_numpy_dtype
                    )
                    for key, one in inputs.items()
                }
                session.run([one.name for one in outputs.values()], feeds)
    except Exception as error:
        lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines() if line.strip()]
        return f"{doing} failed ({type(error).__name__}: {' '.join(lines[-3:])[-300:]})"
    return None


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its input does
    with os.fdopen(os.dup(1), "w", buffering=1) as answers:
        os.dup2(2, 1)
        sys.modules["keras"] = None  # type: ignore[assignment]  # TensorFlow can do without it, in half the time
        import tensorflow  # noqa: F401  (before the first model is ready)

        del sys.modules["keras"]
        for line in sys.stdin:
            signal.alarm(_SECONDS)
            print(json.dumps(_problem(json.loads(line))), file=answers)
            signal.alarm(0)
    os._exit(0)  # TensorFlow takes a second to tidy up


if __name__ == "__main__":
    _main()
