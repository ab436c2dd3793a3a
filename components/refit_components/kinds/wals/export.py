"""The signatures of a recommender's SavedModel."""

import inspect
import keyword
import re
from typing import Any

import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.data.values.spellings import with_point
from refit_components.features.inputs import from_examples
from refit_components.features.ops import pointed
from refit_components.kinds.wals.config import TOP
from refit_models.recommender.index import BlockIndex
from refit_models.recommender.model import Recommender, Reranker
from refit_models.recommender.serving_graph import RatingsModule, RecommenderModule, RerankingModule
from refit_models.recommender.tensor_ops import IdSpelling

_LOG_INPUTS = {
    "row": ([None], tf.string),
    "log_offsets": ([None], tf.int64),
    "log_column": ([None], tf.string),
    **dict.fromkeys(("log_total", "log_weight", "log_step", "log_age"), ([None], tf.float32)),
    **dict.fromkeys(("is_fresh", "exclude_log", "exclude_seen"), ([], tf.bool)),
    "never_recommend": ([None], tf.string),
    "banned": ([None], tf.bool),
    "top": ([], tf.int32),
}


def id_inputs(user: Column, item: Column) -> tuple[str, str]:
    """Returns what the signatures call the user's and the item's column.

    TensorFlow binds inputs by lower-case identifier, so names that cannot serve as such become `row` and `column`.
    """
    names = [re.sub(r"\W", "_", column.name, flags=re.ASCII) for column in (user, item)]
    usable = all(name[0].isalpha() and not keyword.iskeyword(name) for name in names)
    return (names[0], names[1]) if usable and len({"top", "self", *map(str.lower, names)}) == 4 else ("row", "column")


def _spelling(column: Column) -> IdSpelling:
    aliases = {with_point(old, column.point): with_point(new, column.point) for old, new in column.replace.items()}
    return IdSpelling(aliases, lambda ids: pointed(tf.strings.strip(ids), column.point))


def serving_module(
    recommender: Recommender,
    user: Column,
    item: Column,
    reranker: Reranker | None = None,
    index: BlockIndex | None = None,
) -> tuple[tf.Module, dict[str, Any]]:
    """Builds the graph that serves a recommender, and returns it with its signatures by name."""
    spellings = _spelling(user), _spelling(item)
    module: RecommenderModule
    if recommender.biases:
        module = RatingsModule(recommender, spellings, recommender.biases)
    elif reranker:
        module = RerankingModule(recommender, spellings, index, reranker)
    else:
        module = RecommenderModule(recommender, spellings, index)
    lists = (tf.TensorSpec([None], tf.string, name) for name in ("only_recommend", "never_recommend"))
    users, items = (tf.TensorSpec([None], tf.string, name) for name in id_inputs(user, item))
    top = tf.TensorSpec([], tf.int32, "top")

    def serving_default(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        best = module.recommend(from_examples(examples, [user])[user.name], tf.constant(TOP))
        return {"column": best["column"], "score": best["score"]}

    def signature(method: Any, *inputs: tf.TensorSpec) -> Any:
        return tf.function(method, autograph=False).get_concrete_function(*inputs)

    def by_names(method: Any) -> Any:
        return signature(
            method, *(tf.TensorSpec(*_LOG_INPUTS[name], name) for name in inspect.signature(method).parameters)
        )

    return module, {
        "serving_default": signature(serving_default, tf.TensorSpec([None], tf.string, "examples")),
        "recommend": signature(module.recommend, users, top),
        "recommend_among": signature(module.recommend_among, users, *lists, top),
        "similar": signature(module.similar, items, top),
        "similar_among": signature(
            module.similar_among,
            tf.TensorSpec([None], tf.string, "column"),
            tf.TensorSpec([None], tf.bool, "banned"),
            top,
        ),
        "score": signature(module.score, users, items),
        "recommend_from_history": signature(
            module.from_history, tf.TensorSpec([None, None], tf.string, items.name), top
        ),
        "recommend_from_log": by_names(module.from_log),
        "recommend_from_events": by_names(module.from_events),
    }
