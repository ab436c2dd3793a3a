"""The TFX components, one module for each. Each is a spec and a thin executor; the logic lies in other folders.

In the order of Refit's own graph:

| Module | Step | Does | With |
| --- | --- | --- | --- |
| `event_features` | `events` | With `data.events`: makes the features of each row, and perhaps the rows | `events` |
| `screening` | `screen` | Parses the files, and leaves out the spans that are wrong | `validation` |
| `example_gen` | `ingest` | Splits the rest into train, validation and eval | `data` |
| `statistics_gen` | `statistics` | Summarizes the training rows | `data` |
| `stock` | `schema`, `train` | TFX's own SchemaGen and Trainer | `kinds` |
| `checks` | `checks` | Looks for drift, gaps and leaks | `validation` |
| `slots` | `slots` | Turns columns into a model's inputs | `features` |
| `evaluator` | `evaluate` | Measures the candidate, and blesses it or not | `evaluation`, `gate` |
| `final_fit` | `final-fit` | Runs `slots`, `train` and `evaluate` again, on all the rows | |

The two steps that touch the registry, `plan` and `commit`, are in `refit_pipelines.runner.steps`.
"""
