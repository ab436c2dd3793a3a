"""Factorizes a sparse matrix. It knows rows and columns, and nothing of users, items or ids.

From the top layer down:

- `estimator`: `WALS`, which alternates between the two sides.
- `sweep`: one pass over a side, on threads. `checkpoints`: where the solver's state is kept.
- `feature_map`: the factors that a column's features lead one to expect.
- `conjugate_gradient`, `cholesky`: the two kernels that solve for a row.
- `entries`: the matrix as the kernels read it. `simd`: the vector type that they compute with.

Of the rest of `wals`, it may import only `config`.
"""
