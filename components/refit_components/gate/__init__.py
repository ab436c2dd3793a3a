"""The gate: whether a candidate may replace the champion, and if not, why.

- `evidence`: what the steps of a run measure. It holds numbers, and no verdict.
- `rules`: `decide`, the one pure function from that evidence to a verdict.
- `findings`: every reason that a verdict can give, each with its code, its sentence and its remedy.
- `spans`: when a span is spoilt or unusual.
- `config`: the limits that a job adds, in its `gate` section.

Nothing here reads data, loads a model or imports TFX, so each rule is tested in milliseconds.
"""
