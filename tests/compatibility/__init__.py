FORMAT_1_KINDS = ("gbdt", "embedding", "wals", "transformer")
"""Those that have a registry in `format-1`, which other tests use as trained models."""
