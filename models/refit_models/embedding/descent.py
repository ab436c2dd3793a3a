"""Released in format 1: an import path. The training code is in `training`."""

from refit_models.embedding.training.checkpoints import CheckpointSettings

# Released in format 1: the name of what the public `train` takes as `checkpoints`.
Checkpoints = CheckpointSettings
