"""Which of a user's items a recommendation is owed to."""

import numpy as np
import scipy.sparse

from refit_models.wals.ranking import NO_ITEM

_MOST_ITEMS = 1024  # listed items at once, which bounds the matrix of products


def nearest_own_items(
    factors: np.ndarray, liked: scipy.sparse.csr_matrix, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """For each user and listed item, [lines] in order of user, the user's `liked` item that explains it best.

    That is the item itself if the user has had it, and otherwise the one whose factors have the largest positive
    product with its own. WALS scores an item by a weighted sum of much the same products. `NO_ITEM` if there is none.
    """
    reasons = np.full(len(items), NO_ITEM)
    starts = np.flatnonzero((np.diff(users, prepend=-1) != 0) | (np.arange(len(users)) % _MOST_ITEMS == 0))
    for lines in np.split(np.arange(len(users)), starts)[1:]:
        user, listed = users[lines[0]], items[lines]
        if len(own := liked.indices[liked.indptr[user] : liked.indptr[user + 1]]):
            products = factors[listed] @ factors[own].T
            nearest = np.where(products.max(axis=1) > 0, own[products.argmax(axis=1)], NO_ITEM)
            reasons[lines] = np.where(np.isin(listed, own), listed, nearest)
    return reasons
