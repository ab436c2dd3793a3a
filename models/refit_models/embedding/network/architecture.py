"""What a wide-and-deep model is made of, apart from its arrays."""

from refit_models.core.config import Config
from refit_models.core.objectives import Objective
from refit_models.embedding.tables.spec import EmbeddingConfigSpec, Feature
from refit_models.slots import SlotLayout, SparseSlot

WIDE = "__wide__"
"""The feature, and the table, with a linear weight for each id of each categorical column."""
CROSSES = "__crosses__"
"""The same for hashed combinations of values."""


def categorical_slots(layout: SlotLayout) -> dict[str, SparseSlot]:
    """The slots that get a table, by name: categories, lists and weighted lists."""
    numbers = set(layout.numbers)
    slots = sorted(layout.sparse_floats + layout.sparse_ints, key=lambda slot: slot.name)
    return {slot.name: slot for slot in slots if slot.name not in numbers}


class Target(Config):
    """What a network's raw scores stand for."""

    classes: int
    """0 for regression."""
    target_mean: float
    target_scale: float
    """A regression learns (label − mean)/scale, where `mean` is the objective's best constant. See `regression`."""
    objective: Objective = Objective()

    @property
    def outputs(self) -> int:
        return output_count(self.classes)


class Architecture(Target):
    layout: SlotLayout
    spec: EmbeddingConfigSpec
    """A feature for each categorical slot, then `WIDE` and `CROSSES` where there are any."""
    crosses: tuple[tuple[str, ...], ...]
    hidden: tuple[int, ...]
    weight_scales: dict[str, float]
    """What the weights of each weighted slot are divided by."""

    @property
    def embedded(self) -> list[Feature]:
        """The features whose vectors go into the deep part."""
        return [feature for feature in self.spec.features if feature.name not in (WIDE, CROSSES)]

    @property
    def wide_rows(self) -> dict[str, slice]:
        """Each column's part of the wide table, which is in the order of the column's own table."""
        parts, start = {}, 0
        for feature in self.embedded:
            parts[feature.name] = slice(start, start + feature.table.vocabulary_size)
            start += feature.table.vocabulary_size
        return parts


def output_count(classes: int) -> int:
    """Two classes need one logit."""
    return classes if classes > 2 else 1
