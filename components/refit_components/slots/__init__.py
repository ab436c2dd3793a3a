"""Raw columns to dense float, sparse float and sparse int slots."""
