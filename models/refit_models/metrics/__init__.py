"""Metrics as functions of sums, which merge across workers and can be resampled.

- `supervised`: the metrics of classifiers and regressors, the sums that they need, and precision and recall by
  threshold.
- `resampling`: what a metric is, and the paired bootstrap.
- `objectives`: the regression losses and their links.
"""
