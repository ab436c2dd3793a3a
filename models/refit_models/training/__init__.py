"""What every kind of model needs in order to train, each written once.

- `arrays`: named arrays and JSON on disk, for models and checkpoints alike.
- `checkpoints`: saving a run's state, and resuming from it.
- `summaries`: learning curves for TensorBoard.
- `warm_start`: whether a run starts from an earlier model, and why not.

It may import `core`, and no kind of model.
"""
