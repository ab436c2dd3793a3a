"""The files of items that a job names besides its log: the lists to allow or to ban, and the catalogue.

`read_catalogue` types the catalogue's columns, and `feature_matrix` encodes them for the solver.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from refit_components.data import inference
from refit_components.data.files import DataFile
from refit_components.data.formats.choice import format_of
from refit_components.data.formats.header import delimited_lines, find_header
from refit_components.data.inference import ColumnStatistics
from refit_components.data.names import folded
from refit_components.data.reader import Reader, ReadOptions, cells_of
from refit_components.data.spec import Column
from refit_components.data.streams import EmptyFileError
from refit_components.data.values.cells import lengths, singletons
from refit_components.data.values.convert import WEIGHT_SUFFIX, convert
from refit_components.data.values.dates import unix_seconds
from refit_components.data.values.spellings import WHOLE, known_spellings
from refit_components.kinds.wals.config import Catalogue, ItemFile, WalsConfig
from refit_components.runtime import progress
from refit_models.core.errors import InputError

_KNOTS = 9


def with_lists_read(config: WalsConfig) -> WalsConfig:
    """Returns the settings with the ids of the two list files added to the lists, and the files' keys gone."""
    section = config.model_dump(exclude_unset=True)
    for key in ("never_recommend", "only_recommend"):
        if file := getattr(config, f"{key}_file"):
            del section[f"{key}_file"]
            section[key] = tuple(dict.fromkeys([*(getattr(config, key) or ()), *_read_ids(file, config.column)]))
            if key == "only_recommend" and not section[key]:
                raise InputError(f"{file.path} lists no item, so nothing could be recommended. Add the allowed items.")
    return WalsConfig.model_validate(section)


def warn_of_unknown_items(key: str, listed: Sequence[str], items: pa.Array) -> None:
    """Warns if some of the ids that are `listed` under the job's `key` are none of the `items`."""
    ids = pa.array(listed, pa.string())
    given, known = (pc.replace_substring_regex(side, WHOLE, r"\1") for side in (ids, items))
    if len(unknown := ids.filter(pc.invert(pc.is_in(given, value_set=known)))):
        progress.warn(
            f"model.{key}: {len(unknown):,} of its {len(ids):,} ids match no item, such as "
            f"{unknown[0].as_py()!r}.{_spelling_hint(unknown, items)}"
        )


def read_catalogue(catalogue: Catalogue, item: Column, logged: pa.Array) -> tuple[pa.Table, list[Column]]:
    """Returns a table with a row for each item and its id in the first column, and the other columns' types.

    `logged` are the items of the log, most of which the catalogue should hold.
    """
    file, key = catalogue.data_file, catalogue.key or item.name
    options = ReadOptions(known=(key, *catalogue.types), missing=catalogue.missing, replace={key: item.replace})
    reader = Reader(file, options)
    profile = reader.profile()
    reader.require({key: "model.items.key"} | dict.fromkeys(catalogue.types, "model.items.types"), profile.names)
    with reader.locating():
        found = (_feature(name, catalogue, profile.statistics[name]) for name in profile.names if name != key)
        features = inference.as_written([column for column in found if column], profile.statistics, file.format)
    if not features:
        raise InputError(f"{file.path} has no values besides {key!r}. Give the items' features, or remove model.items.")
    table = _typed_rows(Reader(file, options), [Column(name=key, type="category", point=item.point), *features])

    ids = table[key].combine_chunks()
    if ids.null_count:
        progress.warn(f"{file.path}: rows without {key!r} are left out ({ids.null_count:,}).")
    codes = ids.dictionary_encode().indices.fill_null(-1).to_numpy()
    # Missing ids have the code −1, which sorts first.
    first_rows = np.unique(codes, return_index=True)[1][bool(ids.null_count) :]
    if repeats := len(ids) - ids.null_count - len(first_rows):
        progress.warn(f"{file.path}: rows that repeat an earlier {key!r} are left out ({repeats:,}).")
    lacking = logged.filter(pc.invert(pc.is_in(logged, value_set=ids)))
    if len(lacking) > len(logged) / 2:
        message = (
            f"{file.path} lacks {len(lacking):,} of the log's {len(logged):,} items, such as {lacking[0].as_py()!r}."
            f"{_spelling_hint(lacking, ids)} Check model.items.key."
        )
        if len(lacking) == len(logged):
            raise InputError(message)
        progress.warn(message)
    return table.take(first_rows), [_refined(column, table, catalogue) for column in features]


def feature_matrix(table: pa.Table, columns: Sequence[Column]) -> sparse.csr_matrix:
    """Encodes a catalogue as float32 [rows, features]: a constant, and then a block for each column.

    A block's rows have a length of about 1, so that every column is regularized alike.
    """
    blocks = [_block(table[column.name].combine_chunks(), column) for column in columns]
    return sparse.csr_matrix(sparse.hstack([sparse.csr_matrix(np.ones((len(table), 1))), *blocks]), dtype=np.float32)


def _read_ids(listed: ItemFile, column: str) -> list[str]:
    """Reads a list of items: an id on each line, or a table with the item's column."""
    file, key = listed.data_file, listed.key or column
    if format_of(file) in ("csv", "tsv"):
        # A list may be empty, or hold only its header, which the reader would refuse.
        with delimited_lines(file) as text:
            lines = (line.strip('", ;\t\r\n') for line in text)
            if [folded(line) for line in itertools.islice(filter(None, lines), 2)] in ([], [folded(key)]):
                return []
        file = _with_header(file, key)
    reader = Reader(file, ReadOptions(known=(key,), only=(key,)))
    try:
        names = reader.profile().names
    except EmptyFileError:
        # A lone line of several ids has been taken for a header.
        if format_of(file) not in ("csv", "tsv") or folded(key) in map(folded, find_header(file, [key]).names):
            return []
        names = []
    if key not in names:
        raise InputError(f"{file.path} has no column {key!r}. Give an id on each line, or a table with that column.")
    return list(_typed_rows(reader, [Column(name=key, type="category")])[key].drop_null().to_pylist())


def _with_header(file: DataFile, key: str) -> DataFile:
    """Names a file's lone column `key`, so that a plain list of ids needs no header."""
    if file.format.columns or len([name for name in find_header(file, [key]).names if name]) > 1:
        return file
    return file.model_copy(update={"format": file.format.model_copy(update={"columns": (key,)})})


def _typed_rows(reader: Reader, columns: Sequence[Column]) -> pa.Table:
    tables = []
    for batch in reader.batches():
        with reader.locating(batch.rows):
            tables.append(pa.table({one.name: convert(cells_of(batch.cells, one.name), one) for one in columns}))
    return pa.concat_tables(tables)


def _feature(name: str, catalogue: Catalogue, statistics: ColumnStatistics) -> Column | None:
    """Types a catalogue's column, as declared or inferred. It returns None if no value suits a model."""
    declared = catalogue.types.get(name)
    try:
        kind = declared.type if declared else inference.infer_type(statistics)
    except inference.StrayCells as stray:
        if statistics.count("other"):
            return None
        stray.problem = stray.problem.replace("data.", "model.items.")
        raise stray.located_in(name, statistics) or stray from None
    if not kind:
        return None
    separator = declared.separator if declared else None
    width = (statistics.width or inference.written_width(statistics, separator)) if kind == "vector" else None
    return Column(name=name, type=kind, separator=separator, width=width, missing=catalogue.missing)


def _refined(column: Column, table: pa.Table, catalogue: Catalogue) -> Column:
    """Corrects an inferred category: it is a list if its cells hold bars, and text if few of them are alike."""
    if column.type != "category" or column.name in catalogue.types:
        return column
    cells = table[column.name].drop_null()
    if len(cells.filter(pc.match_substring(cells, "|"))) > len(cells) / 10:
        return column.model_copy(update={"type": "list", "separator": "|"})
    return column.model_copy(update={"type": "text"}) if len(cells.unique()) > len(cells) / 4 else column


def _spelling_hint(unknown: pa.Array, known: pa.Array) -> str:
    """Returns a sentence about an unknown id that is a known one in another spelling, or "" if there is none."""
    if not (spellings := known_spellings(unknown, known)):
        return ""
    return " Ids are text, so {!a} and {!a} differ.".format(*min(spellings.items()))


def _block(cells: pa.Array, column: Column) -> sparse.csr_matrix:
    """Encodes one column, as [rows, its features]."""
    if column.type in ("number", "timestamp"):
        return _interpolated(cells.to_numpy(False) if column.type == "number" else unix_seconds(cells))
    if column.type == "vector":
        vectors = np.zeros((len(cells), column.width or 0))
        vectors[lengths(cells) > 0] = cells.flatten().to_numpy(False).reshape(-1, vectors.shape[1])
        vectors = np.nan_to_num(vectors, posinf=0, neginf=0)
        return sparse.csr_matrix(vectors / (np.sqrt(np.mean(np.sum(vectors**2, axis=1))) or 1))
    if column.type == "text":
        return _terms(pc.split_pattern_regex(pc.utf8_lower(cells), r"[^\pL\pN]+"))
    if column.type == "category":
        return _terms(singletons(cells))
    return _terms(convert(cells, column) if pa.types.is_string(cells.type) else cells, column.type == "weighted")


def _terms(lists: pa.Array, weighted: bool = False) -> sparse.csr_matrix:
    """Encodes lists of terms, with a feature for each term that two rows or more hold.

    A term of one row would only restate that row's id.
    """
    terms, weights = lists.flatten(), np.ones(lengths(lists).sum())
    if weighted:
        written = pc.replace_substring_regex(terms, f"(?s)^.*{WEIGHT_SUFFIX}", r"\1")
        weights = pc.utf8_ltrim(written, "+").cast(pa.float64()).to_numpy(False)
        terms = pc.replace_substring_regex(terms, WEIGHT_SUFFIX, "")
    encoded, rows = terms.dictionary_encode(), np.repeat(np.arange(len(lists)), lengths(lists))
    matrix = sparse.csr_matrix((weights, (rows, encoded.indices.to_numpy())), (len(lists), len(encoded.dictionary)))
    shared = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 1
    matrix = matrix[:, shared & pc.not_equal(encoded.dictionary, "").to_numpy(False)]
    norms = np.sqrt(np.asarray(matrix.power(2).sum(axis=1)).ravel())
    return sparse.diags(1 / np.where(norms > 0, norms, 1)) @ matrix


def _interpolated(values: np.ndarray) -> sparse.csr_matrix:
    """Encodes numbers: each is shared between the two quantiles around it, so a linear map can follow any curve."""
    rows = np.flatnonzero(np.isfinite(values))
    knots = np.unique(np.quantile(values[rows], np.linspace(0, 1, _KNOTS))) if len(rows) else np.zeros(1)
    below, shares = np.divmod(np.interp(values[rows], knots, np.arange(len(knots))), 1)
    cells = np.tile(rows, 2), np.append(below, below + 1).astype(int)
    return sparse.csr_matrix((np.append(1 - shares, shares), cells), (len(values), len(knots) + 1))
