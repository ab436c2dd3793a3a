"""Small tables with every kind of slot."""

import numpy as np

from refit_models.gbdt import TreeConfig, fit
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SlotTensors, SparseRows, SparseSlot

LAYOUT = SlotLayout(
    dense=("a", "b", "noise"),
    sparse_floats=(SparseSlot(name="gaps"), SparseSlot(name="weighted", size=40, multivalued=True)),
    sparse_ints=(SparseSlot(name="colour", size=9), SparseSlot(name="tags", size=30, multivalued=True)),
)
LOSSES = {name: {"loss": name} for name in ("absolute", "poisson", "gamma")} | {
    "huber": {"loss": "huber", "huber_delta": 2},
    "tweedie": {"loss": "tweedie", "tweedie_power": 1.3},
    "quantile": {"loss": "quantile", "quantile": 0.9},
}


def sparse(rows, values=None):
    """A slot from a list of ids, and perhaps of values, for each row."""
    offsets = np.cumsum([0, *map(len, rows)])
    ids = np.array([id_ for row in rows for id_ in row], np.int32)
    return SparseRows(offsets, ids, None if values is None else np.array([v for row in values for v in row], "f4"))


def dense(x, labels, weights=None):
    x = np.asarray(x, np.float32).reshape(len(labels), -1)
    layout = SlotLayout(dense=tuple(f"x{i:02}" for i in range(x.shape[1])))
    return LabelledRows(SlotRows(layout, x), np.asarray(labels), None if weights is None else np.asarray(weights, "f4"))


def mixed(rows=600, classes=0, seed=0):
    """A label that depends on every slot but `noise`. Ids repeat within rows and come in any order."""
    random = np.random.default_rng(seed)

    def slot(size, most, weighted):
        offsets = np.cumsum(np.r_[0, random.integers(0, most + 1, rows)])
        ids = random.integers(0, size, offsets[-1], np.int32)
        return SparseRows(offsets, ids, random.normal(size=len(ids)).round(1).astype("f4") if weighted else None)

    def effect(entries, each):
        return np.bincount(np.repeat(np.arange(rows), np.diff(entries.offsets)), each, rows)

    x = random.normal(size=(rows, 3)).astype(np.float32)
    gaps, weighted, colour, tags = slot(1, 1, True), slot(39, 5, True), slot(8, 1, False), slot(29, 4, False)
    target = x[:, 0] + (x[:, 1] > 0) + effect(gaps, gaps.values + 1) + effect(colour, colour.ids % 3 - 1.0)
    target += effect(weighted, 2 * weighted.values * (weighted.ids < 3)) + effect(tags, 2.0 * (tags.ids < 2))
    x[random.random(rows) < 0.1, 1] = np.nan
    edges = np.quantile(target, np.arange(1, classes) / max(classes, 1))
    labels = np.digitize(target, edges).astype(np.int32) if classes else target.astype(np.float32)
    return LabelledRows(SlotRows(LAYOUT, x, (gaps, weighted), (colour, tags)), labels)


def tensors(rows, names):
    """The named slots as TensorFlow sees them."""
    import tensorflow as tf

    def tensor(entries, values):
        lengths = np.diff(entries.offsets)
        entry_rows = np.repeat(np.arange(len(rows)), lengths)
        indices = np.stack([entry_rows, np.arange(len(entry_rows)) - entries.offsets[entry_rows]], 1)
        return tf.SparseTensor(indices, values, [len(rows), lengths.max(initial=0)])

    layout = rows.layout
    floats, ints = (
        zip(layout.sparse_floats, rows.sparse_floats, strict=True),
        zip(layout.sparse_ints, rows.sparse_ints, strict=True),
    )
    return SlotTensors(
        tf.constant(len(rows)),
        {name: tf.constant(rows.dense[:, i]) for i, name in enumerate(layout.dense) if name in names},
        {s.name: (tensor(e, e.ids.astype(np.int64)), tensor(e, e.values)) for s, e in floats if s.name in names},
        {s.name: tensor(e, e.ids.astype(np.int64)) for s, e in ints if s.name in names},
    )


def plain(**settings):
    """One full Newton step from zero, with nothing sampled, limited or chosen by the size of the table."""
    base = {
        "trees": 1, "max_depth": 1, "learning_rate": 1, "l2": 0, "min_child_weight": 0, "min_id_rows": 1,
        "early_stopping": False, "center_bias": False, "row_fraction": 1, "feature_fraction_per_level": 1,
        "feature_fraction": 1, "oblivious": False, "category_smoothing": 10, "threads": 1,
    }  # fmt: skip
    return TreeConfig(**base | settings)


def scores(config, rows, classes=0, **more):
    """The raw scores on the training rows, without their last axis if there is one output."""
    raw = fit(config, rows, classes=classes, **more).predict_raw(rows.slots)
    return raw[:, 0] if raw.shape[1] == 1 else raw


def same_model(a, b):
    arrays = [{**vars(m.forest), **vars(m.features), "bias": m.bias, "sizes": m.round_sizes} for m in (a, b)]
    return all(np.array_equal(array, arrays[1][name]) for name, array in arrays[0].items())
