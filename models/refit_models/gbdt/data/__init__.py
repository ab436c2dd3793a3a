"""From rows of slots to one-byte codes.

`batches` reads the rows and `profiling` counts and samples them. `binning` chooses the `features` and their thresholds
from the sample, `encoding` finds each row's codes, and `binned_rows` lays them out for training.
`spilling` puts on disk what does not fit in memory, and `row_keys` recognizes repeated rows.

Within `gbdt`, it may import `defaults`, `config` and `parallel`.
"""
