"""A wide-and-deep model before its first step.

`initial_model` lays it out from the slots and the settings, and draws its first values. For a warm start, `inherit`
then carries a parent's values over, unless `cold_reason` finds that they no longer fit.
"""

import dataclasses
import difflib
import itertools
import math
import os
from collections.abc import Iterable, Mapping

import numpy as np

from refit_models.core.errors import InputError
from refit_models.embedding.config import EmbeddingConfig, TableSettings
from refit_models.embedding.model import (
    CROSSES,
    LAST,
    UNSEEN,
    WIDE,
    Architecture,
    EmbeddingModel,
    RawIds,
    fingerprints,
    rows_of,
    slot_keys,
)
from refit_models.embedding.network import initial_weights
from refit_models.nn.inputs import categorical_slots, fit_encoding
from refit_models.nn.statistics import RowStatistics
from refit_models.nn.tables import OPTIMIZER_SLOTS, EmbeddingConfigSpec, Feature, Table
from refit_models.nn.targets import output_count
from refit_models.slots import SlotLayout
from refit_models.training.arrays import Arrays
from refit_models.wals.factors import Factors, load_factors


def table_columns(config: EmbeddingConfig, layout: SlotLayout) -> dict[str, list[str]]:
    """Returns the columns of each table, once every column that the settings name is known to be there."""
    slots, named = categorical_slots(layout), config.table_names
    _check_columns("tables", named, list(slots), "a categorical feature (see `data.types` and `exclude`)")
    _check_columns("crosses", (name for cross in config.crosses for name in cross), layout.names, "a feature")
    columns: dict[str, list[str]] = {}
    for name in slots:
        if name not in named and name in config.tables:
            raise InputError(
                f"Table {name!r} has the name of a column that it leaves out. List it, or rename the table."
            )
        columns.setdefault(named.get(name, name), []).append(name)
    return columns


def _check_columns(key: str, names: Iterable[str], known: Iterable[str], what: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {known[:20]}."
            raise InputError(f"`{key}` names {name!r}, which is not {what}. {remedy}")


def pretrained_factors(config: EmbeddingConfig) -> dict[str, Factors]:
    """Loads the recommender's factors for each table that names `factors`."""
    found = {}
    for name, table in config.tables.items():
        if table.factors is None:
            continue
        sides = {side.name: side for side in load_factors(table.factors)}
        wanted = [table.factors_of] if table.factors_of else [name, *table.columns]
        if (column := next((column for column in wanted if column in sides), None)) is None:
            raise InputError(
                f"{table.factors} has factors for {list(sides)}, not for {wanted[0]!r}. "
                f"Set `tables.{name}.factors_of` to one of them."
            )
        # A recommender keeps the id 17850.0 as its data writes it, where a table has 17850.
        ids, vectors = list(sides[column].ids), sides[column].vectors
        pointed = [place for place, one in enumerate(ids) if one.endswith(".0")]
        ids += [ids[place].removesuffix(".0") for place in pointed]
        found[name] = dataclasses.replace(sides[column], ids=ids, vectors=np.concatenate([vectors, vectors[pointed]]))
    return found


def initial_model(
    config: EmbeddingConfig,
    layout: SlotLayout,
    classes: int,
    statistics: RowStatistics,
    vocabularies: Mapping[str, RawIds],
    pretrained: Mapping[str, Factors],
    parent: EmbeddingModel | None = None,
) -> EmbeddingModel:
    """Returns an untrained model. Ids that `pretrained` or `parent` knows get a row however rare they are today."""
    slots, columns = categorical_slots(layout), table_columns(config, layout)
    keys = {name: slot_keys(slot, vocabularies.get(name)) for name, slot in slots.items()}
    table_keys: Arrays = {}
    features: dict[str, Table] = {}
    sequences: list[Feature] = []
    matches: list[tuple[str, str]] = []
    for name, members in columns.items():
        settings = config.tables.get(name, TableSettings())
        known_keys, dimension = _known_rows(name, settings, pretrained, parent)
        # Columns that share a table pool their counts: a value gets a row if it is frequent in all of them together.
        member_keys = np.concatenate([keys[column] for column in members])
        member_counts = np.concatenate([statistics.id_counts[column] for column in members])
        distinct_keys, distinct_index = np.unique(member_keys, return_inverse=True)
        is_frequent = np.bincount(distinct_index, member_counts) >= config.min_count
        gets_a_row = (is_frequent | np.isin(distinct_keys, known_keys)) & (distinct_keys != UNSEEN)
        table_keys[name] = distinct_keys[gets_a_row]
        id_count = len(table_keys[name])
        lists = [column for column in members if slots[column].multivalued and column not in statistics.weight_scales]
        # A list that shares its table with a category is a history, and the category is a candidate.
        candidates = [column for column in members if lists and not slots[column].multivalued]
        table = Table(
            name=name,
            vocabulary_size=id_count + 1,
            dimension=dimension or min(32, 4 * math.ceil(max(1, id_count) ** 0.25)) * (2 if candidates else 1),
            combiner=settings.combiner or ("sqrtn" if lists else "sum"),
            initializer="normal",
            stddev=settings.stddev,
        )
        features |= dict.fromkeys(members, table)
        matches += itertools.combinations(members, 2)
        if candidates and (length := settings.max_sequence_length):
            sequences += [Feature(name=column + LAST, table=table, max_sequence_length=length) for column in lists]
            matches += [(column + LAST, candidate) for column in lists for candidate in candidates]
    features = dict(sorted(features.items()))
    # The wide part and the crosses are tables too, with one column for each output.
    linear_rows = {
        WIDE: sum(table.vocabulary_size for table in features.values()),
        CROSSES: config.cross_buckets if config.crosses else 0,
    }
    for name, size in linear_rows.items():
        if name in slots:
            raise InputError(f"The column name {name!r} is reserved. Rename the column, or add it to `exclude`.")
        if size:
            features[name] = Table(
                name=name, vocabulary_size=size, dimension=output_count(classes), combiner="sum", initializer="zeros"
            )
    by_slot = [Feature(name=name, table=table) for name, table in features.items()]
    architecture = Architecture(
        layout=layout,
        spec=EmbeddingConfigSpec([*by_slot, *sequences], config.table_optimizer, config.clipping_limit),
        crosses=config.crosses,
        hidden=config.hidden,
        classes=classes,
        target_mean=statistics.target_mean,
        target_scale=statistics.target_scale,
        weight_scales=statistics.weight_scales,
        objective=config.objective,
        matches=tuple(matches),
    )
    random = np.random.default_rng(config.seed)
    numbers = fit_encoding(statistics.numbers)
    weights = initial_weights(architecture, numbers, statistics.class_shares, random)
    tables = _initial_tables(architecture.spec, table_keys, pretrained, random)
    return EmbeddingModel(architecture, numbers, keys, table_keys, tables, weights, samples={})


def _known_rows(
    name: str, settings: TableSettings, pretrained: Mapping[str, Factors], parent: EmbeddingModel | None
) -> tuple[np.ndarray, int | None]:
    """Returns the keys that a table's factors or its parent have a vector for, and the dimension if one is fixed."""
    keys, dimension = np.zeros(0, np.int64), settings.dimension
    if name in pretrained:
        keys, rank = fingerprints(pretrained[name].ids), pretrained[name].vectors.shape[1]
        if dimension not in (None, rank):
            raise InputError(f"Table {name!r} starts from vectors of {rank} numbers. Leave out its `dimension`.")
        dimension = rank
    if parent and name in parent.table_keys:
        keys = np.append(keys, parent.table_keys[name])
        dimension = dimension or parent.architecture.spec.tables[name].dimension
    return keys, dimension


def _initial_tables(
    spec: EmbeddingConfigSpec, table_keys: Arrays, pretrained: Mapping[str, Factors], random: np.random.Generator
) -> Arrays:
    """Draws the tables' first values, and puts the pretrained vectors in. The row for unseen ids starts at zero."""
    _check_memory(spec)
    tables = {}
    for name, table in spec.tables.items():
        values = np.zeros((table.vocabulary_size, table.dimension), np.float32)
        if table.stddev:
            random.standard_normal(dtype=np.float32, out=values[:-1])
            values *= table.stddev
        if name in pretrained:
            rows = rows_of(fingerprints(pretrained[name].ids), table_keys[name])
            found = rows < len(table_keys[name])
            if not found.any():
                raise InputError(
                    f"None of the ids that table {name!r} starts from, such as {list(pretrained[name].ids[:3])}, is "
                    "in its columns. Check that both spell ids alike."
                )
            values[rows[found]] = pretrained[name].vectors[found]
        if limit := spec.clipping_limit:
            values.clip(-limit, limit, out=values)
        tables[table.table_name] = values
    return tables


def _check_memory(spec: EmbeddingConfigSpec) -> None:
    """Refuses tables that this machine's memory cannot train, before any is allocated."""
    cells = {name: table.vocabulary_size * table.dimension for name, table in spec.tables.items()}
    optimizer_slots = len(OPTIMIZER_SLOTS[spec.optimizer.name])
    copies = 3 + optimizer_slots  # the tables, and the best epoch's copy while it replaces the one before
    needed = np.dtype(np.float32).itemsize * sum(cells.values()) * copies
    if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise InputError(
            f"The tables need {needed / 2**30:.0f} GiB, and this machine has {memory / 2**30:.0f}. The largest "
            f"is {max(cells, key=cells.__getitem__)!r}. Lower its `dimension` or `cross_buckets`, or raise `min_count`."
        )


def cold_reason(today: Architecture, parent: Architecture) -> str | None:
    """Says why the parent's weights would mean something else today, or returns None if they fit."""
    before = _aspects(parent)
    for what, now in _aspects(today).items():
        if now != before[what]:
            return f"the {what} changed"
    return None


def _aspects(architecture: Architecture) -> dict[str, object]:
    """Returns what must stay the same for a warm start, by its name in the warning."""
    features = architecture.embedded
    cross_table = architecture.spec.tables.get(CROSSES)
    return {
        "classes": architecture.classes,
        "loss": architecture.objective,
        "numeric columns": architecture.layout.numbers,
        "categorical columns": {feature.name: feature.name in architecture.weight_scales for feature in features},
        "tables": [(feature.table.name, feature.table.dimension, feature.table.combiner) for feature in features],
        "shared tables": (architecture.matches, [one.max_sequence_length for one in architecture.sequences]),
        "`crosses`": (architecture.crosses, cross_table.vocabulary_size if cross_table else None),
        "`hidden` layers": architecture.hidden,
    }


def inherit(model: EmbeddingModel, parent: EmbeddingModel) -> EmbeddingModel:
    """Fills `model`'s tables from a compatible parent; new ids keep their first values.

    The parent's scaling of numbers, weights and target comes along, since its dense weights were fitted to it.
    """
    today, before = model.architecture, parent.architecture
    for feature in today.embedded:
        keys, old_keys = model.table_keys[feature.table.name], parent.table_keys[feature.table.name]
        row_in_parent = rows_of(keys, old_keys)
        known = np.flatnonzero(row_in_parent < len(old_keys))
        # The last row of each table, for unseen ids, is inherited too.
        rows = np.append(known, len(keys))
        old_rows = np.append(row_in_parent[known], len(old_keys))
        table, wide = feature.table.table_name, today.spec.tables[WIDE].table_name
        model.tables[table][rows] = parent.tables[table][old_rows]
        old_wide = parent.tables[wide][before.wide_rows[feature.name]]
        model.tables[wide][today.wide_rows[feature.name]][rows] = old_wide[old_rows]
    if today.crosses:
        crosses = today.spec.tables[CROSSES].table_name
        model.tables[crosses][:] = parent.tables[crosses]
    if limit := today.spec.clipping_limit:
        for values in model.tables.values():
            values.clip(-limit, limit, out=values)
    scaling = {name: getattr(before, name) for name in ("target_mean", "target_scale", "weight_scales")}
    return dataclasses.replace(
        model, architecture=today.model_copy(update=scaling), numbers=parent.numbers, weights=parent.weights
    )
