"""The paths of the `run_fn`s, for TFX's stock Trainer. Each imports its kind's `train`."""
