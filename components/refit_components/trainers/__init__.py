"""A `run_fn` for each kind of model, for TFX's stock Trainer."""
