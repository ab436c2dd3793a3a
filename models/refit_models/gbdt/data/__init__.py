"""The way from rows of slots to the one-byte codes that trees split on, in the order of a fit.

batches        rows as batches that can be read twice
profile        the first reading, which checks, counts and samples them
features       what a tree can split on, and what its codes mean
binning        chooses the features and their thresholds from the sample
encoder        finds each row's codes, in training and in prediction
binned_rows    lays the codes out for training, in memory or on disk
"""
