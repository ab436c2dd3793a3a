"""Recommenders by weighted alternating least squares (Hu, Koren and Volinsky 2008).

From the top layer down:

- `training`: the whole run, from a log to a recommender. `new_items`: the factors of items that come after it.
- `warm_start`, `checkpoints`, `recommender`: where a run starts, how it resumes, and what it returns.
- `search`: the choice of settings on the validation split. `settings`: the solver that a choice makes.
- `solver/`: `WALS`, which factorizes any sparse matrix, and its kernels. `ratings`: the biases of explicit values.
- `interactions` (the log), `factors` (vectors by raw id), `ranking` (top items and their metrics), `config`.

It may import `training`, `distributed`, `compat` and the top-level modules of `refit_models`, and no other kind.
"""

import lazy_loader

__all__ = ["WALS", "Factors", "load_factors"]
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"estimator": ["WALS"], "factors": ["Factors", "load_factors"]}
)
