"""A folder for each kind of model, with its `config`, `train`, `evaluate` and `predict`.

A kind may import all the rest of the package. The rest finds a kind only through `refit_components.kind`.
"""
