"""Seconds that a first fit and prediction spend compiling, which each new installation pays once."""

import os
import tempfile
import time


def main() -> None:
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["NUMBA_CACHE_DIR"] = empty_cache
        import numpy as np
        import scipy.sparse

        from refit_models.gbdt import BoostedTreesClassifier

        x = np.random.default_rng(0).normal(size=(200, 4))
        for call in ("first", "second"):
            start = time.perf_counter()
            for table in (x, scipy.sparse.csr_matrix(x)):
                BoostedTreesClassifier(trees=2).fit(table, x[:, 0] > 0).predict(table)
            print(f"{call} call: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
