"""Grows the trees of one round. Start at `growing`, which takes these steps for each level:

    histogram_sources    takes gradients from `row_blocks`, as integer `gradient_pairs`
    partitioning         keeps the rows of each node together
    histograms           sums each node's pairs by bin
    feature_sampling     draws the features that may be split
    splitting            searches the histograms for the best splits, with `splitting_kernels`
    leaf_values          takes a Newton step in each child
    monotone             keeps those steps within the constraints
    builder              collects the levels, prunes them, and makes a `Forest`

`small_trees` takes the same steps inside one kernel, where the table is small.

A *channel* is one (gradient, hessian) pair of each row. There is one for each output, and with `full_hessian` one more
for each entry above the hessian's diagonal. Cross-validation's folds grow side by side, as further outputs.

Within `gbdt`, it may import `model`, `losses`, `data`, `defaults`, `config` and `parallel`.
"""
