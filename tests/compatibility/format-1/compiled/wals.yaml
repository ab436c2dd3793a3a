pipelineInfo:
  name: job
  description: Retrains job, and ships it if it is no worse.
schemaVersion: 2.1.0
sdkVersion: refit-0.1.0
root:
  inputDefinitions:
    parameters:
      root:
        parameterType: STRING
        description: 'The registry: a URL, or a path on a volume.'
        defaultValue: /volume/.refit
        isOptional: true
      data:
        parameterType: STRING
        description: What the job's relative paths start from.
        defaultValue: /volume
        isOptional: true
      job:
        parameterType: STRING
        description: The job, as JSON.
        defaultValue: '{"name": "job", "data": {"train": [{"path": ["day-{SPAN}.csv"]}]}, "model": {"kind": "wals", "row":
          "user", "column": "item", "rank": 4, "max_sweeps": 8}, "slices": []}'
        isOptional: true
  dag:
    tasks:
      plan:
        taskInfo:
          name: plan
        componentRef:
          name: comp-plan
        dependentTasks: []
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts: {}
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
      ingest:
        taskInfo:
          name: ingest
        componentRef:
          name: comp-ingest
        dependentTasks:
        - plan
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts:
            plan:
              taskOutputArtifact:
                producerTask: plan
                outputArtifactKey: plan
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
      statistics:
        taskInfo:
          name: statistics
        componentRef:
          name: comp-statistics
        dependentTasks:
        - ingest
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts:
            examples:
              taskOutputArtifact:
                producerTask: ingest
                outputArtifactKey: examples
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
      schema:
        taskInfo:
          name: schema
        componentRef:
          name: comp-schema
        dependentTasks:
        - statistics
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts:
            statistics:
              taskOutputArtifact:
                producerTask: statistics
                outputArtifactKey: statistics
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
      checks:
        taskInfo:
          name: checks
        componentRef:
          name: comp-checks
        dependentTasks:
        - ingest
        - plan
        - schema
        - statistics
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts:
            plan:
              taskOutputArtifact:
                producerTask: plan
                outputArtifactKey: plan
            examples:
              taskOutputArtifact:
                producerTask: ingest
                outputArtifactKey: examples
            statistics:
              taskOutputArtifact:
                producerTask: statistics
                outputArtifactKey: statistics
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
      slots:
        taskInfo:
          name: slots
        componentRef:
          name: comp-slots
        dependentTasks:
        - checks
        - ingest
        - schema
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts:
            examples:
              taskOutputArtifact:
                producerTask: ingest
                outputArtifactKey: examples
            schema:
              taskOutputArtifact:
                producerTask: schema
                outputArtifactKey: schema
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
      train:
        taskInfo:
          name: train
        componentRef:
          name: comp-train
        dependentTasks:
        - plan
        - slots
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts:
            examples:
              taskOutputArtifact:
                producerTask: slots
                outputArtifactKey: transformed_examples
            transform_graph:
              taskOutputArtifact:
                producerTask: slots
                outputArtifactKey: transform_graph
            base_model:
              taskOutputArtifact:
                producerTask: plan
                outputArtifactKey: champion
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
      evaluate:
        taskInfo:
          name: evaluate
        componentRef:
          name: comp-evaluate
        dependentTasks:
        - ingest
        - plan
        - train
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts:
            examples:
              taskOutputArtifact:
                producerTask: ingest
                outputArtifactKey: examples
            model:
              taskOutputArtifact:
                producerTask: train
                outputArtifactKey: model
            baseline_model:
              taskOutputArtifact:
                producerTask: plan
                outputArtifactKey: champion
            anchor_model:
              taskOutputArtifact:
                producerTask: plan
                outputArtifactKey: anchor
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
      commit:
        taskInfo:
          name: commit
        componentRef:
          name: comp-commit
        dependentTasks:
        - checks
        - evaluate
        - ingest
        - plan
        - schema
        - slots
        - statistics
        - train
        cachingOptions:
          enableCache: false
        inputs:
          parameters:
            root:
              componentInputParameter: root
            data:
              componentInputParameter: data
            job:
              componentInputParameter: job
          artifacts:
            plan:
              taskOutputArtifact:
                producerTask: plan
                outputArtifactKey: plan
            examples:
              taskOutputArtifact:
                producerTask: ingest
                outputArtifactKey: examples
            statistics:
              taskOutputArtifact:
                producerTask: statistics
                outputArtifactKey: statistics
            schema:
              taskOutputArtifact:
                producerTask: schema
                outputArtifactKey: schema
            anomalies:
              taskOutputArtifact:
                producerTask: checks
                outputArtifactKey: anomalies
            transform_graph:
              taskOutputArtifact:
                producerTask: slots
                outputArtifactKey: transform_graph
            model:
              taskOutputArtifact:
                producerTask: train
                outputArtifactKey: model
            model_run:
              taskOutputArtifact:
                producerTask: train
                outputArtifactKey: model_run
            evaluation:
              taskOutputArtifact:
                producerTask: evaluate
                outputArtifactKey: evaluation
        retryPolicy:
          maxRetryCount: 1
          backoffDuration: 30s
          backoffFactor: 2
          backoffMaxDuration: 604800s
components:
  comp-plan:
    executorLabel: exec-plan
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts: {}
    outputDefinitions:
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        champion:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        anchor:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-ingest:
    executorLabel: exec-ingest
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        examples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-statistics:
    executorLabel: exec-statistics
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts:
        examples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        statistics:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-schema:
    executorLabel: exec-schema
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts:
        statistics:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        schema:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-checks:
    executorLabel: exec-checks
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        examples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        statistics:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        anomalies:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-slots:
    executorLabel: exec-slots
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts:
        examples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        schema:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        transform_graph:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        transformed_examples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts:
        examples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        transform_graph:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        base_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_run:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts:
        examples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        baseline_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        anchor_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        blessing:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-commit:
    executorLabel: exec-commit
    inputDefinitions:
      parameters:
        root:
          parameterType: STRING
        data:
          parameterType: STRING
        job:
          parameterType: STRING
      artifacts:
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        examples:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        statistics:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        schema:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        anomalies:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        transform_graph:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        model_run:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
    outputDefinitions:
      artifacts:
        record:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-plan:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, plan: Output[Artifact], champion: Output[Artifact], anchor: Output[Artifact]):\n  \
          \  run_step(\"plan\", job, root, data, dict(), dict(plan=plan, champion=champion, anchor=anchor))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
    exec-ingest:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, plan: Input[Artifact], examples: Output[Artifact]):\n    run_step(\"ingest\", job,\
          \ root, data, dict(plan=plan), dict(examples=examples))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
    exec-statistics:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, examples: Input[Artifact], statistics: Output[Artifact]):\n    run_step(\"statistics\"\
          , job, root, data, dict(examples=examples), dict(statistics=statistics))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
    exec-schema:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, statistics: Input[Artifact], schema: Output[Artifact]):\n    run_step(\"schema\", job,\
          \ root, data, dict(statistics=statistics), dict(schema=schema))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
    exec-checks:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, plan: Input[Artifact], examples: Input[Artifact], statistics: Input[Artifact], anomalies:\
          \ Output[Artifact]):\n    run_step(\"checks\", job, root, data, dict(plan=plan, examples=examples, statistics=statistics),\
          \ dict(anomalies=anomalies))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
    exec-slots:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, examples: Input[Artifact], schema: Input[Artifact], transform_graph: Output[Artifact],\
          \ transformed_examples: Output[Artifact]):\n    run_step(\"slots\", job, root, data, dict(examples=examples, schema=schema),\
          \ dict(transform_graph=transform_graph, transformed_examples=transformed_examples))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
    exec-train:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, examples: Input[Artifact], transform_graph: Input[Artifact], base_model: Input[Artifact],\
          \ model: Output[Artifact], model_run: Output[Artifact]):\n    run_step(\"train\", job, root, data, dict(examples=examples,\
          \ transform_graph=transform_graph, base_model=base_model), dict(model=model, model_run=model_run))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
    exec-evaluate:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, examples: Input[Artifact], model: Input[Artifact], baseline_model: Input[Artifact],\
          \ anchor_model: Input[Artifact], evaluation: Output[Artifact], blessing: Output[Artifact]):\n    run_step(\"evaluate\"\
          , job, root, data, dict(examples=examples, model=model, baseline_model=baseline_model, anchor_model=anchor_model),\
          \ dict(evaluation=evaluation, blessing=blessing))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
    exec-commit:
      container:
        image: refit:1
        command:
        - sh
        - -ec
        - 'folder=$(mktemp -d)

          trap ''rm -r "$folder"'' EXIT

          printf %s "$0" > "$folder/refit_step.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"

          '
        - "from kfp.dsl import Artifact, Input, Output\nfrom refit_pipelines.kubeflow.step import run_step\n\ndef step(job:\
          \ str, root: str, data: str, plan: Input[Artifact], examples: Input[Artifact], statistics: Input[Artifact], schema:\
          \ Input[Artifact], anomalies: Input[Artifact], transform_graph: Input[Artifact], model: Input[Artifact], model_run:\
          \ Input[Artifact], evaluation: Input[Artifact], record: Output[Artifact], metrics: Output[Artifact], report: Output[Artifact]):\n\
          \    run_step(\"commit\", job, root, data, dict(plan=plan, examples=examples, statistics=statistics, schema=schema,\
          \ anomalies=anomalies, transform_graph=transform_graph, model=model, model_run=model_run, evaluation=evaluation),\
          \ dict(record=record, metrics=metrics, report=report))\n"
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - step
        resources:
          cpuRequest: 1.0
          memoryRequest: 4.294967296
          memoryLimit: 4.294967296
        env: []
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-plan:
          pvcMount:
          - constant: claim
            mountPath: /volume
        exec-ingest:
          pvcMount:
          - constant: claim
            mountPath: /volume
        exec-statistics:
          pvcMount:
          - constant: claim
            mountPath: /volume
        exec-schema:
          pvcMount:
          - constant: claim
            mountPath: /volume
        exec-checks:
          pvcMount:
          - constant: claim
            mountPath: /volume
        exec-slots:
          pvcMount:
          - constant: claim
            mountPath: /volume
        exec-train:
          pvcMount:
          - constant: claim
            mountPath: /volume
        exec-evaluate:
          pvcMount:
          - constant: claim
            mountPath: /volume
        exec-commit:
          pvcMount:
          - constant: claim
            mountPath: /volume
