commands:
  run: {argument 1: required, --root: $REFIT_ROOT = null, --runner: = "local", --workers: = 1, --set: repeatable = null,
    --as-of: = null, --json: flag = false, --force: flag = false, --fail-on-reject: flag = false, --no-promote: flag =
      false, --verbose: flag = false}
  evaluate: {argument 1: required, --input: required, --version: repeatable = null, --reference: repeatable = null, --system: repeatable
      = null, --root: $REFIT_ROOT = null, --set: repeatable = null, --json: flag = false, --verbose: flag = false}
  history: {argument 1: required, --root: $REFIT_ROOT = null, --json: flag = false}
  report: {argument 1: required, --root: $REFIT_ROOT = null, --version: = null}
  predict: {argument 1: required, --input: required, --output: = null, --root: $REFIT_ROOT = null, --version: = null,
    --keep: repeatable = null, --top: = 10, --query: = null, --allow: repeatable = null, --ban: repeatable = null, --explain: flag
      = false, --shap: flag = false, --leaves: flag = false, --beam: flag = false, --workers: = 1, --set: repeatable =
      null, --verbose: flag = false}
  serve: {argument 1: required, --host: = "127.0.0.1", --port: = 8501, --log-requests: = null, --root: $REFIT_ROOT = null,
    --set: repeatable = null, --verbose: flag = false}
  export: {argument 1: required, --format: required, --output: required, --root: $REFIT_ROOT = null, --version: = null,
    --verbose: flag = false}
  rollback: {argument 1: required, --root: $REFIT_ROOT = null, --to: = null}
  promote: {argument 1: required, --version: required, --reason: required, --root: $REFIT_ROOT = null}
  accept: {argument 1: required, --span: required, --reason: required, --root: $REFIT_ROOT = null}
  hold: {argument 1: required, --root: $REFIT_ROOT = null, --reason: = ""}
  resume: {argument 1: required, --root: $REFIT_ROOT = null}
  verify: {argument 1: required, --root: $REFIT_ROOT = null, --repair: flag = false, --discard: repeatable = null}
  init: {argument 1: repeatable required, --kind: = null, --label: = null, --row: = null, --column: = null, --columns: =
      null, --encoding: = null, --sheet: = null, --output: = "job.yaml"}
  schema: {}
  compile: {argument 1: required, --image: required, --output: required, --root: $REFIT_ROOT = null, --target: = "kubeflow",
    --set: repeatable = null, --verbose: flag = false}
  deploy: {argument 1: required, --host: $KF_PIPELINES_ENDPOINT required, --image: = null, --root: $REFIT_ROOT = null,
    --now: flag = false, --pause: flag = false, --resume: flag = false, --remove: flag = false, --ca-file: = null, --set: repeatable
      = null, --verbose: flag = false}
  demo: {--folder: = null, --verbose: flag = false}
console scripts: {refit: callable}
job keys:
  job: {name: required, data: required, model: required, gate: optional, slices: '= []', checks: optional, final_fit: =
      null, keep: = null, notify: optional, schedule: = null, beam: optional, kubeflow: optional}
  job.data: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: = null,
    day_first: = null, sheet: = null, train: required, eval: '= []', validation: '= []', window: = null, key: = null,
    time: = null, holdout: = null, half_life: = null, missing: '= []', replace: optional, types: optional, where: '= []'}
  job.data.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok, tmx: ok}
  job.data.decimal accepts: {.: ok, ',': ok}
  job.data.train: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: =
      null, day_first: = null, sheet: = null, path: '= []', sql: = null, url_env: = null, source: = null, target: '= []'}
  job.data.train.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok, tmx: ok}
  job.data.train.decimal accepts: {.: ok, ',': ok}
  job.data.eval: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: =
      null, day_first: = null, sheet: = null, path: '= []', sql: = null, url_env: = null, source: = null, target: '= []'}
  job.data.eval.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok, tmx: ok}
  job.data.eval.decimal accepts: {.: ok, ',': ok}
  job.data.validation: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: =
      null, day_first: = null, sheet: = null, path: '= []', sql: = null, url_env: = null, source: = null, target: '= []'}
  job.data.validation.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok, tmx: ok}
  job.data.validation.decimal accepts: {.: ok, ',': ok}
  job.data.types.* accepts: {number: ok, category: ok, list: ok, weighted: ok, vector: ok, timestamp: ok, text: ok}
  job.model[gbdt]: {kind: required, warm_start: = false, quantile: = null, huber_delta: = null, tweedie_power: = null,
    label: required, task: = null, weight: = null, exclude: '= []', features: = null, preprocessing: = null, positive: =
      null, threshold: = 0.5, metric: = null, trees: = null, max_depth: = null, learning_rate: = null, learning_rate_growth: =
      null, early_stopping: = true, patience: = 40, train_on_validation: = true, tune_minutes: = null, l1: = 0.0, l2: =
      null, tree_complexity: = 0.0, min_node_weight: = 0.0, min_child_weight: = null, bins: = 255, hessian_quantiles: =
      null, random_thresholds: = null, category_splits: = "sets", category_smoothing: = 50.0, category_penalty: = null,
    min_id_rows: = 5, growing: = "whole_tree", oblivious: = null, pruning: = "pre", multiclass: = "tree_per_class", monotone: =
      null, center_bias: = true, row_fraction: = 1.0, gradient_sampling: = null, feature_fraction: = null, feature_fraction_per_level: =
      null, max_columns: = null, dropout: = 0.0, average_last: = null, loss: = null, loss_derivatives: = null, link: =
      null, reduction: = "sum", examples_per_layer: = null, memory_mb: = 4096, max_total_trees: = 4000, seed: = 0, threads: =
      null, leaf_indices: = false, explanation: = null}
  job.model[gbdt].task accepts: {binary: ok, multiclass: ok, regression: ok}
  job.model[gbdt].threshold: {precision: = null, recall: = null}
  job.model[gbdt].category_splits accepts: {sets: ok, single: ok}
  job.model[gbdt].growing accepts: {whole_tree: ok, layer_by_layer: ok}
  job.model[gbdt].pruning accepts: {pre: ok, post: ok}
  job.model[gbdt].multiclass accepts: {tree_per_class: ok, diagonal_hessian: ok, full_hessian: ok}
  job.model[gbdt].monotone.* accepts: {increasing: ok, decreasing: ok}
  job.model[gbdt].loss accepts: {squared: ok, absolute: ok, huber: ok, poisson: ok, tweedie: ok, gamma: ok, quantile: ok}
  job.model[gbdt].link accepts: {identity: ok, log: ok, logit: ok}
  job.model[gbdt].reduction accepts: {sum: ok, mean: ok}
  job.model[gbdt].explanation accepts: {saabas: ok, shap: ok}
  job.model[wals]: {kind: required, warm_start: = false, solver: = "cg", cg_steps: = 3, batch_size: = null, max_steps: =
      null, shards: = 1, threads: = null, seed: = 0, row: required, column: required, value: = null, rank: = null, regularization: =
      null, unobserved_weight: = null, frequency_exponent: = null, value_exponent: = null, max_sweeps: = null, exclude_seen: =
      true, never_recommend: '= []', only_recommend: = null, rerank: = null, explicit: = null, event: = null, event_weights: =
      null, row_weights: = null, column_weights: = null, never_recommend_file: = null, only_recommend_file: = null, items: =
      null, query: = "recommend"}
  job.model[wals].solver accepts: {cg: ok, exact: ok}
  job.model[wals].never_recommend_file: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: =
      null, decimal: = null, day_first: = null, sheet: = null, path: required, key: = null}
  job.model[wals].never_recommend_file.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok, tmx: ok}
  job.model[wals].never_recommend_file.decimal accepts: {.: ok, ',': ok}
  job.model[wals].only_recommend_file: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: =
      null, decimal: = null, day_first: = null, sheet: = null, path: required, key: = null}
  job.model[wals].only_recommend_file.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok, tmx: ok}
  job.model[wals].only_recommend_file.decimal accepts: {.: ok, ',': ok}
  job.model[wals].items: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: =
      null, day_first: = null, sheet: = null, path: required, key: = null, types: optional, missing: '= []'}
  job.model[wals].items.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok, tmx: ok}
  job.model[wals].items.decimal accepts: {.: ok, ',': ok}
  job.model[wals].items.types.* accepts: {number: ok, category: ok, list: ok, weighted: ok, vector: ok, timestamp: ok,
    text: ok}
  job.model[wals].query accepts: {recommend: ok, similar: ok, score: ok, history: ok, audience: ok}
  job.model[transformer]: {kind: required, warm_start: = false, size: = "tiny", pretrained: = null, prefix: = null, vocabulary: =
      null, vocabulary_size: = 4000, character_coverage: = 1.0, width: = 128, heads: = 4, filter: = 256, encoder_layers: =
      4, decoder_layers: = 4, tied_softmax: = true, max_length: = 256, split_sentences: = null, dropout: = 0.2, inner_dropout: =
      0.0, label_smoothing: = 0.1, batch_tokens: = 2048, optimizer: = "adam", table_optimizer: optional, clipping_limit: =
      null, learning_rate: = 0.005, warmup_steps: = 400, decay: = "linear", weight_decay: = 0.1, precision: = "auto",
    accelerator: = null, seed: = 0, epochs: = null, steps: = null, max_minutes: = null, bleu_threshold: = null, evaluate_every_epochs: =
      null, evaluate_every_steps: = null, validation_sentences: = 2000, average_checkpoints: = 3, beam_size: = 4, length_penalty: =
      1.5, extra_length: = 50, bleu_tokenizer: = "13a", source: = "source", target: = "target"}
  job.model[transformer].size accepts: {tiny: ok, base: ok, big: ok}
  job.model[transformer].optimizer accepts: {adam: ok, sgld: ok, variational_sgd: ok}
  job.model[transformer].table_optimizer: {name: = "adagrad", learning_rate: = null, initial_accumulator: = 0.1, beta_1: =
      0.9, beta_2: = 0.999, epsilon: = 1e-07}
  job.model[transformer].table_optimizer.name accepts: {adagrad: ok, adam: ok, sgd: ok}
  job.model[transformer].decay accepts: {linear: ok, inverse_sqrt: ok}
  job.model[transformer].precision accepts: {auto: ok, float32: ok, bfloat16: ok}
  job.model[transformer].accelerator accepts: {auto: ok, cpu: ok, gpu: ok, tpu: ok}
  job.model[transformer].bleu_tokenizer accepts: {13a: ok, intl: ok, zh: ok, char: ok, none: ok}
  job.model[embedding]: {kind: required, warm_start: = false, quantile: = null, huber_delta: = null, tweedie_power: =
      null, label: required, task: = null, weight: = null, exclude: '= []', features: = null, preprocessing: = null, positive: =
      null, threshold: = 0.5, metric: = null, loss: = null, tables: optional, crosses: '= []', cross_buckets: = 100000,
    min_count: = 2, hidden: '= [128, 64]', dropout: = 0.1, regularization: = 0.05, optimizer: = "adam", learning_rate: =
      null, sampling: optional, table_optimizer: optional, clipping_limit: = null, epochs: = 100, early_stopping: = true,
    patience: = null, batch_size: = null, inference_batch_size: = 1024, accelerator: = "auto", seed: = 0, max_ids: = 10000000}
  job.model[embedding].task accepts: {binary: ok, multiclass: ok, regression: ok}
  job.model[embedding].threshold: {precision: = null, recall: = null}
  job.model[embedding].loss accepts: {squared: ok, absolute: ok, huber: ok, poisson: ok, tweedie: ok, gamma: ok, quantile: ok}
  job.model[embedding].tables.*: {columns: '= []', dimension: = null, combiner: = null, stddev: = 0.03, factors: = null,
    factors_of: = null}
  job.model[embedding].tables.*.combiner accepts: {mean: ok, sum: ok, sqrtn: ok}
  job.model[embedding].optimizer accepts: {adam: ok, adagrad: ok, sgd: ok, sgld: ok, variational_sgd: ok}
  job.model[embedding].sampling: {samples: = 20, thinning: = 50, burnin: = 200, learning_rate: = null, prior_stddev: =
      0.5}
  job.model[embedding].table_optimizer: {name: = "adagrad", learning_rate: = null, initial_accumulator: = 0.1, beta_1: =
      0.9, beta_2: = 0.999, epsilon: = 1e-07}
  job.model[embedding].table_optimizer.name accepts: {adagrad: ok, adam: ok, sgd: ok}
  job.model[embedding].accelerator accepts: {auto: ok, cpu: ok, gpu: ok, tpu: ok}
  job.model[keras]: {kind: required, warm_start: = false, quantile: = null, huber_delta: = null, tweedie_power: = null,
    label: required, task: = null, weight: = null, exclude: '= []', features: = null, preprocessing: = null, positive: =
      null, threshold: = 0.5, metric: = null, loss: = null, min_count: = 2, optimizer: = "adam", learning_rate: = null,
    sampling: optional, epochs: = 100, early_stopping: = true, patience: = null, batch_size: = null, seed: = 0, build: required}
  job.model[keras].task accepts: {binary: ok, multiclass: ok, regression: ok}
  job.model[keras].threshold: {precision: = null, recall: = null}
  job.model[keras].loss accepts: {squared: ok, absolute: ok, huber: ok, poisson: ok, tweedie: ok, gamma: ok, quantile: ok}
  job.model[keras].optimizer accepts: {adam: ok, adagrad: ok, sgd: ok, sgld: ok, variational_sgd: ok}
  job.model[keras].sampling: {samples: = 20, thinning: = 50, burnin: = 200, learning_rate: = null, prior_stddev: = 0.5}
  job.model[plug-in]: {kind: required}
  job.gate.*: {min: = null, max: = null, max_drop: = null, slices: optional}
  job.gate.*.slices.*: {min: = null, max: = null, max_drop: = null}
  job.checks: {drift: = 0.15, gaps: = 0.1, row_count: = 0.4, max_age: = null, reference_rows: = null, fail_on: '= []'}
  job.checks.fail_on accepts: {drift: ok, new_categories: ok, gaps: ok, row_count: ok, stale: ok}
  job.notify: {webhook_env: = null, events: '= ["promoted", "rejected", "failed"]', prometheus: = null}
  job.notify.events accepts: {promoted: ok, rejected: ok, failed: ok}
  job.kubeflow: {cpu: = 1, memory: = 4294967296, gpus: = 0, tpus: = 0, accelerator: = null, retries: = 1, env: optional,
    secrets: optional, secret_files: optional, volumes: optional, node_selector: optional, tolerations: '= []', root: =
      null, data: = null, artifacts: = null, namespace: = null, service_account: = null, image_pull_secret: = null, workers: =
      1, staging: = null, start_minutes: = 15, deadline_hours: = 168, steps: optional}
  job.kubeflow.steps.*: {cpu: = 1, memory: = 4294967296, gpus: = 0, tpus: = 0, accelerator: = null, retries: = 1, env: optional,
    secrets: optional, secret_files: optional, volumes: optional, node_selector: optional, tolerations: '= []'}
  job.model[transformer] of size base: {size: base, vocabulary_size: 32768, width: 512, heads: 8, filter: 2048, encoder_layers: 6,
    decoder_layers: 6, dropout: 0.1, inner_dropout: 0.1, learning_rate: null, warmup_steps: 16000, decay: inverse_sqrt,
    weight_decay: 0.0, length_penalty: 0.6}
  job.model[transformer] of size big: {size: big, vocabulary_size: 32768, width: 1024, heads: 16, filter: 4096, encoder_layers: 6,
    decoder_layers: 6, dropout: 0.1, inner_dropout: 0.1, batch_tokens: 4096, learning_rate: null, warmup_steps: 16000,
    decay: inverse_sqrt, weight_decay: 0.0, length_penalty: 0.6}
python:
  refit_pipelines.run:
    (): {job: 1. required, root: = null, overrides: = null, force: = false, promote: = true}
  refit_pipelines.load:
    (): {job: 1. required, root: = null, version: = null}
  refit_pipelines.Model:
    predict(): {rows: 1. required, keep: '= []', top: = 10, overrides: = null}
    explain(): {rows: 1. required, keep: '= []', top: = 10, overrides: = null}
  refit_pipelines.InputError: {}
  refit_pipelines.ChampionResolver:
    (): {name: 1. required, root: 2. required}
    outputs: {model: Model, anchor: Model}
  refit_pipelines.RegistryPusher:
    (): {name: 1. required, root: 2. required, model: 3. required, evaluation: 4. required, keep: = null, notify: = null}
    outputs: {record: ExternalArtifact}
  refit_pipelines.testing.KindContract:
    write_job(): {folder: 1. required}
    starts_warm: ok
    interrupted_at: ok
  refit_components.ExampleGen:
    (): {data: 1. required, model: 2. = null, tf_examples: = false}
    outputs: {examples: Examples}
  refit_components.Slots:
    (): {examples: 1. required, model: 2. required, schema: 3. = null, transform_graph: = null, types: = null}
    outputs: {transform_graph: TransformGraph, transformed_examples: Examples}
  refit_components.Evaluator:
    (): {examples: 1. required, model: 2. required, baseline_model: 3. = null, anchor_model: = null, config: = null, gate: =
        null, slices: '= []'}
    outputs: {evaluation: ModelEvaluation, blessing: ModelBlessing}
  refit_components.trainers.gbdt.run_fn:
    (): {fn_args: 1. required}
  refit_components.trainers.embedding.run_fn:
    (): {fn_args: 1. required}
  refit_components.trainers.keras.run_fn:
    (): {fn_args: 1. required}
  refit_components.trainers.wals.run_fn:
    (): {fn_args: 1. required}
  refit_components.trainers.transformer.run_fn:
    (): {fn_args: 1. required}
  refit_components.plugin.InputSpec: {}
  refit_components.plugin.Kind:
    (): {config: 1. required, run_fn: 2. required, evaluator: 3. required, predict: 4. required, matching: 5. required}
  refit_components.plugin.KindEvaluator: {}
  refit_components.plugin.LabelledSplit:
    (): {training: 1. required}
  refit_components.plugin.Matching: {}
  refit_components.plugin.Metric: {}
  refit_components.plugin.ModelConfig:
    (): {kind: required, warm_start: = false}
  refit_components.plugin.PredictRequest: {}
  refit_components.plugin.Roles: {}
  refit_components.plugin.Scores: {}
  refit_components.plugin.StoredModel: {}
  refit_components.plugin.TabularConfig:
    (): {kind: required, warm_start: = false, quantile: = null, huber_delta: = null, tweedie_power: = null, label: required,
      task: = null, weight: = null, exclude: '= []', features: = null, preprocessing: = null, positive: = null, threshold: =
        0.5, metric: = null}
    roles(): {}
  refit_components.plugin.TrainingContext:
    advance(): {done: 1. required, total: 2. required, message: 3. required}
    start_cold(): {reason: 1. required}
    renumbering(): {slot: 1. required}
    finish(): {module: 1. required, signatures: 2. required, chosen: 3. = null, figures: '4. = []'}
    learnt_splits: ok
  refit_components.plugin.from_raw_scores:
    (): {scores: 1. required, classes: 2. required}
  refit_components.plugin.serving_module:
    (): {training: 1. required, model: 2. required, head: 3. required}
  refit_components.plugin.tabular_kind:
    (): {config: 1. required, run_fn: 2. required}
  refit_models.slots.LabelledRows: {}
  refit_models.slots.SlotLayout: {numbers: ok}
  refit_models.slots.SlotRows:
    numbers(): {}
  refit_models.slots.SlotTensors:
    number(): {name: 1. required}
  refit_models.training.checkpoints.Checkpointer: {}
  refit_models.gbdt.BoostedTreesClassifier:
    (): {quantile: = null, huber_delta: = null, tweedie_power: = null, trees: = null, max_depth: = null, learning_rate: =
        null, learning_rate_growth: = null, early_stopping: = true, patience: = 40, train_on_validation: = true, tune_minutes: =
        null, l1: = 0.0, l2: = null, tree_complexity: = 0.0, min_node_weight: = 0.0, min_child_weight: = null, bins: =
        255, hessian_quantiles: = null, random_thresholds: = null, category_splits: = "sets", category_smoothing: = 50.0,
      category_penalty: = null, min_id_rows: = 5, growing: = "whole_tree", oblivious: = null, pruning: = "pre", multiclass: =
        "tree_per_class", monotone: = null, center_bias: = true, row_fraction: = 1.0, gradient_sampling: = null, feature_fraction: =
        null, feature_fraction_per_level: = null, max_columns: = null, dropout: = 0.0, average_last: = null, loss: = null,
      loss_derivatives: = null, link: = null, reduction: = "sum", examples_per_layer: = null, memory_mb: = 4096, max_total_trees: =
        4000, seed: = 0, threads: = null, warm_start: = false}
    fit(): {X: 1. required, y: 2. required, X_val: = null, y_val: = null, groups: = null}
    predict(): {X: 1. required}
    contributions(): {X: 1. required, method: = "saabas"}
    apply(): {X: 1. required}
    save(): {folder: 1. required}
    load(): {folder: 1. required}
    predict_proba(): {X: 1. required}
  refit_models.gbdt.BoostedTreesRegressor:
    (): {quantile: = null, huber_delta: = null, tweedie_power: = null, trees: = null, max_depth: = null, learning_rate: =
        null, learning_rate_growth: = null, early_stopping: = true, patience: = 40, train_on_validation: = true, tune_minutes: =
        null, l1: = 0.0, l2: = null, tree_complexity: = 0.0, min_node_weight: = 0.0, min_child_weight: = null, bins: =
        255, hessian_quantiles: = null, random_thresholds: = null, category_splits: = "sets", category_smoothing: = 50.0,
      category_penalty: = null, min_id_rows: = 5, growing: = "whole_tree", oblivious: = null, pruning: = "pre", multiclass: =
        "tree_per_class", monotone: = null, center_bias: = true, row_fraction: = 1.0, gradient_sampling: = null, feature_fraction: =
        null, feature_fraction_per_level: = null, max_columns: = null, dropout: = 0.0, average_last: = null, loss: = null,
      loss_derivatives: = null, link: = null, reduction: = "sum", examples_per_layer: = null, memory_mb: = 4096, max_total_trees: =
        4000, seed: = 0, threads: = null, warm_start: = false}
    fit(): {X: 1. required, y: 2. required, X_val: = null, y_val: = null, groups: = null}
    predict(): {X: 1. required}
    contributions(): {X: 1. required, method: = "saabas"}
    apply(): {X: 1. required}
    save(): {folder: 1. required}
    load(): {folder: 1. required}
  refit_models.gbdt.Ensemble: {}
  refit_models.gbdt.TreeConfig:
    (): {quantile: = null, huber_delta: = null, tweedie_power: = null, trees: = null, max_depth: = null, learning_rate: =
        null, learning_rate_growth: = null, early_stopping: = true, patience: = 40, train_on_validation: = true, tune_minutes: =
        null, l1: = 0.0, l2: = null, tree_complexity: = 0.0, min_node_weight: = 0.0, min_child_weight: = null, bins: =
        255, hessian_quantiles: = null, random_thresholds: = null, category_splits: = "sets", category_smoothing: = 50.0,
      category_penalty: = null, min_id_rows: = 5, growing: = "whole_tree", oblivious: = null, pruning: = "pre", multiclass: =
        "tree_per_class", monotone: = null, center_bias: = true, row_fraction: = 1.0, gradient_sampling: = null, feature_fraction: =
        null, feature_fraction_per_level: = null, max_columns: = null, dropout: = 0.0, average_last: = null, loss: = null,
      loss_derivatives: = null, link: = null, reduction: = "sum", examples_per_layer: = null, memory_mb: = 4096, max_total_trees: =
        4000, seed: = 0, threads: = null}
  refit_models.gbdt.contributions:
    (): {ensemble: 1. required, rows: 2. required, threads: 3. = null, method: = "saabas"}
  refit_models.gbdt.fit:
    (): {config: 1. required, train: 2. required, validation: 3. = null, classes: required}
  refit_models.gbdt.renumber:
    (): {ensemble: 1. required, layout: 2. required, new_ids: 3. required}
  refit_models.embedding.EmbeddingConfigSpec:
    (): {features: 1. required, optimizer: 2. required, clipping_limit: 3. = null}
    table_configs(): {}
    feature_configs(): {}
    tpu_optimizer(): {}
    split(): {inputs: 1. required}
    classic_names(): {scope: 1. required}
  refit_models.embedding.Feature:
    (): {name: required, table: required, max_sequence_length: = 0}
  refit_models.embedding.SparseLookup:
    (): {spec: 1. required}
    enqueue(): {ids: 1. required, weights: 2. required, training: 3. required}
    dequeue(): {}
    apply_gradients(): {gradients: 1. required}
    save(): {prefix: 1. required}
    restore(): {prefix: 1. required}
    write(): {values: 1. required}
  refit_models.embedding.TPULookup:
    (): {spec: 1. required, strategy: 2. required, capacity: 3. required}
    enqueue(): {ids: 1. required, weights: 2. required, training: 3. required}
    dequeue(): {}
    apply_gradients(): {gradients: 1. required}
    save(): {prefix: 1. required}
    restore(): {prefix: 1. required}
    write(): {values: 1. required}
  refit_models.embedding.Table:
    (): {name: required, vocabulary_size: required, dimension: required, combiner: = "mean", initializer: = "truncated_normal",
      stddev: = null}
  refit_models.embedding.export_factors:
    (): {saved_model: 1. required, folder: 2. required, optimizer: 3. = "adagrad"}
  refit_models.optimizers.SGLD:
    (): {learning_rate: 1. required, preconditioner_decay_rate: 2. = 0.95, num_pseudo_batches: 3. = 1, burnin: 4. = 25,
      diagonal_bias: 5. = 1e-08, seed: 6. = null, '**': ok}
  refit_models.optimizers.VariationalSGD:
    (): {batch_size: 1. required, total_num_examples: 2. required, max_learning_rate: 3. = 1.0, preconditioner_decay_rate: 4.
        = 0.95, burnin: 5. = 25, burnin_max_learning_rate: 6. = 1e-06, use_single_learning_rate: 7. = false, '**': ok}
  refit_models.transformer.Scorer:
    (): {tokenizer: 1. = "13a"}
    scores(): {totals: 1. required}
    statistics(): {translations: 1. required, references: 2. required}
  refit_models.transformer.TransformerConfig:
    (): {size: = "tiny", pretrained: = null, prefix: = null, vocabulary: = null, vocabulary_size: = 4000, character_coverage: =
        1.0, width: = 128, heads: = 4, filter: = 256, encoder_layers: = 4, decoder_layers: = 4, tied_softmax: = true,
      max_length: = 256, split_sentences: = null, dropout: = 0.2, inner_dropout: = 0.0, label_smoothing: = 0.1, batch_tokens: =
        2048, optimizer: = "adam", table_optimizer: '= {"name": "adam"}', clipping_limit: = null, learning_rate: = 0.005,
      warmup_steps: = 400, decay: = "linear", weight_decay: = 0.1, precision: = "auto", accelerator: = null, seed: = 0,
      epochs: = null, steps: = null, max_minutes: = null, bleu_threshold: = null, evaluate_every_epochs: = null, evaluate_every_steps: =
        null, validation_sentences: = 2000, average_checkpoints: = 3, beam_size: = 4, length_penalty: = 1.5, extra_length: =
        50, bleu_tokenizer: = "13a"}
  refit_models.transformer.Translator:
    save(): {folder: 1. required}
    load(): {folder: 1. required, '**': ok}
    translate(): {sentences: 1. required}
  refit_models.transformer.train:
    (): {config: 1. required, pairs: 2. required, validation: 3. required}
  refit_models.wals.WALS:
    (): {row_weights: = 1.0, column_weights: = 1.0, '**': ok}
    fit(): {matrix: 1. required, '**': ok}
    start(): {matrix: 1. required, entry_weights: = null, row_factors: = null, column_factors: = null, column_features: =
        null}
    sweeps(): {}
    update(): {indices: 1. required}
    save(): {directory: 1. required}
    restore(): {directory: 1. required}
    project_rows(): {matrix: 1. required, weights: 2. = 1.0}
    project_columns(): {matrix: 1. required, weights: 2. = 1.0}
  refit_models.wals.load_factors:
    (): {model_directory: 1. required}
