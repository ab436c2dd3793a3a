import dataclasses

import numpy as np
import pytest

from refit_models.core.errors import InputError
from refit_models.nn.shuffle import ShuffledRows, arrays_of
from refit_models.slots import LabelledRows, SlotLayout
from tests.embedding.frames import Slotter
from tests.embedding.shop import shop

ROWS = 2000


@pytest.mark.parametrize(("bucket_bytes", "on_disk"), [(10**9, False), (30_000, True)])
@pytest.mark.parametrize("weights", [None, np.arange(ROWS, dtype=np.float32) / 2])
def test_sorted_rows_come_back_whole_and_mixed(bucket_bytes, on_disk, weights, tmp_path):
    frame = shop(ROWS, seed=0).assign(score=np.arange(ROWS))
    rows = dataclasses.replace(Slotter(frame, "score")(frame), weights=weights)
    chunks = (rows.take(part) for part in np.array_split(np.arange(ROWS), 13))
    shuffled = ShuffledRows(chunks, rows.slots.layout, tmp_path, seed=0, bucket_bytes=bucket_bytes)
    first, again, second = (LabelledRows.concatenate(list(shuffled.blocks(epoch, 100))) for epoch in (1, 1, 2))

    assert (len(list(tmp_path.iterdir())) > 2) == on_disk
    np.testing.assert_equal(arrays_of(first.take(np.argsort(first.labels))), arrays_of(rows))
    assert np.array_equal(first.labels, again.labels)
    assert not np.array_equal(first.labels, second.labels)
    # In a full shuffle the mean of 100 rows has a deviation of 0.029 of the range.
    assert np.abs(first.labels.reshape(-1, 100).mean(1) / ROWS - 0.5).max() < 0.11


def test_no_rows_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no rows"):
        ShuffledRows([], SlotLayout(), tmp_path, seed=0)
