"""Warm starts, which carry an ensemble over to new rows whose slots, ids and thresholds differ.

The trees keep their shape and values. Only their features and masks are rewritten, in the new rows' codes, so every row
gets the score that it got before.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from refit_models.core.errors import InputError
from refit_models.gbdt.data.features import CATEGORY, CODES, MISSING, OTHER, TreeFeatures
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.forest import Forest
from refit_models.slots import SlotLayout

_FIRST_ID_CODE = OTHER + 1


def renumber(ensemble: Ensemble, layout: SlotLayout, new_ids: Mapping[str, np.ndarray]) -> Ensemble:
    """The same model for rows of `layout`. `new_ids[slot name][old id]` is the new id, or -1 if there is none.

    Slots without a map keep their ids. Raises InputError if a used slot is gone or is of another kind.
    """
    if reason := _cold_reason(ensemble, layout):
        raise InputError(reason)
    old, old_names = ensemble.features, ensemble.layout.names
    new_slots = {name: i for i, name in enumerate(layout.names)}
    sizes = {slot.name: slot.size for slot in layout.sparse_floats + layout.sparse_ints}
    old_codes = np.tile(np.arange(CODES), (len(old), 1))  # [old features, new codes]
    parts = []
    for feature, (slot, id_) in enumerate(zip(old.slots, old.ids, strict=True)):
        name, points = old_names[slot], old.points_of(feature)
        if name in new_ids:
            id_map = np.r_[new_ids[name], -1]  # read with clipping, so that an id beyond the map is gone too
            if id_ == CATEGORY:
                points, old_places = np.unique(id_map.take(points.astype(int), mode="clip"), return_index=True)
                points, old_places = points[points >= 0], old_places[points >= 0]
                old_codes[feature, _FIRST_ID_CODE:] = OTHER
                old_codes[feature, _FIRST_ID_CODE : _FIRST_ID_CODE + len(points)] = _FIRST_ID_CODE + old_places
            else:
                id_ = id_map.take(id_, mode="clip")
                if id_ < 0:  # no row holds an id beyond the slot's size, so the feature is always missing
                    id_, points = sizes[name], points[:0]
        parts.append(TreeFeatures.of(new_slots[name], [id_], [len(points)], points))
    features, new_features = _sorted_and_distinct(parts)
    forest = _recoded(ensemble.forest, new_features, old_codes)
    return dataclasses.replace(ensemble, layout=layout, features=features, forest=forest)


def merge_features(
    parent: Ensemble, features: TreeFeatures, present: np.ndarray
) -> tuple[TreeFeatures, np.ndarray, Ensemble]:
    """Adds what the parent's trees split on to freshly chosen features.

    Returns the merged features, the fraction of rows that hold each (as `present`), and the parent in their terms.
    """
    old, keys = parent.features, features.keys
    matches, has_match = np.searchsorted(keys, old.keys), np.isin(old.keys, keys)
    old_codes = np.zeros((len(old), CODES), np.intp)  # [old features, new codes]
    parts = []
    for feature, nodes in enumerate(_splits_by_feature(parent.forest, len(old))):
        old_points, is_category = old.points_of(feature), old.ids[feature] == CATEGORY
        needed = _needed_points(old_points, parent.forest.goes_right[nodes], is_category)
        # The points that the parent needs come first, and fresh ones fill the codes that are left.
        fresh = np.setdiff1d(features.points_of(matches[feature]) if has_match[feature] else [], needed)
        room = min(len(fresh), CODES - 2 - len(needed))
        evenly_spaced = np.arange(room) * len(fresh) // max(room, 1)
        points = np.union1d(needed, fresh[evenly_spaced])
        old_places = np.searchsorted(old_points, points)
        if is_category:
            codes = np.r_[MISSING, OTHER, np.where(np.isin(points, old_points), _FIRST_ID_CODE + old_places, OTHER)]
        else:
            codes = np.r_[MISSING, old_places + 1, len(old_points) + 1]
        old_codes[feature, : len(codes)] = codes
        parts.append(TreeFeatures.of(old.slots[feature], [old.ids[feature]], [len(points)], points))
    merged, new_features = _sorted_and_distinct([*parts, features])
    merged_present = np.zeros(len(merged))
    merged_present[new_features[len(old) :]] = present
    forest = _recoded(parent.forest, new_features, old_codes)
    return merged, merged_present, dataclasses.replace(parent, features=merged, forest=forest)


def _cold_reason(ensemble: Ensemble, layout: SlotLayout) -> str | None:
    """Names the first used slot that is gone from `layout`, or is of another kind there."""
    old_names, old_kinds, new_kinds = ensemble.layout.names, _kinds(ensemble.layout), _kinds(layout)
    for slot, id_ in zip(ensemble.features.slots, ensemble.features.ids, strict=True):
        name = old_names[slot]
        old_kind, new_kind = old_kinds[name], new_kinds.get(name)
        # Whether a row holds an id means the same in a category and in a list.
        is_equivalent = id_ != CATEGORY and {old_kind, new_kind} == {"category", "list"}
        if old_kind != new_kind and not is_equivalent:
            now = f"a {new_kind}" if new_kind else "gone"
            return f"the earlier trees use the {old_kind} {name!r}, which is {now} now"
    return None


def _needed_points(points: np.ndarray, goes_right: np.ndarray, is_category: bool) -> np.ndarray:
    """Those of a feature's points that matter to its splits, whose masks are `goes_right` [splits, 32]."""
    sides = np.unpackbits(goes_right, axis=1, bitorder="little")  # [splits, CODES]
    # Point i has code i + 2 as an id, and matters if it ever parts from `OTHER`. As a threshold, it lies between
    # codes i + 1 and i + 2, and matters if those ever part.
    compared_sides = sides[:, [OTHER]] if is_category else sides[:, 1:-1]
    matters = (sides[:, 2:] != compared_sides).any(0)
    return points[matters[: len(points)]]


def _sorted_and_distinct(parts: list[TreeFeatures]) -> tuple[TreeFeatures, np.ndarray]:
    """The first feature for each slot and id, in their order, and the place among those of each one given."""
    features = TreeFeatures.concatenate(parts)
    _, firsts, places = np.unique(features.keys, return_index=True, return_inverse=True)
    return features.take(firsts), places


def _kinds(layout: SlotLayout) -> dict[str, str]:
    """The kind of each slot, in the words of a message."""
    kinds = dict.fromkeys(layout.dense, "number")
    kinds |= {slot.name: "number" if slot.size == 1 else "weighted list" for slot in layout.sparse_floats}
    return kinds | {slot.name: "list" if slot.multivalued else "category" for slot in layout.sparse_ints}


def _splits_by_feature(forest: Forest, count: int) -> list[np.ndarray]:
    """For each of `count` features, the nodes that split on it."""
    nodes = np.flatnonzero(forest.is_split)
    nodes = nodes[np.argsort(forest.features[nodes], kind="stable")]
    return np.split(nodes, np.searchsorted(forest.features[nodes], np.arange(1, count + 1)))[:-1]


def _recoded(forest: Forest, new_features: np.ndarray, old_codes: np.ndarray) -> Forest:
    """Feature f becomes `new_features[f]`, and its code c goes where `old_codes[f, c]` went."""
    goes_right = forest.goes_right.copy()
    for codes, nodes in zip(old_codes, _splits_by_feature(forest, len(old_codes)), strict=True):
        sides = np.unpackbits(goes_right[nodes], axis=1, bitorder="little")  # [nodes, CODES]
        goes_right[nodes] = np.packbits(sides[:, codes], axis=1, bitorder="little")
    return dataclasses.replace(forest, features=new_features[forest.features].astype(np.int32), goes_right=goes_right)
