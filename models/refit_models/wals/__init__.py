"""Weighted alternating least squares (Hu, Koren and Volinsky 2008), which factorizes a sparse matrix.

It knows rows and columns, and nothing of users or items: `refit_models.recommender` builds on it. From the top down:

- `estimator`: `WALS`, which alternates between the two sides, projects new rows, and saves and restores itself.
- `sweep`: one pass over one side, on threads, with the regularization and the priors that it solves under.
- `conjugate_gradient`, `cholesky`: the two Numba kernels that solve for a row, approximately and exactly.
- `entries`: the matrix as the kernels read it. `simd`: the vector type that they compute with.
- `factors`: trained vectors under their raw ids, as a version stores them. `config`: the settings.
"""

import lazy_loader

__all__ = ["WALS", "Factors", "load_factors"]
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"estimator": ["WALS"], "factors": ["Factors", "load_factors"]}
)
