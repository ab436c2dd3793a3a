"""The `model` section of a job of the kind `embedding`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Literal

from pydantic import Field

from refit_components.data.spec import Roles
from refit_components.kinds.tabular.config import ID_NAME, TabularConfig
from refit_models.embedding.config import EmbeddingConfig


class EmbeddingKindConfig(EmbeddingConfig, TabularConfig):
    column_keys = (*TabularConfig.column_keys, "tables", "max_ids")

    kind: Literal["embedding"] = "embedding"
    max_ids: int = Field(10_000_000, ge=1, le=1_000_000_000)
    """The most ids that a column keeps. Rarer ones count as unseen."""

    def roles(self) -> Roles:
        return dataclasses.replace(super().roles(), is_id=self._is_id, max_vocabulary=self.max_ids)

    def _is_id(self, column: str) -> bool:
        """Says whether a column holds ids, even if they look like numbers: it has a table, or is named like an id."""
        return column in self.table_names or bool(ID_NAME.search(column))

    def located(self, folder: str) -> EmbeddingKindConfig:
        """Returns the settings with each table's `factors` resolved against the job's folder."""
        tables = {
            name: table.model_copy(update={"factors": Path(folder, table.factors.expanduser())})
            for name, table in self.tables.items()
            if table.factors
        }
        return self.model_copy(update={"tables": self.tables | tables}) if tables else self

    def files(self) -> tuple[str, ...]:
        """Lists the files of those factors, so that new factors make a new run."""
        folders = {table.factors / "assets.extra" for table in self.tables.values() if table.factors}
        return tuple(sorted(str(path) for folder in folders for path in folder.rglob("*") if path.is_file()))
