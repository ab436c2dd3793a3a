"""Holds an ONNX export against the newest version's SavedModel."""

import numpy as np
import onnxruntime
import tensorflow as tf

from tests.cli import refit


def assert_onnx_matches(job, rows, folder):
    """With a tenth of the cells missing, and a tenth of the categories unseen."""
    refit("export", job, "--format", "onnx", "--output", folder / "model.onnx")
    onnxruntime.disable_telemetry_events()
    session, random, inputs = onnxruntime.InferenceSession(str(folder / "model.onnx")), np.random.default_rng(0), {}
    for one in session.get_inputs():
        cells, luck = rows[one.name], random.random(len(rows))
        if one.type == "tensor(string)":
            inputs[one.name] = (
                cells.mask(luck < 0.1, "").mask((luck > 0.9) & (one.name != "placed"), "unseen:1").to_numpy(object)
            )
        else:
            inputs[one.name] = np.array(cells.tolist(), np.float32)
            inputs[one.name][luck < 0.1] = np.nan
    module = tf.saved_model.load(refit("history", job, "--json").json[-1]["saved_model"])
    expected = module.signatures["from_columns"](**{name: tf.constant(cells) for name, cells in inputs.items()})
    assert {one.name for one in session.get_outputs()} == set(expected)
    for one, found in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        if found.dtype == object:
            assert found.tolist() == np.char.decode(expected[one.name].numpy().astype(bytes)).tolist()
        else:
            print(job.stem, one.name, "differs by at most", np.abs(found - expected[one.name]).max())
            np.testing.assert_allclose(found, expected[one.name], rtol=0, atol=1e-5)
