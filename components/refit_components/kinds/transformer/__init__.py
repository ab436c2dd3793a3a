"""The kind `transformer`: translation."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import model_validator

from refit_components.data.spec import Asked, Column, Roles, Task
from refit_components.kinds import Kind, ModelConfig
from refit_models.transformer.config import TransformerConfig


class TranslationConfig(TransformerConfig, ModelConfig):
    kind: Literal["transformer"] = "transformer"
    source: str = "source"
    """The column to translate. Line-aligned files need no name for it."""
    target: str = "target"
    """The column of translations."""

    @model_validator(mode="after")
    def _distinct_columns(self) -> TranslationConfig:
        if self.source == self.target:
            raise ValueError("`source` and `target` must be different columns")
        return self

    def roles(self) -> Roles:
        # Neither side is `required`: eval keeps its blank lines, as sacreBLEU does.
        return Roles(
            named={self.source: "model.source", self.target: "model.target"},
            types={self.source: "text", self.target: "text"},
            features=(),
            carried=(self.source, self.target),
            key=(self.source,),
        )

    def asked(self, plan: Any) -> Asked:
        return Asked([Column(name=self.source, type="text")], lines=True)

    def metrics(self, task: Task | None = None) -> tuple[str, ...]:
        return "bleu", "bleu_uncased", "chrf"


KIND = Kind(
    config=TranslationConfig,
    run_fn="refit_components.trainers.transformer.run_fn",
    judge="refit_components.kinds.transformer.judge:TranslationJudge",
    answer="refit_components.kinds.transformer.predictor:answer",
    plain_text=True,
)
