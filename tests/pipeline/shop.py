"""Generated orders with a column of every type. Each but `noise` and `Order` bears on the label."""

import numpy as np
import pandas as pd

TYPES = {"tags": {"list": "|"}, "topics": {"weighted": "|"}, "size": "vector"}


def orders(rows, seed):
    random = np.random.default_rng(seed)
    price = random.lognormal(3, 1, rows).round(2)
    discount = np.where(random.random(rows) < 0.3, np.nan, random.integers(0, 4, rows))
    region = random.choice(["north", "south", "=east", "?"], rows)
    tags = ["|".join(random.choice(list("abcde"), random.integers(3), replace=False)) for _ in range(rows)]
    interest, size = random.random(rows).round(2), random.normal(size=(rows, 2)).round(2)
    placed = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 60 * 24 * 90, rows), "min")
    logit = np.log(price) - 3 + 2 * np.isnan(discount) + 2 * (region == "north") - 2 * (region == "?")
    logit += 2 * np.array(["a" in cell for cell in tags]) + 3 * interest + size[:, 1] + 2 * (placed.dayofweek >= 5) - 3
    return pd.DataFrame(
        {
            "Order": [f"{seed:03d}-{number}" for number in range(rows)],
            "unit price": price,
            "discount": discount,
            "Region": region,
            "tags": tags,
            "topics": [f"sport:{weight}|news:1" for weight in interest],
            "size": [f"{a} {b}" for a, b in size],
            "placed": placed,
            "noise": "same",
            "returned": np.where(random.logistic(size=rows) < logit, "yes", "no"),
        }
    )
