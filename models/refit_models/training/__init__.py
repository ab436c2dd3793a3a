"""What every kind of model needs in order to train, each written once.

- `arrays`: named arrays and JSON on disk, for models and checkpoints alike.
- `checkpoints`: saving a run's state, and resuming from it.
- `warm_start`: whether a run starts from an earlier model, and why not.
- `data_parallel`: the exchange of gradients between workers.

It may import `distributed` and the top-level modules, and no kind of model.
"""
