"""Reads `model.glossary`: a table of terms and their translations."""

from refit_components.data.files import DataFile
from refit_components.data.reader import Reader, ReadOptions, cells_of
from refit_components.data.values.cells import CellError, as_text, plain
from refit_components.kinds.transformer.config import TranslationConfig
from refit_models.core.errors import InputError
from refit_models.transformer.text import is_whole

MOST_TERMS, LONGEST_TERM = 5000, 100  # they become one regular expression


def read_glossary(config: TranslationConfig) -> dict[str, str]:
    """Returns each term's translation, or "" for one that stays as it is.

    The columns are those that the job names as `source` and `target`, or else the first two.
    """
    if not config.glossary:
        return {}
    sides, terms = (config.source, config.target), dict[str, str]()
    reader = Reader(DataFile(path=config.glossary), ReadOptions(known=sides, only=()))
    for batch in reader.batches():
        names = batch.raw.column_names
        names = list(sides) if config.source in names else [*names, ""][:2]
        columns = (as_text(plain(cells_of(batch.raw, name))).fill_null("").to_pylist() for name in names)
        with reader.locating(batch.rows):
            for row, cells in enumerate(zip(*columns, strict=True)):
                term, target = (" ".join(cell.split()) for cell in cells)
                if not term and target:
                    raise CellError(f"{target[:100]!r} is the translation of no term", row)
                if max(len(term), len(target)) > LONGEST_TERM:
                    raise CellError(f"a term may have up to {LONGEST_TERM} characters", row)
                if target and not is_whole(term, target):
                    raise CellError("a term and its translation must have the same placeholders and tags", row)
                if term and terms.setdefault(term, target) != target:
                    raise CellError(f"{term!r} is both {terms[term]!r} and {target!r}; keep one", row)
        if len(terms) > MOST_TERMS:
            raise InputError(f"model.glossary: {config.glossary} has more than the limit of {MOST_TERMS:,} terms.")
    return terms
