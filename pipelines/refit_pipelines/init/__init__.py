"""`refit init`: looks at the start of the user's files and writes a job.

- `sample`: finds the files, and reads their first rows.
- `guesses`: what each column seems to be for.
- `timeline`: when a row happened, when its label is final, and how long a holdout should be.
- `job_file`: chooses the keys, and writes them as commented YAML.

It imports nothing else of this package.
"""
