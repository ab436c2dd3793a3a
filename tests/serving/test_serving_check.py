import pytest
import tensorflow as tf

from refit_components.evaluation.serving_check import SERVING_CHECK
from refit_components.training import TrainingContext
from tests.cli import refit, write_job
from tests.compatibility import FORMAT_1_KINDS
from tests.pipeline.shop import orders

pytestmark = pytest.mark.pipeline


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORMAT_1_KINDS)
def test_each_kind_passes(released, kind):
    (model,) = released(kind).parent.glob(".refit/job/versions/*/saved_model")
    assert SERVING_CHECK.fault_of(model).result() is None


@pytest.mark.slow
def test_a_check_whose_process_has_ended_starts_another(own_job):
    (model,) = own_job.parent.glob(".refit/job/versions/*/saved_model")
    (model / "saved_model.pb").write_bytes(b"cut off")
    process = SERVING_CHECK.start()
    process.kill()
    process.wait()
    assert "loading it failed" in SERVING_CHECK.fault_of(model).result()


def test_a_model_that_works_only_in_the_process_that_made_it_is_rejected(tmp_path, monkeypatch):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32, "x")])
    def needs_python(x):
        return {"y": tf.numpy_function(abs, [x], tf.float32)}

    def finish(self, module, signatures, *arguments, finish=TrainingContext.finish, **options):
        finish(self, module, {**signatures, "extra": needs_python}, *arguments, **options)

    monkeypatch.setattr(TrainingContext, "finish", finish)
    orders(1000, 0)[["unit price", "discount", "returned"]].to_csv(tmp_path / "rows.csv", index=False)
    job = write_job(tmp_path, data={"train": "rows.csv"}, model={"kind": "gbdt", "label": "returned", "trees": 20})
    record = refit("run", job, "--json").json
    assert record["status"] == "rejected"
    assert record["reasons"][0].startswith("TensorFlow Serving could not serve it: calling `extra` failed")
    assert record["findings"][0]["code"] == "unservable"
    refusal = refit("promote", job, "--version", 1, "--reason", "by hand", code=2).stderr
    assert "cannot be promoted. TensorFlow Serving could not" in refusal
