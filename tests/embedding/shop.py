"""A made-up table with a column of every kind, whose label needs them all."""

import numpy as np
import pandas as pd

_TASTES = np.random.default_rng(0).normal(size=(2, 40, 2))


def shop(rows, seed):
    random = np.random.default_rng(seed)
    user, item = random.integers(40, size=(2, rows))
    price, age, share = random.normal(size=(3, rows))
    tagged, gaps = random.random((2, rows)) < 0.3
    return pd.DataFrame(
        {
            "user": [f"u{id_}" for id_ in user],
            "item/é <b>": [f"i{id_}" for id_ in item],
            "price": price,
            "age": np.where(gaps, np.nan, age),
            "tags": [["sale", "new"] if sale else ["new"][: index % 2] for index, sale in enumerate(tagged)],
            "topics": [{"sport": 100 * weight, "news": 50.0} for weight in share],
            "score": 1000
            + (_TASTES[0, user] * _TASTES[1, item]).sum(1)
            + np.abs(price)
            + np.where(gaps, 2, age / 2)
            + 2 * tagged
            + share
            + random.normal(0, 0.1, rows),
        }
    )
