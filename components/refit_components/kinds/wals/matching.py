"""How well the items of some interactions suit their users, in a recommender's eyes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import tensorflow as tf

from refit_components.kinds.wals.export import id_inputs
from refit_components.screening.agreement import Matching, known_share
from refit_components.stored_model import StoredModel


def matching(model: StoredModel, rows: pa.Table) -> Matching:
    """The item stands for the label. Pairs with a user or an item that the model does not know have no score."""
    columns = [model.plan.table[name] for name in model.config.roles().features or ()]
    users, items = (rows[column.name].fill_null("").to_numpy() for column in columns)
    user_input, item_input = id_inputs(*columns)

    def scores(others: np.ndarray) -> np.ndarray:
        inputs = {user_input: tf.constant(users), item_input: tf.constant(items[others])}
        outputs = model.module.signatures["score"](**inputs)
        return np.where(outputs["known"], outputs["score"].numpy().astype(np.float64), np.nan)

    known = {column.name: known_share(rows[column.name], model.vocabularies[column.name]) for column in columns}
    return Matching(items, scores, known=known)
