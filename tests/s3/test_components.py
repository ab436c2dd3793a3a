"""Refit's components among TFX's own, with the pipeline root on S3."""

import pytest
import s3fs

from refit_components.data.config import DataConfig
from refit_components.data.files import find_files
from refit_components.runtime.stages import BeamWorkers
from refit_components.runtime.storage import Store
from refit_models.core.errors import InputError
from refit_pipelines.job.beam import beam_arguments
from tests.pipeline.shop import TYPES, orders
from tests.pipeline.test_stock import run

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


def test_the_stock_trainer_and_pusher_work_between_ours(root, tmp_path):
    from tfx import v1 as tfx

    from refit_components import Evaluator, ExampleGen, Slots

    orders(1000, 0).to_csv(tmp_path / "rows.csv", index=False)
    model = {"kind": "gbdt", "label": "returned", "exclude": ["Order"]}
    examples = ExampleGen({"train": str(tmp_path / "rows.csv"), "types": TYPES}, model)
    slots = Slots(examples.outputs["examples"], model)
    trainer = tfx.components.Trainer(
        run_fn="refit_components.trainers.gbdt.run_fn",
        examples=slots.outputs["transformed_examples"],
        transform_graph=slots.outputs["transform_graph"],
        custom_config={"trees": 10},
    )
    evaluator = Evaluator(examples.outputs["examples"], trainer.outputs["model"])
    folder = tfx.proto.PushDestination.Filesystem(base_directory=f"{root}/pushed")
    destination = tfx.proto.PushDestination(filesystem=folder)
    pusher = tfx.components.Pusher(
        trainer.outputs["model"], evaluator.outputs["blessing"], push_destination=destination
    )
    run(tmp_path, [examples, slots, trainer, evaluator, pusher], f"{root}/artifacts")

    store = Store(root)
    (trained,), (pushed,) = store.names("artifacts/Trainer/model"), store.names("pushed")
    files = store.files(f"pushed/{pushed}")
    assert "saved_model.pb" in files
    assert files == store.files(f"artifacts/Trainer/model/{trained}/Format-Serving")


def test_a_process_sees_a_file_that_came_after_its_last_look(root):
    def deliver(span):
        Store(root).write(f"{span}.csv", b"x,y\n1,2\n")
        return [file.span for file in find_files(DataConfig(train="{SPAN}.csv"), root)]

    assert (deliver(1), deliver(2)) == ([1], [1, 2])


def test_workers_without_the_bucket_s_keys_get_one_line(root, tmp_path, monkeypatch):
    workers = BeamWorkers(beam_arguments({"temp_location": root}), str(tmp_path))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        with pytest.raises(InputError, match=r"^Beam's workers cannot write to s3://[^\n]*its keys.$"):
            workers.map("Length", len, ["a"])
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
