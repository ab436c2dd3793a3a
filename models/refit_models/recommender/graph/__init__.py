"""Recommenders in plain TensorFlow ops, which take and give raw ids.

From the top layer down:

- `reranking`, `ratings`: the two-stage recommender and the predictor of ratings. Both extend `module`.
- `module`: every query, answered by WALS alone.
- `signals`: the retrievers' scores and the trees' features. `projection`: a new user's factors.
- `top_items`: the best of a catalogue's scores. `tensors`: arrays and ids inside a graph.

One more user than the model has stands for the unknown ones. Items are padded likewise, up to a `width`.
"""
