"""The kind `transformer`: the translator of `refit_models.transformer`, joined to the pipeline.

- `train`, `evaluate`, `predict`, `matching`: the kind's part in the Trainer, the Evaluator, `refit predict` and the
  checks of new data.
- `export_ctranslate2`: `refit export` to CTranslate2.
- `config`: the job's `model` section. `glossary`: reads its table of terms.

It never imports another kind.
"""

from refit_components.kind import Kind
from refit_components.kinds.transformer.config import TranslationConfig

KIND = Kind(
    config=TranslationConfig,
    run_fn="refit_components.trainers.transformer.run_fn",
    evaluator="refit_components.kinds.transformer.evaluate:TranslationEvaluator",
    predict="refit_components.kinds.transformer.predict:predict_tables",
    matching="refit_components.kinds.transformer.matching:matching",
    systems="refit_components.kinds.transformer.evaluate:compare_systems",
    reference_rows=400,
    exports={"ctranslate2": "refit_components.kinds.transformer.export_ctranslate2:export"},
)
