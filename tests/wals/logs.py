"""Small interaction logs with a known structure."""

import numpy as np

from refit_models.recommender.interactions import InteractionLog, Interactions, Lines
from refit_models.recommender.tensor_ops import IdSpelling

PLAIN_IDS = IdSpelling({}), IdSpelling({})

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


def weekly_lines(users=150, items=200, weeks=16, seed=0):
    """A grocer's log. Each user has twelve staples of one taste and takes each in about a third of the weeks, and
    also takes the item that is on offer that month with chance one half."""
    random = np.random.default_rng(seed)
    staples = taste_lines(users, items - weeks, seed=seed)[1].reshape(users, -1)
    rows, week, place = np.nonzero(random.random((users, weeks, 12)) < np.linspace(0.05, 0.7, 12))
    offer_rows, offer_week = np.nonzero(random.random((users, weeks)) < 0.5)
    columns = np.append(staples[rows, place], items - 1 - (offer_week + 2) // 4)
    rows, days = np.append(rows, offer_rows), 19_000.0 + 7 * np.append(week, offer_week)
    return Lines((users, items), rows.astype(np.int32), columns.astype(np.int32), days=days)


def striding_lines(users=900, items=120, steps=7, seed=0):
    """Each user walks a ring of items, a day for each, at a stride of their own. Only two items tell the next."""
    random = np.random.default_rng(seed)
    starts, strides = random.integers(items, size=(users, 1)), random.choice([-7, -3, 1, 5, 11], (users, 1))
    columns = ((starts + strides * np.arange(steps)) % items).ravel().astype(np.int32)
    rows, days = np.repeat(np.arange(users, dtype=np.int32), steps), np.tile(np.arange(steps, dtype=float), users)
    return Lines((users, items), rows, columns, days=days)


def split_by_time(lines, days=14):
    """A log whose validation is the last period of these lines. Ids are `u0`… and `i0`…."""
    is_late = lines.days > lines.day_range()[1] - days
    parts = (lines.take(mask).pairs(dated=True) for mask in (~is_late, is_late))
    return InteractionLog(
        [f"u{user}" for user in range(lines.shape[0])], [f"i{item}" for item in range(lines.shape[1])], *parts
    )
