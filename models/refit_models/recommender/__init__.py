"""A recommender in two stages: WALS and five other retrievers find candidates, and a blend or boosted trees rank them.

Users are rows and items are columns, as in the matrix that `refit_models.wals` factorizes. From the top down:

- `training`: the first stage, from a log to factors. `search`: the choice of its settings on validation.
- `ranker`: chooses and fits the second stage. `candidates`: the folds and the candidates that it learns from.
- `sequence_training`: trains the Transformer over histories. `sequence`: its network.
- `serving_graph`: the TensorFlow modules that answer every query.
- `signals`: the retrievers' scores and the ranker's features, as ops that training and serving share.
- `tensor_ops`: ids, sparse rows and top-k inside a graph.
- `index`: approximate search through a large catalogue.
- `model`: a trained recommender, as plain arrays.
- `factorization`: how interactions become a problem for WALS, and what its factors say of new items.
- `retrievers`: the statistics that the other retrievers score by, and the blend of all six.
- `baselines`: the simple lists that a recommender has to beat.
- `interactions`: the log, as lines and as pairs. `top_k`: lists of the best items, and their metrics.
- `config`: the settings.
"""
