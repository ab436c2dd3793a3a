"""A recommender in two stages: WALS and three other retrievers find candidates, and a blend or trees rank them.

From the top layer down:

- `training`: chooses and fits the second stage. `examples`: the candidates that it learns from.
- `graph/`: every kind of recommender as TensorFlow ops. Training computes its features with the same ops.
- `reranker`: what training returns. `folds`: pasts and futures of a log. `baselines`: the lists to beat.
- `blend`, `profiles`, `neighbours`: the retrievers' weights; statistics of users, items and pairs; similar items.
- `index`: a shortcut through a large catalogue. `explaining`: "because you bought".
- `lines`: the log, before its lines are merged into pairs.

It may import `wals`, `gbdt` and what they import.
"""
