commands:
  run: {argument 1: required, --root: $REFIT_ROOT = null, --runner: = "local", --workers: = 1, --set: repeatable = null,
    --as-of: = null, --json: flag = false, --force: flag = false, --fail-on-reject: flag = false, --verbose: flag = false}
  predict: {argument 1: required, --input: required, --output: = null, --root: $REFIT_ROOT = null, --version: = null,
    --keep: repeatable = null, --top: = 10, --explain: flag = false, --beam: flag = false, --workers: = 1, --set: repeatable
      = null, --verbose: flag = false}
  history: {argument 1: required, --root: $REFIT_ROOT = null, --json: flag = false}
  report: {argument 1: required, --root: $REFIT_ROOT = null, --version: = null}
  rollback: {argument 1: required, --root: $REFIT_ROOT = null, --to: = null}
  promote: {argument 1: required, --version: required, --reason: required, --root: $REFIT_ROOT = null}
  hold: {argument 1: required, --root: $REFIT_ROOT = null, --reason: = ""}
  resume: {argument 1: required, --root: $REFIT_ROOT = null}
  init: {argument 1: repeatable required, --kind: = null, --label: = null, --row: = null, --column: = null, --columns: =
      null, --encoding: = null, --output: = "job.yaml"}
  schema: {}
  compile: {argument 1: required, --image: required, --output: required, --root: $REFIT_ROOT = null, --target: = "kubeflow",
    --set: repeatable = null, --verbose: flag = false}
  deploy: {argument 1: required, --host: $KF_PIPELINES_ENDPOINT required, --image: = null, --root: $REFIT_ROOT = null,
    --now: flag = false, --pause: flag = false, --resume: flag = false, --remove: flag = false, --ca-file: = null, --set: repeatable
      = null, --verbose: flag = false}
  demo: {--folder: = null, --verbose: flag = false}
console scripts: {refit: callable}
job keys:
  job: {name: required, data: required, model: required, gate: optional, slices: '= []', checks: optional, keep: = null,
    notify: optional, schedule: = null, beam: optional, kubeflow: optional}
  job.data: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: = null,
    day_first: = null, train: required, eval: '= []', validation: '= []', window: = null, key: = null, time: = null, holdout: =
      null, half_life: = null, missing: '= []', replace: optional, types: optional, where: '= []'}
  job.data.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok}
  job.data.decimal accepts: {.: ok, ',': ok}
  job.data.train: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: =
      null, day_first: = null, path: '= []', source: = null, target: '= []'}
  job.data.train.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok}
  job.data.train.decimal accepts: {.: ok, ',': ok}
  job.data.eval: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: =
      null, day_first: = null, path: '= []', source: = null, target: '= []'}
  job.data.eval.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok}
  job.data.eval.decimal accepts: {.: ok, ',': ok}
  job.data.validation: {format: = null, columns: = null, skip_rows: = null, separator: = null, encoding: = null, decimal: =
      null, day_first: = null, path: '= []', source: = null, target: '= []'}
  job.data.validation.format accepts: {csv: ok, tsv: ok, parquet: ok, jsonl: ok, tfrecord: ok}
  job.data.validation.decimal accepts: {.: ok, ',': ok}
  job.data.types.* accepts: {number: ok, category: ok, list: ok, weighted: ok, vector: ok, timestamp: ok, text: ok}
  job.model[gbdt]: {kind: required, warm_start: = false, label: required, task: = null, weight: = null, exclude: '= []',
    positive: = null, threshold: = 0.5, trees: = null, max_depth: = null, learning_rate: = null, early_stopping: = true,
    patience: = 40, train_on_validation: = true, l1: = 0.0, l2: = null, tree_complexity: = 0.0, min_node_weight: = 0.0,
    min_child_weight: = null, bins: = 255, hessian_quantiles: = null, category_splits: = "sets", category_smoothing: =
      50.0, min_id_rows: = 5, growing: = "whole_tree", oblivious: = null, pruning: = "pre", multiclass: = "tree_per_class",
    center_bias: = true, row_fraction: = 1.0, feature_fraction: = null, feature_fraction_per_level: = null, max_columns: =
      null, dropout: = 0.0, average_last: = null, loss: = null, loss_derivatives: = null, reduction: = "sum", examples_per_layer: =
      null, memory_mb: = 4096, max_total_trees: = 4000, seed: = 0, threads: = null, leaf_indices: = false}
  job.model[gbdt].task accepts: {binary: ok, multiclass: ok, regression: ok}
  job.model[gbdt].category_splits accepts: {sets: ok, single: ok}
  job.model[gbdt].growing accepts: {whole_tree: ok, layer_by_layer: ok}
  job.model[gbdt].pruning accepts: {pre: ok, post: ok}
  job.model[gbdt].multiclass accepts: {tree_per_class: ok, diagonal_hessian: ok, full_hessian: ok}
  job.model[gbdt].reduction accepts: {sum: ok, mean: ok}
  job.model[wals]: {kind: required, warm_start: = false, solver: = "cg", cg_steps: = 3, batch_size: = null, max_steps: =
      null, shards: = 1, threads: = null, seed: = 0, row: required, column: required, value: = null, rank: = null, regularization: =
      null, unobserved_weight: = null, frequency_exponent: = null, value_exponent: = null, max_sweeps: = null, exclude_seen: =
      true, never_recommend: '= []', query: = "recommend"}
  job.model[wals].solver accepts: {cg: ok, exact: ok}
  job.model[wals].query accepts: {recommend: ok, similar: ok, score: ok, history: ok}
  job.model[transformer]: {kind: required, warm_start: = false, size: = "tiny", vocabulary_size: = 4000, character_coverage: =
      1.0, width: = 128, heads: = 4, filter: = 256, encoder_layers: = 4, decoder_layers: = 4, tied_softmax: = true, max_length: =
      256, dropout: = 0.2, inner_dropout: = 0.0, label_smoothing: = 0.1, batch_tokens: = 2048, optimizer: = "adam", table_optimizer: optional,
    learning_rate: = 0.005, warmup_steps: = 400, decay: = "linear", weight_decay: = 0.1, precision: = "auto", seed: =
      0, epochs: = null, steps: = null, max_minutes: = null, bleu_threshold: = null, evaluate_every_epochs: = null, evaluate_every_steps: =
      null, validation_sentences: = 2000, average_checkpoints: = 3, beam_size: = 4, length_penalty: = 1.5, extra_length: =
      50, bleu_tokenizer: = "13a", source: = "source", target: = "target"}
  job.model[transformer].size accepts: {tiny: ok, base: ok, big: ok}
  job.model[transformer].optimizer accepts: {adam: ok, sgld: ok, variational_sgd: ok}
  job.model[transformer].table_optimizer: {name: = "adagrad", learning_rate: = null, initial_accumulator: = 0.1, beta_1: =
      0.9, beta_2: = 0.999, epsilon: = 1e-07}
  job.model[transformer].table_optimizer.name accepts: {adagrad: ok, adam: ok, sgd: ok}
  job.model[transformer].decay accepts: {linear: ok, inverse_sqrt: ok}
  job.model[transformer].precision accepts: {auto: ok, float32: ok, bfloat16: ok}
  job.model[transformer].bleu_tokenizer accepts: {13a: ok, intl: ok, zh: ok, char: ok, none: ok}
  job.model[embedding]: {kind: required, warm_start: = false, label: required, task: = null, weight: = null, exclude: '=
      []', positive: = null, threshold: = 0.5, tables: optional, crosses: '= []', cross_buckets: = 100000, min_count: =
      2, hidden: '= [128, 64]', dropout: = 0.1, regularization: = 0.05, optimizer: = "adam", learning_rate: = null, sampling: optional,
    table_optimizer: optional, clipping_limit: = null, epochs: = 100, early_stopping: = true, patience: = null, batch_size: =
      null, inference_batch_size: = 1024, accelerator: = "auto", seed: = 0, max_ids: = 10000000}
  job.model[embedding].task accepts: {binary: ok, multiclass: ok, regression: ok}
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
  job.gate.*: {min: = null, max: = null, max_drop: = null, slices: optional}
  job.gate.*.slices.*: {min: = null, max: = null, max_drop: = null}
  job.checks: {drift: = 0.15, gaps: = 0.1, row_count: = 0.4, max_age: = null, fail_on: '= []'}
  job.checks.fail_on accepts: {drift: ok, new_categories: ok, gaps: ok, row_count: ok, stale: ok}
  job.notify: {webhook_env: = null, events: '= ["promoted", "rejected", "failed"]', prometheus: = null}
  job.notify.events accepts: {promoted: ok, rejected: ok, failed: ok}
  job.kubeflow: {cpu: = 1, memory: = 4294967296, gpus: = 0, tpus: = 0, accelerator: = null, retries: = 1, env: optional,
    secrets: optional, secret_files: optional, volumes: optional, node_selector: optional, tolerations: '= []', root: =
      null, data: = null, artifacts: = null, namespace: = null, service_account: = null, image_pull_secret: = null, workers: =
      1, staging: = null, start_minutes: = 15, steps: optional}
  job.kubeflow.steps.*: {cpu: = 1, memory: = 4294967296, gpus: = 0, tpus: = 0, accelerator: = null, retries: = 1, env: optional,
    secrets: optional, secret_files: optional, volumes: optional, node_selector: optional, tolerations: '= []'}
  job.model[transformer] of size base: {size: base, vocabulary_size: 32768, width: 512, heads: 8, filter: 2048, encoder_layers: 6,
    decoder_layers: 6, dropout: 0.1, inner_dropout: 0.1, learning_rate: null, warmup_steps: 16000, decay: inverse_sqrt,
    weight_decay: 0.0, length_penalty: 0.6}
  job.model[transformer] of size big: {size: big, vocabulary_size: 32768, width: 1024, heads: 16, filter: 4096, encoder_layers: 6,
    decoder_layers: 6, dropout: 0.1, inner_dropout: 0.1, batch_tokens: 4096, learning_rate: null, warmup_steps: 16000,
    decay: inverse_sqrt, weight_decay: 0.0, length_penalty: 0.6}
exported names:
  refit_components.Evaluator:
    (): {examples: 1. required, model: 2. required, baseline_model: 3. = null, anchor_model: = null, config: = null, gate: =
        null, slices: '= []'}
    parameters: {config: value, gate: value required, slices: value required}
    inputs: {examples: Examples required, model: Model required, baseline_model: Model, anchor_model: Model}
    outputs: {evaluation: ModelEvaluation, blessing: ModelBlessing}
  refit_components.ExampleGen:
    (): {data: 1. required, model: 2. = null, slices: '= []', tf_examples: = false, folder: = ".", plan: = null}
    parameters: {data: value required, model: value, slices: value required, tf_examples: value required, folder: value
        required}
    inputs: {plan: ExternalArtifact}
    outputs: {examples: Examples}
  refit_components.Slots:
    (): {examples: 1. required, model: 2. required, schema: 3. = null, types: = null, gated: '= []'}
    parameters: {model: value required, types: value required, gated: value required}
    inputs: {examples: Examples required, schema: Schema}
    outputs: {transform_graph: TransformGraph, transformed_examples: Examples}
  refit_models.embedding.EmbeddingConfig:
    (): {tables: '= {}', crosses: '= []', cross_buckets: = 100000, min_count: = 2, hidden: '= [128, 64]', dropout: = 0.1,
      regularization: = 0.05, optimizer: = "adam", learning_rate: = null, sampling: '= {}', table_optimizer: '= {}', clipping_limit: =
        null, epochs: = 100, early_stopping: = true, patience: = null, batch_size: = null, inference_batch_size: = 1024,
      accelerator: = "auto", seed: = 0}
    attributes: {samples_posterior: ok, table_names: ok}
  refit_models.embedding.EmbeddingConfigSpec:
    (): {features: required, optimizer: required, clipping_limit: = null}
    tpu_optimizer(): {}
    table_configs(): {}
    feature_configs(): {}
    split(): {inputs: 1. required}
    classic_names(): {scope: 1. required}
    attributes: {tables: ok}
  refit_models.embedding.EmbeddingModel:
    (): {architecture: 1. required, numbers: 2. required, slot_keys: 3. required, table_keys: 4. required, tables: 5.
        required, weights: 6. required, samples: 7. required}
    save(): {folder: 1. required}
    load(): {folder: 1. required}
    attributes: {architecture: ok, numbers: ok, samples: ok, slot_keys: ok, table_keys: ok, tables: ok, weights: ok}
  refit_models.embedding.EmbeddingModule:
    (): {model: 1. required}
    __call__(): {slots: 1. required}
    predict(): {rows: 1. required}
  refit_models.embedding.Feature:
    (): {name: required, table: required, max_sequence_length: = 0}
  refit_models.embedding.SparseLookup:
    (): {spec: 1. required}
    enqueue(): {ids: 1. required, weights: 2. required, training: 3. required}
    dequeue(): {}
    apply_gradients(): {gradients: 1. required}
    read(): {slots: 1. = false}
    write(): {values: 1. required}
    save(): {prefix: 1. required}
    restore(): {prefix: 1. required}
    row_gradients(): {gradients: 1. required}
    update(): {name: 1. required, rows: 2. required, gradient: 3. required}
    attributes: {engine: ok, spec: ok, variables: ok}
  refit_models.embedding.TPULookup:
    (): {spec: 1. required, strategy: 2. required, capacity: 3. required}
    enqueue(): {ids: 1. required, weights: 2. required, training: 3. required}
    dequeue(): {}
    apply_gradients(): {gradients: 1. required}
    read(): {slots: 1. = false}
    write(): {values: 1. required}
    save(): {prefix: 1. required}
    restore(): {prefix: 1. required}
    attributes: {engine: ok, input_shapes: ok, spec: ok}
  refit_models.embedding.Table:
    (): {name: required, vocabulary_size: required, dimension: required, combiner: = "mean", initializer: = "truncated_normal",
      stddev: = null}
    build_initializer(): {}
    attributes: {table_name: ok}
  refit_models.embedding.TableOptimizer:
    (): {name: = "adagrad", learning_rate: = null, initial_accumulator: = 0.1, beta_1: = 0.9, beta_2: = 0.999, epsilon: =
        1e-07}
    attributes: {rate: ok}
  refit_models.embedding.export_factors:
    (): {saved_model: 1. required, folder: 2. required, optimizer: 3. = "adagrad"}
    returns: {clipping_limit: ok, features: ok, optimizer: ok, tables: ok}
  refit_models.embedding.train:
    (): {config: 1. required, layout: 2. required, chunks: 3. required, validation: 4. required, classes: required, vocabularies: =
        null, parent: = null, checkpoints: = null, on_epoch: = "object", group: = "object"}
    returns: {batch_size: ok, best_epoch: ok, cold_reason: ok, curve: ok, model: ok}
  refit_models.gbdt.BoostedTreesClassifier:
    (): {trees: = null, max_depth: = null, learning_rate: = null, early_stopping: = true, patience: = 40, train_on_validation: =
        true, l1: = 0.0, l2: = null, tree_complexity: = 0.0, min_node_weight: = 0.0, min_child_weight: = null, bins: =
        255, hessian_quantiles: = null, category_splits: = "sets", category_smoothing: = 50.0, min_id_rows: = 5, growing: =
        "whole_tree", oblivious: = null, pruning: = "pre", multiclass: = "tree_per_class", center_bias: = true, row_fraction: =
        1.0, feature_fraction: = null, feature_fraction_per_level: = null, max_columns: = null, dropout: = 0.0, average_last: =
        null, loss: = null, loss_derivatives: = null, reduction: = "sum", examples_per_layer: = null, memory_mb: = 4096,
      max_total_trees: = 4000, seed: = 0, threads: = null, warm_start: = false}
    fit(): {X: 1. required, y: 2. required, sample_weight: 3. = null, X_val: = null, y_val: = null, sample_weight_val: =
        null}
    apply(): {X: 1. required}
    contributions(): {X: 1. required}
    save(): {folder: 1. required}
    load(): {folder: 1. required}
    decision_function(): {X: 1. required}
    predict_proba(): {X: 1. required}
    predict(): {X: 1. required}
    attributes: {classes_: ok, columns_: ok, ensemble_: ok, feature_importances_: ok, threads: ok, warm_start: ok}
  refit_models.gbdt.BoostedTreesRegressor:
    (): {trees: = null, max_depth: = null, learning_rate: = null, early_stopping: = true, patience: = 40, train_on_validation: =
        true, l1: = 0.0, l2: = null, tree_complexity: = 0.0, min_node_weight: = 0.0, min_child_weight: = null, bins: =
        255, hessian_quantiles: = null, category_splits: = "sets", category_smoothing: = 50.0, min_id_rows: = 5, growing: =
        "whole_tree", oblivious: = null, pruning: = "pre", multiclass: = "tree_per_class", center_bias: = true, row_fraction: =
        1.0, feature_fraction: = null, feature_fraction_per_level: = null, max_columns: = null, dropout: = 0.0, average_last: =
        null, loss: = null, loss_derivatives: = null, reduction: = "sum", examples_per_layer: = null, memory_mb: = 4096,
      max_total_trees: = 4000, seed: = 0, threads: = null, warm_start: = false}
    fit(): {X: 1. required, y: 2. required, sample_weight: 3. = null, X_val: = null, y_val: = null, sample_weight_val: =
        null}
    apply(): {X: 1. required}
    contributions(): {X: 1. required}
    save(): {folder: 1. required}
    load(): {folder: 1. required}
    predict(): {X: 1. required}
    attributes: {columns_: ok, ensemble_: ok, feature_importances_: ok, threads: ok, warm_start: ok}
  refit_models.gbdt.Ensemble:
    (): {layout: 1. required, features: 2. required, forest: 3. required, bias: 4. required, round_sizes: 5. required,
      attempted_trees: 6. required, settings: 7. = "object"}
    of(): {layout: 1. required, features: 2. required, rounds: 3. required, bias: 4. required, attempted: 5. required}
    split_rounds(): {}
    gains(): {}
    predict_raw(): {rows: 1. required, threads: 2. = null}
    leaf_indices(): {rows: 1. required, threads: 2. = null}
    visit_codes(): {rows: 1. required, visit: 2. required, threads: 3. required, most_rows: 4. = 8000}
    save(): {folder: 1. required, notes: 2. = null}
    load(): {folder: 1. required}
    load_with_notes(): {folder: 1. required}
    attributes: {attempted_trees: ok, bias: ok, features: ok, finalized_trees: ok, forest: ok, layout: ok, round_sizes: ok,
      rounds: ok, settings: ok, used_slots: ok}
  refit_models.gbdt.TreeConfig:
    (): {trees: = null, max_depth: = null, learning_rate: = null, early_stopping: = true, patience: = 40, train_on_validation: =
        true, l1: = 0.0, l2: = null, tree_complexity: = 0.0, min_node_weight: = 0.0, min_child_weight: = null, bins: =
        255, hessian_quantiles: = null, category_splits: = "sets", category_smoothing: = 50.0, min_id_rows: = 5, growing: =
        "whole_tree", oblivious: = null, pruning: = "pre", multiclass: = "tree_per_class", center_bias: = true, row_fraction: =
        1.0, feature_fraction: = null, feature_fraction_per_level: = null, max_columns: = null, dropout: = 0.0, average_last: =
        null, loss: = null, loss_derivatives: = null, reduction: = "sum", examples_per_layer: = null, memory_mb: = 4096,
      max_total_trees: = 4000, seed: = 0, threads: = null}
  refit_models.gbdt.contributions:
    (): {ensemble: 1. required, rows: 2. required, threads: 3. = null}
  refit_models.gbdt.fit:
    (): {config: 1. required, train: 2. required, validation: 3. = null, classes: required, on_round: = null, parent: =
        null, checkpoints: = null, checkpoint_seconds: = 30, group: = "object"}
    returns: {attempted_trees: ok, bias: ok, features: ok, finalized_trees: ok, forest: ok, layout: ok, round_sizes: ok,
      rounds: ok, settings: ok, used_slots: ok}
  refit_models.gbdt.renumber:
    (): {ensemble: 1. required, layout: 2. required, new_ids: 3. required}
    returns: {attempted_trees: ok, bias: ok, features: ok, finalized_trees: ok, forest: ok, layout: ok, round_sizes: ok,
      rounds: ok, settings: ok, used_slots: ok}
  refit_models.optimizers.SGLD:
    (): {learning_rate: 1. required, preconditioner_decay_rate: 2. = 0.95, num_pseudo_batches: 3. = 1, burnin: 4. = 25,
      diagonal_bias: 5. = 1e-08, seed: 6. = null, '**': ok}
    build(): {variables: 1. required}
    update_step(): {gradient: 1. required, variable: 2. required, learning_rate: 3. required}
    get_config(): {}
    attributes: {burnin: ok, diagonal_bias: ok, initial_state: ok, num_pseudo_batches: ok, preconditioner_decay_rate: ok,
      seed: ok}
  refit_models.optimizers.VariationalSGD:
    (): {batch_size: 1. required, total_num_examples: 2. required, max_learning_rate: 3. = 1.0, preconditioner_decay_rate: 4.
        = 0.95, burnin: 5. = 25, burnin_max_learning_rate: 6. = 1e-06, use_single_learning_rate: 7. = false, '**': ok}
    build(): {variables: 1. required}
    update_step(): {gradient: 1. required, variable: 2. required, learning_rate: 3. required}
    get_config(): {}
    attributes: {batch_size: ok, burnin: ok, burnin_max_learning_rate: ok, initial_state: ok, preconditioner_decay_rate: ok,
      total_num_examples: ok, use_single_learning_rate: ok}
  refit_models.transformer.Scorer:
    (): {tokenizer: 1. = "13a"}
    statistics(): {translations: 1. required, references: 2. required}
    score(): {name: 1. required, totals: 2. required}
    scores(): {totals: 1. required}
    signatures(): {references: 1. required}
  refit_models.transformer.TransformerConfig:
    (): {size: = "tiny", vocabulary_size: = 4000, character_coverage: = 1.0, width: = 128, heads: = 4, filter: = 256,
      encoder_layers: = 4, decoder_layers: = 4, tied_softmax: = true, max_length: = 256, dropout: = 0.2, inner_dropout: =
        0.0, label_smoothing: = 0.1, batch_tokens: = 2048, optimizer: = "adam", table_optimizer: '= {"name": "adam"}',
      learning_rate: = 0.005, warmup_steps: = 400, decay: = "linear", weight_decay: = 0.1, precision: = "auto", seed: =
        0, epochs: = null, steps: = null, max_minutes: = null, bleu_threshold: = null, evaluate_every_epochs: = null,
      evaluate_every_steps: = null, validation_sentences: = 2000, average_checkpoints: = 3, beam_size: = 4, length_penalty: =
        1.5, extra_length: = 50, bleu_tokenizer: = "13a"}
    embedding_spec(): {subwords: 1. required}
    attributes: {peak_rate: ok}
  refit_models.transformer.Translator:
    (): {model: 1. required, vocabulary: 2. required, source_column: 3. = "source"}
    translate(): {sentences: 1. required}
    save(): {folder: 1. required}
    save_assets(): {folder: 1. required}
    load(): {folder: 1. required, '**': ok}
    attributes: {model: ok, module: ok, source_column: ok, vocabulary: ok}
  refit_models.transformer.train:
    (): {config: 1. required, pairs: 2. required, validation: 3. required, parent: = null, checkpoints: = null, tensorboard: =
        null, source_column: = "source", on_step: = null, group: = "object"}
    returns: {averaged: ok, cold_because: ok, evaluations: ok, precision: ok, resumed_at: ok, stopped_by: ok, translator: ok,
      warnings: ok}
  refit_models.wals.WALS:
    (): {row_weights: = 1.0, column_weights: = 1.0, '**': ok}
    fit(): {matrix: 1. required, '**': ok}
    start(): {matrix: 1. required, entry_weights: = null, row_factors: = null, column_factors: = null, group: = "object"}
    sweeps(): {}
    update(): {indices: 1. required}
    project_rows(): {matrix: 1. required, weights: 2. = 1.0}
    project_columns(): {matrix: 1. required, weights: 2. = 1.0}
    save(): {directory: 1. required}
    restore(): {directory: 1. required}
    attributes: {column_factors_: ok, column_weights: ok, completed_steps_: ok, completed_sweeps_: ok, config: ok, history_: ok,
      ridges_: ok, row_factors_: ok, row_weights: ok}
  refit_models.wals.Factors:
    (): {name: 1. required, ids: 2. required, vectors: 3. required, notes: 4. = "object"}
    lookup(): {ids: 1. required}
    attributes: {ids: ok, name: ok, notes: ok, vectors: ok}
  refit_models.wals.load_factors:
    (): {model_directory: 1. required}
  refit_pipelines.InputError:
    is a: {ValueError: ok, Exception: ok, BaseException: ok, object: ok}
  refit_pipelines.Model:
    (): {job: 1. required, registry: 2. required, version: 3. required}
    predict(): {rows: 1. required, keep: '= []', top: = 10, overrides: = null}
    attributes: {version: ok}
  refit_pipelines.Record:
    attributes: {champion: ok, job: ok, metrics: ok, reasons: ok, report: ok, rows: ok, saved_model: ok, seconds: ok,
      status: ok, verdict: ok, version: ok, warnings: ok}
  refit_pipelines.load:
    (): {job: 1. required, root: = null, version: = null}
    returns: {version: ok}
  refit_pipelines.run:
    (): {job: 1. required, root: = null, overrides: = null, force: = false}
    returns: {champion: ok, job: ok, metrics: ok, reasons: ok, report: ok, rows: ok, saved_model: ok, seconds: ok, status: ok,
      verdict: ok, version: ok, warnings: ok}
stored paths:
  refit_components.checks.component.Executor: TFX executor
  refit_components.evaluation.component.Executor: TFX executor
  refit_components.example_gen.Executor: TFX executor
  refit_components.slots.component.Executor: TFX executor
  refit_components.statistics.Executor: TFX executor
  refit_components.stock.SchemaExecutor: TFX executor
  refit_components.stock.TrainerExecutor: TFX executor
  refit_components.trainers.embedding.run_fn:
    (): {fn_args: 1. required}
  refit_components.trainers.gbdt.run_fn:
    (): {fn_args: 1. required}
  refit_components.trainers.transformer.run_fn:
    (): {fn_args: 1. required}
  refit_components.trainers.wals.run_fn:
    (): {fn_args: 1. required}
  refit_models.embedding.descent.Checkpoints:
    (): {folder: 1. required, seconds: 2. = 30.0}
    attributes: {folder: ok, seconds: ok}
  refit_models.errors.InputError:
    is a: {ValueError: ok, Exception: ok, BaseException: ok, object: ok}
  refit_models.slots.LabelledRows:
    (): {slots: 1. required, labels: 2. required, weights: 3. = null}
    __len__(): {}
    take(): {rows: 1. required}
    concatenate(): {parts: 1. required}
    attributes: {labels: ok, slots: ok, weights: ok}
  refit_models.slots.SlotLayout:
    (): {dense: '= []', sparse_floats: '= []', sparse_ints: '= []'}
    attributes: {names: ok}
  refit_models.slots.SlotRows:
    (): {layout: 1. required, dense: 2. required, sparse_floats: '3. = []', sparse_ints: '4. = []'}
    __len__(): {}
    take(): {rows: 1. required}
    concatenate(): {parts: 1. required}
    attributes: {dense: ok, layout: ok, sparse_floats: ok, sparse_ints: ok}
  refit_models.slots.SlotTensors:
    (): {rows: 1. required, dense: 2. required, sparse_floats: 3. required, sparse_ints: 4. required}
    attributes: {dense: ok, rows: ok, sparse_floats: ok, sparse_ints: ok}
  refit_models.slots.SparseRows:
    (): {offsets: 1. required, ids: 2. required, values: 3. = null}
    take(): {rows: 1. required}
    concatenate(): {parts: 1. required}
    attributes: {ids: ok, offsets: ok, values: ok}
  refit_models.slots.SparseSlot:
    (): {name: required, size: = 1, multivalued: = false}
  refit_pipelines.cli.main:
    (): {arguments: 1. = null}
  refit_pipelines.commit_step.Executor: TFX executor
  refit_pipelines.kubeflow.step.run_step:
    (): {name: 1. required, job: 2. required, root: 3. required, data: 4. required, inputs: 5. required, outputs: 6. required}
  refit_pipelines.kubeflow.vertex_step: runs with python -m
  refit_pipelines.plan_step.Executor: TFX executor
kinds:
  gbdt:
    run --json:
      $: {job: text, version: number, status: text, reasons: list, metrics: object, rows: object, seconds: object, saved_model: text,
        report: text, champion: boolean, anchor: boolean, rolled_back: boolean, created: text, kind: text, parent: number,
        warnings: list, chosen: object, facts: object, fingerprint: text, libraries: object, verdict: text}
      $.metrics: {log_loss: number, accuracy: number, auc: number, pr_auc: number, precision: number, recall: number}
      $.rows: {train: number, validation: number, eval: number}
      $.seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number, slots: number,
        train: number, evaluate: number}
      $.chosen: {rounds: number, attempted_trees: number, finalized_trees: number, l2: number, min_child_weight: number,
        oblivious: boolean, feature_fraction: number, feature_fraction_per_level: number}
      $.libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text, numpy: text,
        pyarrow: text, sacrebleu: text, sentencepiece: text}
    history --json:
      $[]: {job: text, version: number, status: text, reasons: list, metrics: object, rows: object, seconds: object, saved_model: text,
        report: text, champion: boolean, anchor: boolean, rolled_back: boolean, created: text, kind: text, parent: number,
        warnings: list, chosen: object, facts: object, fingerprint: text, libraries: object}
      $[].metrics: {log_loss: number, accuracy: number, auc: number, pr_auc: number, precision: number, recall: number}
      $[].rows: {train: number, validation: number, eval: number}
      $[].seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number, slots: number,
        train: number, evaluate: number}
      $[].chosen: {rounds: number, attempted_trees: number, finalized_trees: number, l2: number, min_child_weight: number,
        oblivious: boolean, feature_fraction: number, feature_fraction_per_level: number}
      $[].libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text, numpy: text,
        pyarrow: text, sacrebleu: text, sentencepiece: text}
    log events:
      $: {format: number, id: text, time: text, type: text, versions: list, reason: text, record: object}
      $.record: {run: text, kind: text, status: text, reasons: list, beat: number, anchors: boolean, parent: number, metrics: object,
        rows: object, seconds: object, warnings: list, chosen: object, facts: object, split: object, fingerprint: text,
        recipe: text, libraries: object}
      $.record.metrics: {log_loss: number, accuracy: number, auc: number, pr_auc: number, precision: number, recall: number}
      $.record.rows: {train: number, validation: number, eval: number}
      $.record.seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number,
        slots: number, train: number, evaluate: number}
      $.record.chosen: {rounds: number, attempted_trees: number, finalized_trees: number, l2: number, min_child_weight: number,
        oblivious: boolean, feature_fraction: number, feature_fraction_per_level: number}
      $.record.split: {by: text, hash: text, key: list, missing: list, replace: object, by_position: boolean, time: 'null',
        cutoff: 'null'}
      $.record.libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text,
        numpy: text, pyarrow: text, sacrebleu: text, sentencepiece: text}
    evaluation.json:
      $: {measurements: object, verdict: object, facts: object, exhibits: list}
      $.measurements: {higher_is_better: object, baseline: text, units: number, groups: number, estimates: object, gaps: object,
        newest_span: object, slices: list, absent: object}
      $.measurements.higher_is_better: {log_loss: boolean, accuracy: boolean, auc: boolean, pr_auc: boolean, precision: boolean,
        recall: boolean}
      $.measurements.estimates: {baseline: object, candidate: object, champion: object}
      $.measurements.estimates.*: {log_loss: object, accuracy: object, auc: object, pr_auc: object, precision: object,
        recall: object}
      $.measurements.estimates.*.*: {value: number, low: number, high: number}
      $.measurements.gaps: {baseline: object, champion: object}
      $.measurements.gaps.*: {low: number, high: number}
      $.measurements.newest_span: {low: number, high: number}
      $.measurements.slices[]: {column: text, value: text, units: number, estimates: object}
      $.measurements.slices[].estimates: {baseline: object, candidate: object, champion: object}
      $.measurements.slices[].estimates.*: {log_loss: object, accuracy: object, auc: object, pr_auc: object, precision: object,
        recall: object}
      $.measurements.slices[].estimates.*.*: {value: number, low: number, high: number}
      $.verdict: {passed: boolean, reasons: list, anchors: boolean}
      $.exhibits[]: {title: text, form: text, columns: object, caption: text}
    signatures:
      from_columns:
        inputs: {Region: string (-1) required, discount: float32 (-1) required, noise: string (-1) required, placed: string
            (-1) required, size: float32 (-1 2) required, tags: string (-1) required, topics: string (-1) required, unit_price: float32
            (-1) required}
        outputs: {logistic: float32 (-1 1), prediction: string (-1 1), probabilities: float32 (-1 2)}
      serving_default:
        inputs: {examples: string (-1) required}
        outputs: {logistic: float32 (-1 1), prediction: string (-1 1), probabilities: float32 (-1 2)}
  embedding:
    run --json:
      $: {job: text, version: number, status: text, reasons: list, metrics: object, rows: object, seconds: object, saved_model: text,
        report: text, champion: boolean, anchor: boolean, rolled_back: boolean, created: text, kind: text, parent: 'null',
        warnings: list, chosen: object, facts: object, fingerprint: text, libraries: object, verdict: text}
      $.metrics: {log_loss: number, accuracy: number, auc: number, pr_auc: number, precision: number, recall: number}
      $.rows: {train: number, validation: number, eval: number}
      $.seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number, slots: number,
        train: number, evaluate: number}
      $.chosen: {epochs: number, best_epoch: number, batch_size: number}
      $.libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text, numpy: text,
        pyarrow: text, sacrebleu: text, sentencepiece: text}
    history --json:
      $[]: {job: text, version: number, status: text, reasons: list, metrics: object, rows: object, seconds: object, saved_model: text,
        report: text, champion: boolean, anchor: boolean, rolled_back: boolean, created: text, kind: text, parent: 'null',
        warnings: list, chosen: object, facts: object, fingerprint: text, libraries: object}
      $[].metrics: {log_loss: number, accuracy: number, auc: number, pr_auc: number, precision: number, recall: number}
      $[].rows: {train: number, validation: number, eval: number}
      $[].seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number, slots: number,
        train: number, evaluate: number}
      $[].chosen: {epochs: number, best_epoch: number, batch_size: number}
      $[].libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text, numpy: text,
        pyarrow: text, sacrebleu: text, sentencepiece: text}
    log events:
      $: {format: number, id: text, time: text, type: text, versions: list, reason: text, record: object}
      $.record: {run: text, kind: text, status: text, reasons: list, beat: 'null', anchors: boolean, parent: 'null', metrics: object,
        rows: object, seconds: object, warnings: list, chosen: object, facts: object, split: object, fingerprint: text,
        recipe: text, libraries: object}
      $.record.metrics: {log_loss: number, accuracy: number, auc: number, pr_auc: number, precision: number, recall: number}
      $.record.rows: {train: number, validation: number, eval: number}
      $.record.seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number,
        slots: number, train: number, evaluate: number}
      $.record.chosen: {epochs: number, best_epoch: number, batch_size: number}
      $.record.split: {by: text, hash: text, key: list, missing: list, replace: object, by_position: boolean, time: 'null',
        cutoff: 'null'}
      $.record.libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text,
        numpy: text, pyarrow: text, sacrebleu: text, sentencepiece: text}
    evaluation.json:
      $: {measurements: object, verdict: object, facts: object, exhibits: list}
      $.measurements: {higher_is_better: object, baseline: text, units: number, groups: number, estimates: object, gaps: object,
        newest_span: object, slices: list, absent: object}
      $.measurements.higher_is_better: {log_loss: boolean, accuracy: boolean, auc: boolean, pr_auc: boolean, precision: boolean,
        recall: boolean}
      $.measurements.estimates: {baseline: object, candidate: object}
      $.measurements.estimates.*: {log_loss: object, accuracy: object, auc: object, pr_auc: object, precision: object,
        recall: object}
      $.measurements.estimates.*.*: {value: number, low: number, high: number}
      $.measurements.gaps: {baseline: object}
      $.measurements.gaps.*: {low: number, high: number}
      $.measurements.newest_span: {low: number, high: number}
      $.measurements.slices[]: {column: text, value: text, units: number, estimates: object}
      $.measurements.slices[].estimates: {baseline: object, candidate: object}
      $.measurements.slices[].estimates.*: {log_loss: object, accuracy: object, auc: object, pr_auc: object, precision: object,
        recall: object}
      $.measurements.slices[].estimates.*.*: {value: number, low: number, high: number}
      $.verdict: {passed: boolean, reasons: list, anchors: boolean}
      $.exhibits[]: {title: text, form: text, columns: object, caption: text}
    signatures:
      from_columns:
        inputs: {Region: string (-1) required, discount: float32 (-1) required, noise: string (-1) required, placed: string
            (-1) required, size: float32 (-1 2) required, tags: string (-1) required, topics: string (-1) required, unit_price: float32
            (-1) required}
        outputs: {logistic: float32 (-1 1), prediction: string (-1 1), probabilities: float32 (-1 2)}
      serving_default:
        inputs: {examples: string (-1) required}
        outputs: {logistic: float32 (-1 1), prediction: string (-1 1), probabilities: float32 (-1 2)}
  wals:
    run --json:
      $: {job: text, version: number, status: text, reasons: list, metrics: object, rows: object, seconds: object, saved_model: text,
        report: text, champion: boolean, anchor: boolean, rolled_back: boolean, created: text, kind: text, parent: 'null',
        warnings: list, chosen: object, facts: object, fingerprint: text, libraries: object, verdict: text}
      $.metrics: {ndcg_at_10: number, recall_at_10: number, map_at_10: number, coverage_at_10: number}
      $.rows: {train: number, validation: number, eval: number}
      $.seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number, slots: number,
        train: number, evaluate: number}
      $.chosen: {rank: number, regularization: number, unobserved_weight: number, value_exponent: number, frequency_exponent: number,
        completed_sweeps: number}
      $.facts: {users: number, cold_users: number}
      $.libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text, numpy: text,
        pyarrow: text, sacrebleu: text, sentencepiece: text}
    history --json:
      $[]: {job: text, version: number, status: text, reasons: list, metrics: object, rows: object, seconds: object, saved_model: text,
        report: text, champion: boolean, anchor: boolean, rolled_back: boolean, created: text, kind: text, parent: 'null',
        warnings: list, chosen: object, facts: object, fingerprint: text, libraries: object}
      $[].metrics: {ndcg_at_10: number, recall_at_10: number, map_at_10: number, coverage_at_10: number}
      $[].rows: {train: number, validation: number, eval: number}
      $[].seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number, slots: number,
        train: number, evaluate: number}
      $[].chosen: {rank: number, regularization: number, unobserved_weight: number, value_exponent: number, frequency_exponent: number,
        completed_sweeps: number}
      $[].facts: {users: number, cold_users: number}
      $[].libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text, numpy: text,
        pyarrow: text, sacrebleu: text, sentencepiece: text}
    log events:
      $: {format: number, id: text, time: text, type: text, versions: list, reason: text, record: object}
      $.record: {run: text, kind: text, status: text, reasons: list, beat: 'null', anchors: boolean, parent: 'null', metrics: object,
        rows: object, seconds: object, warnings: list, chosen: object, facts: object, split: object, fingerprint: text,
        recipe: text, libraries: object}
      $.record.metrics: {ndcg_at_10: number, recall_at_10: number, map_at_10: number, coverage_at_10: number}
      $.record.rows: {train: number, validation: number, eval: number}
      $.record.seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number,
        slots: number, train: number, evaluate: number}
      $.record.chosen: {rank: number, regularization: number, unobserved_weight: number, value_exponent: number, frequency_exponent: number,
        completed_sweeps: number}
      $.record.facts: {users: number, cold_users: number}
      $.record.split: {by: text, hash: text, key: list, missing: list, replace: object, by_position: boolean, time: 'null',
        cutoff: 'null'}
      $.record.libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text,
        numpy: text, pyarrow: text, sacrebleu: text, sentencepiece: text}
    evaluation.json:
      $: {measurements: object, verdict: object, facts: object, exhibits: list}
      $.measurements: {higher_is_better: object, baseline: text, units: number, groups: number, estimates: object, gaps: object,
        newest_span: 'null', slices: list, absent: object}
      $.measurements.higher_is_better: {ndcg_at_10: boolean, recall_at_10: boolean, map_at_10: boolean, coverage_at_10: boolean}
      $.measurements.estimates: {baseline: object, candidate: object}
      $.measurements.estimates.*: {ndcg_at_10: object, recall_at_10: object, map_at_10: object, coverage_at_10: object}
      $.measurements.estimates.*.*: {value: number, low: number, high: number}
      $.measurements.gaps: {baseline: object}
      $.measurements.gaps.*: {low: number, high: number}
      $.verdict: {passed: boolean, reasons: list, anchors: boolean}
      $.facts: {users: number, cold_users: number}
      $.exhibits[]: {title: text, form: text, columns: object, caption: text}
    signatures:
      recommend:
        inputs: {top: int32 () required, user: string (-1) required}
        outputs: {column: string (-1 -1), count: int64 (-1), known: bool (-1), score: float32 (-1 -1)}
      recommend_from_history:
        inputs: {item: string (-1 -1) required, top: int32 () required}
        outputs: {column: string (-1 -1), count: int64 (-1), known: bool (-1), score: float32 (-1 -1)}
      recommend_from_log:
        inputs: {exclude_log: bool () required, exclude_seen: bool () required, log_column: string (-1) required, log_offsets: int64
            (-1) required, log_total: float32 (-1) required, log_weight: float32 (-1) required, never_recommend: string
            (-1) required, row: string (-1) required, top: int32 () required}
        outputs: {column: string (-1 -1), count: int64 (-1), known: bool (-1), score: float32 (-1 -1)}
      score:
        inputs: {item: string (-1) required, user: string (-1) required}
        outputs: {known: bool (-1), score: float32 (-1)}
      serving_default:
        inputs: {examples: string (-1) required}
        outputs: {column: string (-1 10), score: float32 (-1 10)}
      similar:
        inputs: {item: string (-1) required, top: int32 () required}
        outputs: {column: string (-1 -1), count: int64 (-1), known: bool (-1), score: float32 (-1 -1)}
  transformer:
    run --json:
      $: {job: text, version: number, status: text, reasons: list, metrics: object, rows: object, seconds: object, saved_model: text,
        report: text, champion: boolean, anchor: boolean, rolled_back: boolean, created: text, kind: text, parent: 'null',
        warnings: list, chosen: object, facts: object, fingerprint: text, libraries: object, verdict: text}
      $.metrics: {bleu: number, bleu_uncased: number, chrf: number}
      $.rows: {train: number, validation: number, eval: number}
      $.seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number, slots: number,
        train: number, evaluate: number}
      $.chosen: {steps: number, epochs: number, stopped_by: text, resumed_at: number, averaged: boolean, precision: text,
        subwords: number}
      $.facts: {bleu_signature: text, bleu_uncased_signature: text, chrf_signature: text}
      $.libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text, numpy: text,
        pyarrow: text, sacrebleu: text, sentencepiece: text}
    history --json:
      $[]: {job: text, version: number, status: text, reasons: list, metrics: object, rows: object, seconds: object, saved_model: text,
        report: text, champion: boolean, anchor: boolean, rolled_back: boolean, created: text, kind: text, parent: 'null',
        warnings: list, chosen: object, facts: object, fingerprint: text, libraries: object}
      $[].metrics: {bleu: number, bleu_uncased: number, chrf: number}
      $[].rows: {train: number, validation: number, eval: number}
      $[].seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number, slots: number,
        train: number, evaluate: number}
      $[].chosen: {steps: number, epochs: number, stopped_by: text, resumed_at: number, averaged: boolean, precision: text,
        subwords: number}
      $[].facts: {bleu_signature: text, bleu_uncased_signature: text, chrf_signature: text}
      $[].libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text, numpy: text,
        pyarrow: text, sacrebleu: text, sentencepiece: text}
    log events:
      $: {format: number, id: text, time: text, type: text, versions: list, reason: text, record: object}
      $.record: {run: text, kind: text, status: text, reasons: list, beat: 'null', anchors: boolean, parent: 'null', metrics: object,
        rows: object, seconds: object, warnings: list, chosen: object, facts: object, split: object, fingerprint: text,
        recipe: text, libraries: object}
      $.record.metrics: {bleu: number, bleu_uncased: number, chrf: number}
      $.record.rows: {train: number, validation: number, eval: number}
      $.record.seconds: {total: number, plan: number, ingest: number, statistics: number, schema: number, checks: number,
        slots: number, train: number, evaluate: number}
      $.record.chosen: {steps: number, epochs: number, stopped_by: text, resumed_at: number, averaged: boolean, precision: text,
        subwords: number}
      $.record.facts: {bleu_signature: text, bleu_uncased_signature: text, chrf_signature: text}
      $.record.split: {by: text, hash: text, key: list, missing: list, replace: object, by_position: boolean, time: 'null',
        cutoff: 'null'}
      $.record.libraries: {tfx-refit: text, tfx: text, tensorflow: text, keras: text, apache-beam: text, numba: text,
        numpy: text, pyarrow: text, sacrebleu: text, sentencepiece: text}
    evaluation.json:
      $: {measurements: object, verdict: object, facts: object, exhibits: list}
      $.measurements: {higher_is_better: object, baseline: text, units: number, groups: number, estimates: object, gaps: object,
        newest_span: 'null', slices: list, absent: object}
      $.measurements.higher_is_better: {bleu: boolean, bleu_uncased: boolean, chrf: boolean}
      $.measurements.estimates: {baseline: object, candidate: object}
      $.measurements.estimates.*: {bleu: object, bleu_uncased: object, chrf: object}
      $.measurements.estimates.*.*: {value: number, low: number, high: number}
      $.measurements.gaps: {baseline: object}
      $.measurements.gaps.*: {low: number, high: number}
      $.verdict: {passed: boolean, reasons: list, anchors: boolean}
      $.facts: {bleu_signature: text, bleu_uncased_signature: text, chrf_signature: text}
      $.exhibits[]: {title: text, form: text, columns: object, caption: text}
    signatures:
      serving_default:
        inputs: {examples: string (-1) required}
        outputs: {translation: string (-1 1)}
      translate:
        inputs: {source: string (-1) required}
        outputs: {translation: string (-1), truncated: bool (-1)}
