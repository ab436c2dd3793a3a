"""A stored version's answers, for a file or for rows in memory. It may import `job` and `registry`."""
