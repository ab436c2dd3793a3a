"""Small interaction logs with a known structure."""

import numpy as np

from refit_models.wals.interactions import InteractionLog, Interactions

GROUPS = 4


def taste_lines(users=200, items=80, each=12, seed=0):
    """Distinct (user, item) lines. User u takes nine in ten items from those whose number is u modulo GROUPS."""
    random = np.random.default_rng(seed)
    own = np.arange(users)[:, None] % GROUPS == np.arange(items) % GROUPS
    chosen = np.argsort(random.exponential(size=own.shape) / np.where(own, 40, 1), axis=1)[:, :each]
    return np.repeat(np.arange(users), each), chosen.ravel()


def taste_log(users=200, items=80, seed=0):
    """Ids `u0`… and `i0`…, values from 1 to 5, and a tenth of the lines each for validation and withheld."""
    rows, columns = taste_lines(users, items, seed=seed)
    random = np.random.default_rng(seed)
    values, buckets = random.integers(1, 6, len(rows)).astype(np.float32), random.integers(10, size=len(rows))
    parts = [
        Interactions.merge((users, items), rows[mask], columns[mask], values[mask])
        for mask in (buckets > 1, buckets == 1, buckets == 0)
    ]
    return InteractionLog([f"u{user}" for user in range(users)], [f"i{item}" for item in range(items)], *parts)
