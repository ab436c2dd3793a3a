"""The Slots component: raw columns to dense float, sparse float and sparse int slots.

It may import `kind`, `data`, `runtime` and `compat`.
"""
