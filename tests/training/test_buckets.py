"""Checkpoints whose location is a URL."""

import numpy as np

from refit_components import training
from refit_components.runtime.storage import Store
from refit_models.training.checkpoints import Checkpointer
from tests.serving.clients import eventually


def test_another_machine_resumes_from_the_newest_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_LOOK_SECONDS", 0.01)
    url = f"memory:/{tmp_path}"

    def resumed_step():
        other = training.CheckpointFolder(url)
        other.close()
        found = Checkpointer(other.path / "fit/checkpoint.npz", "run").load()
        return found and found.metadata["step"]

    folder = training.CheckpointFolder(url)
    for step in (1, 2):
        Checkpointer(folder.path / "fit/checkpoint.npz", "run").save({"step": step}, {"weights": np.zeros(3)})
        eventually(lambda step=step: resumed_step() == step)
    assert Store(url).files() == ["fit/checkpoint.npz"]
    path = folder.path
    del folder
    assert not path.exists()
