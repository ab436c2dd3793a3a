"""Measures an exported model, beside the champion and a trivial baseline. The result is evidence for `gate`.

- `evaluate`: one whole evaluation: tonight's `eval`, the champion's reference rows, and the contract with clients.
- `live`: what the version in service scores on the rows that have come since.
- `kind_evaluator`: what a kind of model must provide, and all that this folder knows of one.
- `scoring`: the workers score batches, and add the statistics up. `measure`: from those sums to metrics and intervals.
- `comparison`: the result of `refit evaluate`.
- `serving_check`: whether a model server could load the model. It runs `session_check` in a clean process.
- `foreign`, `signatures`: describe stock examples, and models that another tool exported.
"""
