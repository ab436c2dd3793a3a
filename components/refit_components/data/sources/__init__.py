"""Finds a job's files and opens them. It may import `data.config`."""
