"""`refit init`: looks at the start of the user's files and writes a job for them."""
