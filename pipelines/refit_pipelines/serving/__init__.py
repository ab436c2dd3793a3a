"""`refit serve`: the champion over HTTP. It may import `predict`, `job` and `registry`."""
