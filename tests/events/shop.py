"""A made-up shop whose customers order at rates of their own, and the same features in a few lines of pandas."""

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
START = pd.Timestamp("2024-01-01")


def orders(customers=300, days=120, seed=0):
    """A line for each item of each order."""
    random = np.random.default_rng(seed)
    who = np.repeat(np.arange(customers), random.poisson(days / 14 * random.gamma(0.8, 1, customers)))
    at = START + pd.to_timedelta(random.integers(0, days * 86400, len(who)), "s")
    lines = np.repeat(np.arange(len(who)), random.integers(1, 4, len(who)))
    count = len(lines)
    return pd.DataFrame(
        {
            "customer": [f"c{one}" for one in who[lines]],
            "at": at[lines],
            "amount": np.where(random.random(count) < 0.1, np.nan, random.integers(-20, 400, count) / 4),
            "channel": random.choice(["web", "app", "phone", None], count),
            "product": [f"p{one}" for one in random.integers(0, 40, count)],
            "country": np.array(["de", "fr", "it"])[who[lines] % 3],
        }
    )


def by_pandas(log, feature, key, time):
    """One feature of one row. Events of one moment go by their values."""
    past = log[(log["customer"] == key) & (log["at"] < time)].sort_values(["at", *sorted(log.columns[2:])])
    pauses = past["at"].diff() / DAY
    past = past.assign(
        gap=pauses.where(pauses > 30 / 1440), visit=~(pauses <= 30 / 1440), age=(time - past["at"]) / DAY
    )
    if feature.window:
        past = past[past["at"] >= time - pd.Timedelta(seconds=feature.window)]
    if feature.value:
        past = past[past[feature.column] == feature.value]
    cells, gaps = past[feature.column or "age"].dropna(), past.gap.dropna()
    return {
        "count": lambda: len(past),
        "visits": past.visit.sum,
        "visits_per_day": lambda: past.visit.sum() / (1 + past.age.max()),
        "days_since_first": past.age.max,
        "days_since_last": past.age.min,
        "gap_mean": gaps.mean,
        "gap_max": gaps.max,
        "gap_last": lambda: gaps.iloc[-1] if len(gaps) else None,
        "overdue": lambda: past.age.min() / gaps.mean(),
        "sum": cells.sum,
        "mean": cells.mean,
        "min": cells.min,
        "max": cells.max,
        "per_visit": lambda: cells.sum() / past.visit.sum() if len(past) else None,
        "last": lambda: cells.iloc[-1] if len(cells) else None,
        "distinct": cells.nunique,
        "recent": lambda: list(cells[-20:]) or None,
    }[feature.aggregate]()
