"""Carries an ensemble over to new rows, whose slots have moved and whose ids and thresholds differ."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.ensemble import Ensemble
from refit_models.gbdt.features import CATEGORY, CODES, MISSING, OTHER, Features
from refit_models.gbdt.forest import Forest
from refit_models.slots import SlotLayout


def renumber(ensemble: Ensemble, layout: SlotLayout, new_ids: Mapping[str, np.ndarray]) -> Ensemble:
    """The same model for rows of `layout`. `new_ids[slot name][old id]` is the new id, or -1 if there is none.

    Slots without a map keep their ids. Raises InputError if a used slot is gone or is of another kind.
    """
    old, names = ensemble.features, ensemble.layout.names
    places, before, after = {name: i for i, name in enumerate(layout.names)}, _kinds(ensemble.layout), _kinds(layout)
    sizes = {slot.name: slot.size for slot in layout.sparse_floats + layout.sparse_ints}
    parts, old_codes = [], np.tile(np.arange(CODES), (len(old), 1))
    for feature, (slot, id_) in enumerate(zip(old.slots, old.ids, strict=True)):
        name, points = names[slot], old.points_of(feature)
        if before[name] != after.get(name) and (
            id_ == CATEGORY or {before[name], after.get(name)} != {"category", "list"}
        ):
            now = f"a {after[name]}" if name in after else "gone"
            raise InputError(f"the earlier trees use the {before[name]} {name!r}, which is {now} now")
        if name in new_ids:
            ids = np.r_[new_ids[name], -1].take(points.astype(int) if id_ == CATEGORY else [id_], mode="clip")
            if id_ == CATEGORY:
                points, order = np.unique(ids, return_index=True)
                points, order = points[points >= 0], order[points >= 0]
                old_codes[feature, OTHER + 1 :] = OTHER
                old_codes[feature, OTHER + 1 :][: len(order)] = OTHER + 1 + order
            elif ids[0] >= 0:
                id_ = ids[0]
            else:  # no row holds an id beyond the slot's size, so the feature is always missing
                id_, points = sizes[name], points[:0]
        parts.append(Features.of(places[name], [id_], [len(points)], points))
    features = Features.concatenate(parts)
    _, firsts, numbers = np.unique(features.keys, return_index=True, return_inverse=True)
    forest = _recoded(ensemble.forest, numbers, old_codes)
    return dataclasses.replace(ensemble, layout=layout, features=features.take(firsts), forest=forest)


def inherit(parent: Ensemble, features: Features, present: np.ndarray) -> tuple[Features, np.ndarray, Ensemble]:
    """Adds what the parent's trees ask about to freshly chosen features, and restates the parent in those terms."""
    old, keys = parent.features, features.keys
    matches = np.searchsorted(keys, old.keys)
    known = np.isin(old.keys, keys)
    old_codes, parts = np.zeros((len(old), CODES), np.intp), []
    for feature, nodes in enumerate(_splits_by_feature(parent.forest, len(old))):
        sides = np.unpackbits(parent.forest.goes_right[nodes], 1, bitorder="little")
        before, is_category = old.points_of(feature), old.ids[feature] == CATEGORY
        asked = (sides[:, OTHER + 1 :] != (sides[:, [OTHER]] if is_category else sides[:, OTHER:-1])).any(0)
        needed = before[asked[: len(before)]]
        fresh = np.setdiff1d(features.points_of(matches[feature]) if known[feature] else [], needed)
        room = min(len(fresh), CODES - 2 - len(needed))
        points = np.union1d(needed, fresh[np.arange(room) * len(fresh) // max(room, 1)])
        places = np.searchsorted(before, points)
        if is_category:
            codes = np.r_[MISSING, OTHER, np.where(np.isin(points, before), OTHER + 1 + places, OTHER)]
        else:
            codes = np.r_[MISSING, places + 1, len(before) + 1]
        old_codes[feature, : len(codes)] = codes
        parts.append(Features.of(old.slots[feature], [old.ids[feature]], [len(points)], points))
    both = Features.concatenate([*parts, features])
    _, firsts, numbers = np.unique(both.keys, return_index=True, return_inverse=True)
    shares = np.zeros(len(firsts))
    shares[numbers[len(old) :]] = present
    merged = both.take(firsts)
    return (
        merged,
        shares,
        dataclasses.replace(parent, features=merged, forest=_recoded(parent.forest, numbers, old_codes)),
    )


def _kinds(layout: SlotLayout) -> dict[str, str]:
    kinds = dict.fromkeys(layout.dense, "number")
    kinds |= {slot.name: "number" if slot.size == 1 else "weighted list" for slot in layout.sparse_floats}
    return kinds | {slot.name: "list" if slot.multivalued else "category" for slot in layout.sparse_ints}


def _splits_by_feature(forest: Forest, count: int) -> list[np.ndarray]:
    nodes = np.flatnonzero(forest.is_split)
    nodes = nodes[np.argsort(forest.features[nodes], kind="stable")]
    return np.split(nodes, np.searchsorted(forest.features[nodes], np.arange(1, count + 1)))[:-1]


def _recoded(forest: Forest, numbers: np.ndarray, old_codes: np.ndarray) -> Forest:
    """Feature f becomes `numbers[f]`, and its code c goes where `old_codes[f, c]` went."""
    goes_right = forest.goes_right.copy()
    for codes, nodes in zip(old_codes, _splits_by_feature(forest, len(old_codes)), strict=True):
        goes_right[nodes] = np.packbits(np.unpackbits(goes_right[nodes], 1, bitorder="little")[:, codes], 1, "little")
    return dataclasses.replace(forest, features=numbers[forest.features].astype(np.int32), goes_right=goes_right)
