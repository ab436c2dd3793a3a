"""`refit init`: looks at the start of the user's files and writes a job. It imports nothing else of this package."""
