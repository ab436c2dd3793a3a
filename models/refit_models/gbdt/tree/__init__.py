"""Grows the trees of one round. Start at `growing`, which takes these steps for each level:

    histogram_sources    takes gradients from `row_blocks`, as integer `gradient_pairs`
    partitioning         keeps the rows of each node together
    histograms           sums each node's pairs by bin
    feature_sampling     draws the features that may be split
    splitting            searches the histograms for the best splits, with `splitting_kernels`
    leaf_values          takes a Newton step in each child
    builder              collects the levels, prunes them, and makes a `Forest`

A *channel* is one (gradient, hessian) pair of each row. There is one for each output, and with `full_hessian` one more
for each entry above the hessian's diagonal.

Within `gbdt`, it may import `model`, `losses`, `data`, `defaults`, `config` and `parallel`.
"""
