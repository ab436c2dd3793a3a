"""Approximate search for the largest products with a vector, in a catalogue too large to score whole.

The index is an inverted file: items of like direction and length share a block, and a query scores only the blocks
whose means suit it best. The longest vectors, which are in most lists, are always scored. It is built here, and not by
a library such as Faiss or ScaNN, because a query must run inside the SavedModel, in plain TensorFlow ops.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from refit_models.recommender.model import Recommender
from refit_models.recommender.top_k import NO_ITEM, banned_mask, top_columns

FEWEST_ITEMS = 200_000
_HEAD_SHARE, _BLOCK = 0.01, 128
_ENOUGH_RECALL = {0.01: 0.99, 0.02: 0.99, 0.04: 0.95, 0.08: 0.9}  # by the share of the blocks that is probed
_TEST_USERS, _TOP = 200, 10
_ITEMS_PER_CLUSTER, _SAMPLE_PER_CLUSTER, _ROUNDS = 1000, 50, 6
_ITEMS_AT_ONCE = 8192


@dataclass(frozen=True)
class BlockIndex:
    """The items' factors in blocks, and how many of the blocks a query probes."""

    head: np.ndarray  # int32 [items that are always scored]
    blocks: np.ndarray  # int32 [blocks, _BLOCK]: the other items, padded with the unknown one
    means: np.ndarray  # float32 [blocks, rank]
    probes: int = 0
    recall: float = 0.0
    """The share of the exact top ten that it finds, on a sample of the users."""

    def probed(self, vector: np.ndarray) -> np.ndarray:
        """Returns the items that a query with this vector scores."""
        return np.append(self.head, self.blocks[np.argsort(-self.means @ vector)[: self.probes]])


def build_index(recommender: Recommender) -> BlockIndex | None:
    """Builds an index with the fewest probes that find nearly all of a user's best unseen items.

    It returns None for a small catalogue, for ratings, or where the most probes would still miss many.
    """
    users, items, seen = recommender.rows.vectors, recommender.columns.vectors, recommender.seen
    if len(items) < FEWEST_ITEMS or recommender.biases or not users.any():
        return None
    random = np.random.default_rng(recommender.config.seed)
    index = _blocks(items, random)
    sample = random.permutation(np.flatnonzero(users.any(axis=1)))[:_TEST_USERS]
    vectors, banned = users[sample], banned_mask(recommender.columns.ids, recommender.config)
    exact = top_columns(lambda part: vectors[part] @ items.T, seen[sample], banned, _TOP)
    for share, enough in _ENOUGH_RECALL.items():
        index = replace(index, probes=int(np.ceil(share * len(index.blocks))))
        found = np.array([np.isin(best, index.probed(vector)) for best, vector in zip(exact, vectors, strict=True)])
        index = replace(index, recall=float(found[exact != NO_ITEM].mean()))
        if index.recall >= enough:
            return index
    return None


def _blocks(items: np.ndarray, random: np.random.Generator) -> BlockIndex:
    """Clusters the items by direction, and cuts each cluster into blocks from its longest vectors down."""
    norms = np.sqrt(np.einsum("ij,ij->i", items, items))
    longest_first = np.argsort(-norms, kind="stable").astype(np.int32)
    head, rest = np.split(longest_first, [int(_HEAD_SHARE * len(items))])
    centres = _spherical_centres(items, rest[norms[rest] > 0], random)
    parts = np.array_split(rest, len(rest) // _ITEMS_AT_ONCE + 1)
    clusters = np.concatenate([np.argmax(items[part] @ centres.T, axis=1) for part in parts])
    # No block spans two clusters: its mean would hide the second one's longest vectors.
    members = np.split(rest[np.argsort(clusters, kind="stable")], np.bincount(clusters).cumsum())
    blocks = [cluster[start : start + _BLOCK] for cluster in members for start in range(0, len(cluster), _BLOCK)]
    padded = [np.pad(block, (0, _BLOCK - len(block)), constant_values=len(items)) for block in blocks]
    return BlockIndex(head, np.array(padded), np.array([items[block].mean(axis=0) for block in blocks]))


def _spherical_centres(items: np.ndarray, among: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns unit vectors, [clusters, rank], by k-means on the directions of a sample of the items `among`."""

    def unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-30))

    count = len(among) // _ITEMS_PER_CLUSTER + 1
    sample = unit(items[random.choice(among if len(among) else len(items), count * _SAMPLE_PER_CLUSTER)])
    centres = sample[:count]
    for _ in range(_ROUNDS):
        members = np.argmax(sample @ centres.T, axis=1), np.arange(len(sample))
        centres = unit(
            scipy.sparse.csr_matrix((np.ones(len(sample), np.float32), members), (count, len(sample))) @ sample
        )
    return centres
