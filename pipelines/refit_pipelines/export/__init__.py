"""`refit export`: a stored version in another runtime's format. It may import `predict` and `job`."""
