"""Each file format as batches of untyped cells. It may import `data.sources` and `data.values`."""
