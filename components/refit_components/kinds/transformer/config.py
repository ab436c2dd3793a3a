"""The `model` section of a job of the kind `transformer`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from refit_components.data.files import locate
from refit_components.data.spec import Column, InputSpec, Roles, TableSpec, Task
from refit_components.kind import ModelConfig
from refit_models.transformer.config import TransformerConfig

SEARCH_KEYS = ("beam_size", "length_penalty", "extra_length", "max_length", "split_sentences")
_MODEL_FILES = (".bin", ".json", ".model", ".safetensors", ".spm")


class TranslationConfig(TransformerConfig, ModelConfig):
    column_keys = ("source", "target", "glossary")
    serving_keys = ("source", *SEARCH_KEYS)

    kind: Literal["transformer"] = "transformer"
    source: str = "source"
    """The column to translate. Line-aligned files need no name for it."""
    target: str = "target"
    """The column of translations."""
    glossary: str | None = Field(None, min_length=1)
    """A table whose first two columns are terms and their translations. A term without one is never translated."""

    @model_validator(mode="after")
    def _distinct_columns(self) -> TranslationConfig:
        if self.source == self.target:
            raise ValueError("`source` and `target` must be different columns")
        return self

    def located(self, folder: str) -> TranslationConfig:
        """Resolves paths against the job's folder.

        `pretrained` is a folder if one of that name is there or if it is written as a path, and otherwise a name on the
        Hub.
        """
        paths = {key: locate(path, folder) for key in ("vocabulary", "glossary") if (path := getattr(self, key))}
        if self.pretrained and (self.pretrained[0] in "./~" or os.path.isdir(locate(self.pretrained, folder))):
            paths["pretrained"] = locate(self.pretrained, folder)
        return self.model_copy(update=paths)

    def files(self) -> tuple[str, ...]:
        found = sorted(Path(self.pretrained).glob("*")) if self.pretrained and os.path.isabs(self.pretrained) else []
        of_the_model = (str(path) for path in found if path.suffix in _MODEL_FILES and path.is_file())
        return tuple(filter(None, (*of_the_model, self.vocabulary, self.glossary)))

    def roles(self) -> Roles:
        # Neither side is `required`: eval keeps its blank lines, as sacreBLEU does.
        return Roles(
            named={self.source: "model.source", self.target: "model.target"},
            types={self.source: "text", self.target: "text"},
            features=(),
            carried=(self.source, self.target),
            key=(self.source,),
            target=self.target,
        )

    def input_spec(self, table: TableSpec, trained: ModelConfig) -> InputSpec:
        return InputSpec([Column(name=self.source, type="text")], lines=True)

    def metrics(self, task: Task | None = None) -> tuple[str, ...]:
        return "bleu", "bleu_uncased", "chrf", "preserved", *(["glossary"] if self.glossary else [])
