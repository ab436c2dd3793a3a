"""Test loss with default settings: Refit's trees beside LightGBM, XGBoost and CatBoost.

Each library gets categorical columns as such. The loss is log loss, or RMSE for a regression.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.metrics import log_loss

from benchmarks import real_data
from benchmarks.trees.speed import LIBRARIES, dense_set

SETS = ["adult", "letter", "housing", "adult-500", "housing-500", "wine", "friedman-500", "dense-500000"]


def load(name: str, data: Path) -> tuple[pd.DataFrame, np.ndarray, int, int]:
    """Features, labels, the number of first rows to train on, and the first test row."""
    name, _, size = name.partition("-")
    if name == "adult":
        files = [("adult.data.gz", 0), ("adult.test.gz", 1)]
        options = {"header": None, "skipinitialspace": True, "na_values": "?"}
        x = pd.concat([pd.read_csv(data / "adult" / file, skiprows=skip, **options) for file, skip in files])
        y, cut = x.pop(14).str.startswith(">").astype(int), 32_561
    elif name == "letter":
        x = pd.read_csv(data / "letter" / "letter-recognition.data", header=None)
        y, cut = pd.factorize(x.pop(0))[0], 16_000
    elif name == "housing":
        x = pd.read_csv(data / "california-housing" / "housing.csv.gz")
        x = x.iloc[np.random.default_rng(0).permutation(len(x))]
        y, cut = x.pop("median_house_value").astype(float), 16_512
    elif name == "wine":
        x, y = datasets.load_wine(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(x))
        x, y, cut = x[order], y[order], 100
    elif name == "friedman":
        (x, y), cut = datasets.make_friedman1(5500, noise=1, random_state=0), 500
    else:
        x, y, cut = dense_set(int(size))
    x = pd.DataFrame(x).rename(columns=str)
    return x.astype(dict.fromkeys(x.select_dtypes(object), "category")), np.asarray(y), int(size or cut), cut


def make_model(library: str, regression: bool, categories: list[str]) -> object:
    if library == "refit":
        from refit_models.gbdt import BoostedTreesClassifier, BoostedTreesRegressor

        return (BoostedTreesRegressor if regression else BoostedTreesClassifier)()
    if library == "lightgbm":
        from lightgbm import LGBMClassifier, LGBMRegressor

        return (LGBMRegressor if regression else LGBMClassifier)(verbose=-1)
    if library == "xgboost":
        from xgboost import XGBClassifier, XGBRegressor

        return (XGBRegressor if regression else XGBClassifier)(enable_categorical=True)
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if regression else CatBoostClassifier
    return kind(cat_features=categories, verbose=0, allow_writing_files=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    real_data.add_option(parser)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    arguments = parser.parse_args()
    for name in arguments.sets:
        frame, y, rows, cut = load(name, arguments.data)
        categories, regression = list(frame.select_dtypes("category")), y.dtype.kind == "f"
        for library in arguments.libraries:
            x = frame.astype(dict.fromkeys(categories, str)) if library == "catboost" else frame
            model, start = make_model(library, regression, categories), time.perf_counter()
            model.fit(x.iloc[:rows], y[:rows])
            seconds, test = time.perf_counter() - start, x.iloc[cut:]
            if regression:
                result = f"RMSE {np.sqrt(np.mean((model.predict(test) - y[cut:]) ** 2)):.5g}"
            else:
                p = model.predict_proba(test)
                result = f"log loss {log_loss(y[cut:], p):.4f}, accuracy {np.mean(p.argmax(1) == y[cut:]):.4f}"
            print(f"{name:13} {library:9} {result}, fit {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
