"""Gradient-boosted trees on dense and sparse slots, grown from histograms. `boosting.fit` shows a whole fit.

From the top down. Each may import only those below it:

    estimators, frames       the scikit-learn estimators, and their arrays and frames as slots
    boosting/, export        the training loop; an ensemble as TensorFlow ops. Neither imports the other
    tree/                    growing one round's trees: histograms, splitting, leaf values
    custom_losses            a user's loss
    model/, losses           the trained ensemble and prediction; the named losses. Neither imports the other
    data/                    rows as one-byte codes: binning and encoding
    defaults, config         the settings
    parallel                 Numba kernels and the threads that run them
"""

import lazy_loader

__all__ = [
    "BoostedTreesClassifier",
    "BoostedTreesRegressor",
    "Ensemble",
    "TreeConfig",
    "contributions",
    "fit",
    "renumber",
]
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "boosting.fit": ["fit"],
        "boosting.warm_start": ["renumber"],
        "config": ["TreeConfig"],
        "estimators": ["BoostedTreesClassifier", "BoostedTreesRegressor"],
        "model.ensemble": ["Ensemble"],
        "model.explanations": ["contributions"],
    },
)
