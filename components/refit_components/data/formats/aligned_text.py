"""Reads line-aligned text: a file of sentences, and one or more files of their translations."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import pyarrow as pa

from refit_components.data.formats.base import BATCH_ROWS, RecordFile
from refit_components.data.streams import read_lines
from refit_models.core.errors import InputError


class AlignedText(RecordFile):
    """Files whose lines correspond, as a table with a column for each file.

    The first two known names are the source's and the target's. Further references become TARGET_2, TARGET_3 and so on.
    """

    unit = "line"

    def _tables(self) -> Iterator[pa.Table]:
        paths, encoding = (self._file.path, *self._file.targets), self._file.format.encoding
        source, target = self._known[:2]
        names = [source, target, *(f"{target}_{number}" for number in range(2, len(paths)))]
        sides = [read_lines(path, encoding) for path in paths]
        while any(blocks := [list(itertools.islice(side, BATCH_ROWS)) for side in sides]):
            # Empty lines after the end of one file shift nothing.
            shortest = min(map(len, blocks))
            if any(line.strip() for block in blocks for line in block[shortest:]):
                counts = (f"{path} has {sum(1 for _ in read_lines(path, encoding))} lines" for path in paths)
                raise InputError(f"The files must align line by line, but {' and '.join(counts)}.")
            yield pa.table([pa.array(block[:shortest], pa.string()) for block in blocks], names)
