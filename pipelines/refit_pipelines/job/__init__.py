"""A job's settings, and the file that holds them. It may import `registry`, and nothing that is slow to import.

- `config`: `Job`, with all the keys of a job file, and its `notify` section.
- `beam`: the `beam` section, and the arguments that Beam gets.
- `kubeflow`: the `kubeflow` section, and the `schedule`.
- `file`: reads a job file, explains its faults, and gives its JSON Schema.
- `edits`: how a job differs from the one that made a stored version.
"""
