"""The mathematics of Refit: learners, optimizers and metrics. Nothing here knows TFX or Beam.

From the top layer down, each importing only those below it:

- `transformer`, then `embedding`, then `gbdt` and `wals`: the four kinds of model.
- `optimizers`, `metrics`: Keras optimizers that sample a posterior, and metrics with their bootstrap.
- `training`: the array store, checkpoints, the warm-start result and the exchange of gradients.
- `distributed`: the group of workers and its collectives. `compat`: other libraries' private names.
- `slots` (rows as learners see them), `config`, `errors`, `cores` and `lazy`.
"""
