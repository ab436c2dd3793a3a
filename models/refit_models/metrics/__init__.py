"""Metrics as functions of sums, which merge across workers and can be resampled.

- `supervised`: the metrics of classifiers and regressors, and the sums that they need.
- `resampling`: what a metric is, and the paired bootstrap.

It imports nothing else of Refit's.
"""
