"""What a version keeps for later gates: a sample of its `eval` rows, the digest of all its rows, and its screening."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from refit_components.data.examples import ExampleSet, read_examples
from refit_components.data.files import SPLITS
from refit_components.data.hashes import hash_text, sample_rows
from refit_components.data.reader import cells_of
from refit_components.data.values.cells import as_text
from refit_components.gate.evidence import SCREENING_FILE, Screening
from refit_components.runtime.storage import Store
from refit_components.validation.known_rows import Digest

_SPLIT = "refit_split"


class Reference:
    """A version's folder `evaluation/reference`. Any part may be absent: `checks.reference_rows: 0` stores no rows."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = folder

    @functools.cached_property
    def screening(self) -> Screening | None:
        return Screening.read(self._folder) if Store(self._folder).exists(SCREENING_FILE) else None

    @property
    def examples(self) -> ExampleSet | None:
        examples = ExampleSet(self._folder)
        return examples if examples.files("eval") else None

    def digest(self, identity: tuple[str, ...]) -> Digest | None:
        """The digest of the version's rows, if its keys are hashes of these columns."""
        return Digest.read(self._folder) if self.screening and self.screening.identity == identity else None

    def write(self, examples: ExampleSet, screened: str, unit: str | None) -> None:
        """Fills the folder from a run's examples and the artifact of its Screening step.

        Where the rows with one value of `unit` are judged together, as a user's are, its training rows are kept too.
        """
        (screening := Screening.read(screened)).write(self._folder)
        Digest.read(screened).write(self._folder)
        target = ExampleSet(self._folder)

        def tables() -> Iterator[pa.Table]:
            for split in SPLITS if unit else ("eval",):
                files = examples.files(split)
                current = [path for path in files if Path(path).name >= screening.first_current_part]
                for path in current if current and split == "eval" else files:
                    for table in read_examples(path):
                        yield table.append_column(_SPLIT, pa.array(np.full(len(table), SPLITS.index(split))))

        def units(table: pa.Table) -> np.ndarray:
            return hash_text(as_text(cells_of(table, unit or "")))

        count = screening.reference_rows
        if not count or (sample := sample_rows(tables(), count, units if unit else None)) is None:
            return
        counts = {}
        for number, split in enumerate(SPLITS):
            with target.writer(split, "part") as write:
                write(rows := sample.filter(sample[_SPLIT].to_numpy() == number).drop([_SPLIT]))
            counts[split] = len(rows)
        assert examples.spec
        target.write_spec(examples.spec.model_copy(update={"rows": counts, "span_rows": ()}))
