"""The mathematics of Refit: learners, optimizers and metrics. Nothing here knows TFX or Beam.

From the top layer down, each importing only those below it:

- `embedding`, `keras_model`, `transformer`: the three kinds of network. `recommender`: retrievers and their ranker.
- `nn`: the library that those networks are built on. `gbdt`, `wals`: boosted trees, and the matrix factorization.
- `optimizers`, `metrics`: Keras optimizers that sample a posterior, and metrics with their bootstrap.
- `training`: the array store, checkpoints, summaries and the warm-start result.
- `slots`: rows as the learners see them.
- `core`: settings, errors, files, objectives, the group of workers and the migrations.
"""
