"""`refit predict`: a stored version's answers, and the files that hold them. It may import `job` and `registry`."""
