"""Finds a job's files, runs its queries, and opens the results. It may import `data.config`."""
