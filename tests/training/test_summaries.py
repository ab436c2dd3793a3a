import tensorflow as tf

from refit_models.training.summaries import write_summaries


def test_a_curve_is_written_without_the_values_that_were_not_measured(tmp_path):
    write_summaries(tmp_path, [(1, {"train": 0.5, "validation": None}), (2, {"train": 0.25, "validation": 1.0})])
    (file,) = tmp_path.iterdir()
    found = [
        (event.step, value.tag, tf.make_ndarray(value.tensor))
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
    ]
    assert found == [(1, "train", 0.5), (2, "train", 0.25), (2, "validation", 1.0)]
