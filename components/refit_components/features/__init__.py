"""The work of the Slots component: raw columns become the dense float, sparse float and sparse int slots of a model.

- `feature_types`: a class for each kind of feature, with its analysis and its ops. A new kind goes there.
- `plan`: the stored description of a model's columns, slots and vocabularies.
- `stages`: the order of the work.
- `stock_examples`: column types for the examples of a stock ExampleGen.
- `vocabularies` counts the training rows' values, and `labels` settles the task and the classes.
- `time_parts`: which parts of a date a model may learn from. `probe`: the small model that finds out.
- `graph`: the transform that training and every export share, built from `ops`. `inputs`: the tensors that it takes.
- `preprocessing`: a user's tf.Transform graph inside that one. `analyzers` makes it, on Beam.
- `transformed_examples`: the files of slots that the Trainer reads.

It may import `kind`, `data`, `runtime` and `compat`.
"""
