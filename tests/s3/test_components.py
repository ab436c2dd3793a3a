"""Refit's components among TFX's own, with the pipeline root on S3."""

import pytest

from refit_components.runtime.storage import Store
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
