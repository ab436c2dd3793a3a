"""Reads TFRecord files of tf.Examples."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from refit_components.data.formats.base import BATCH_ROWS, RecordFile
from refit_components.data.values.cells import firsts, is_list, lengths, plain
from refit_components.runtime.storage import LocalCopy
from refit_models.core.errors import InputError


class TFRecordFile(RecordFile):
    """A TFRecord file. A feature that has at most one value in each record of a batch is read as plain cells."""

    unit = "record"
    sparse = True

    def _tables(self) -> Iterator[pa.Table]:
        for table in decode_examples(self._file.path, self._file.path.lower().endswith(".gz")):
            columns = [plain(column.combine_chunks()) for column in table.columns]
            single = [firsts(cells) if is_list(cells) and lengths(cells).max() <= 1 else cells for cells in columns]
            yield pa.table(single, table.column_names)


def decode_examples(path: str, compressed: bool) -> Iterator[pa.Table]:
    """Yields a file's tf.Examples in batches, with a list column for each feature."""
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    try:
        with LocalCopy(path) as copy:
            local = str(copy.download_file())
            for records in tf.data.TFRecordDataset(local, "GZIP" if compressed else "").batch(BATCH_ROWS):
                yield pa.Table.from_batches([ExamplesToRecordBatchDecoder().DecodeBatch(records.numpy().tolist())])
    except (tf.errors.OpError, RuntimeError) as error:
        raise InputError(f"{path} is cut off or holds no tf.Examples; write it again. ({error})") from None
