components:
  Checks:
    executorLabel: Checks_executor
    inputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: "title: tfx.Examples\ntype: object\nproperties:\n  span:\n\
              \    type: integer\n    description: Span for an artifact.\n  version:\n\
              \    type: integer\n    description: Version for an artifact.\n  split_names:\n\
              \    type: string\n    description: JSON-encoded list of splits for\
              \ an artifact. Empty string means artifact has no split.\n"
        plan:
          artifactType:
            instanceSchema: 'title: tfx.File

              type: object

              '
        statistics:
          artifactType:
            instanceSchema: "title: tfx.ExampleStatistics\ntype: object\nproperties:\n\
              \  span:\n    type: integer\n    description: Span for an artifact.\n\
              \  split_names:\n    type: string\n    description: JSON-encoded list\
              \ of splits for an artifact. Empty string means artifact has no split.\n"
      parameters:
        config:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        anomalies:
          artifactType:
            instanceSchema: "title: tfx.ExampleAnomalies\ntype: object\nproperties:\n\
              \  span:\n    type: integer\n    description: Span for an artifact.\n\
              \  split_names:\n    type: string\n    description: JSON-encoded list\
              \ of splits for an artifact. Empty string means artifact has no split.\n"
  Commit:
    executorLabel: Commit_executor
    inputDefinitions:
      artifacts:
        anomalies:
          artifactType:
            instanceSchema: "title: tfx.ExampleAnomalies\ntype: object\nproperties:\n\
              \  span:\n    type: integer\n    description: Span for an artifact.\n\
              \  split_names:\n    type: string\n    description: JSON-encoded list\
              \ of splits for an artifact. Empty string means artifact has no split.\n"
        evaluation:
          artifactType:
            instanceSchema: 'title: tfx.ModelEvaluation

              type: object

              '
        examples:
          artifactType:
            instanceSchema: "title: tfx.Examples\ntype: object\nproperties:\n  span:\n\
              \    type: integer\n    description: Span for an artifact.\n  version:\n\
              \    type: integer\n    description: Version for an artifact.\n  split_names:\n\
              \    type: string\n    description: JSON-encoded list of splits for\
              \ an artifact. Empty string means artifact has no split.\n"
        model:
          artifactType:
            instanceSchema: 'title: tfx.Model

              type: object

              '
        model_run:
          artifactType:
            instanceSchema: 'title: tfx.ModelRun

              type: object

              '
        plan:
          artifactType:
            instanceSchema: 'title: tfx.File

              type: object

              '
        schema:
          artifactType:
            instanceSchema: 'title: tfx.Schema

              type: object

              '
        statistics:
          artifactType:
            instanceSchema: "title: tfx.ExampleStatistics\ntype: object\nproperties:\n\
              \  span:\n    type: integer\n    description: Span for an artifact.\n\
              \  split_names:\n    type: string\n    description: JSON-encoded list\
              \ of splits for an artifact. Empty string means artifact has no split.\n"
        transform_graph:
          artifactType:
            instanceSchema: 'title: tfx.TransformGraph

              type: object

              '
      parameters:
        job:
          parameterType: STRING
        root:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        record:
          artifactType:
            instanceSchema: 'title: tfx.File

              type: object

              '
  Evaluator:
    executorLabel: Evaluator_executor
    inputDefinitions:
      artifacts:
        anchor_model:
          artifactType:
            instanceSchema: 'title: tfx.Model

              type: object

              '
        baseline_model:
          artifactType:
            instanceSchema: 'title: tfx.Model

              type: object

              '
        examples:
          artifactType:
            instanceSchema: "title: tfx.Examples\ntype: object\nproperties:\n  span:\n\
              \    type: integer\n    description: Span for an artifact.\n  version:\n\
              \    type: integer\n    description: Version for an artifact.\n  split_names:\n\
              \    type: string\n    description: JSON-encoded list of splits for\
              \ an artifact. Empty string means artifact has no split.\n"
        model:
          artifactType:
            instanceSchema: 'title: tfx.Model

              type: object

              '
      parameters:
        gate:
          parameterType: STRING
        slices:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        blessing:
          artifactType:
            instanceSchema: 'title: tfx.ModelBlessing

              type: object

              '
        evaluation:
          artifactType:
            instanceSchema: 'title: tfx.ModelEvaluation

              type: object

              '
  ExampleGen:
    executorLabel: ExampleGen_executor
    inputDefinitions:
      artifacts:
        plan:
          artifactType:
            instanceSchema: 'title: tfx.File

              type: object

              '
      parameters:
        data:
          parameterType: STRING
        folder:
          parameterType: STRING
        model:
          parameterType: STRING
        slices:
          parameterType: STRING
        tf_examples:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: "title: tfx.Examples\ntype: object\nproperties:\n  span:\n\
              \    type: integer\n    description: Span for an artifact.\n  version:\n\
              \    type: integer\n    description: Version for an artifact.\n  split_names:\n\
              \    type: string\n    description: JSON-encoded list of splits for\
              \ an artifact. Empty string means artifact has no split.\n"
  Plan:
    executorLabel: Plan_executor
    inputDefinitions:
      parameters:
        folder:
          parameterType: STRING
        job:
          parameterType: STRING
        root:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        anchor:
          artifactType:
            instanceSchema: 'title: tfx.Model

              type: object

              '
        champion:
          artifactType:
            instanceSchema: 'title: tfx.Model

              type: object

              '
        plan:
          artifactType:
            instanceSchema: 'title: tfx.File

              type: object

              '
  SchemaGen:
    executorLabel: SchemaGen_executor
    inputDefinitions:
      artifacts:
        statistics:
          artifactType:
            instanceSchema: "title: tfx.ExampleStatistics\ntype: object\nproperties:\n\
              \  span:\n    type: integer\n    description: Span for an artifact.\n\
              \  split_names:\n    type: string\n    description: JSON-encoded list\
              \ of splits for an artifact. Empty string means artifact has no split.\n"
      parameters:
        exclude_splits:
          parameterType: STRING
        infer_feature_shape:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        schema:
          artifactType:
            instanceSchema: 'title: tfx.Schema

              type: object

              '
  Slots:
    executorLabel: Slots_executor
    inputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: "title: tfx.Examples\ntype: object\nproperties:\n  span:\n\
              \    type: integer\n    description: Span for an artifact.\n  version:\n\
              \    type: integer\n    description: Version for an artifact.\n  split_names:\n\
              \    type: string\n    description: JSON-encoded list of splits for\
              \ an artifact. Empty string means artifact has no split.\n"
        schema:
          artifactType:
            instanceSchema: 'title: tfx.Schema

              type: object

              '
      parameters:
        gated:
          parameterType: STRING
        model:
          parameterType: STRING
        types:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        transform_graph:
          artifactType:
            instanceSchema: 'title: tfx.TransformGraph

              type: object

              '
        transformed_examples:
          artifactType:
            instanceSchema: "title: tfx.Examples\ntype: object\nproperties:\n  span:\n\
              \    type: integer\n    description: Span for an artifact.\n  version:\n\
              \    type: integer\n    description: Version for an artifact.\n  split_names:\n\
              \    type: string\n    description: JSON-encoded list of splits for\
              \ an artifact. Empty string means artifact has no split.\n"
  StatisticsGen:
    executorLabel: StatisticsGen_executor
    inputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: "title: tfx.Examples\ntype: object\nproperties:\n  span:\n\
              \    type: integer\n    description: Span for an artifact.\n  version:\n\
              \    type: integer\n    description: Version for an artifact.\n  split_names:\n\
              \    type: string\n    description: JSON-encoded list of splits for\
              \ an artifact. Empty string means artifact has no split.\n"
      parameters:
        exclude_splits:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        statistics:
          artifactType:
            instanceSchema: "title: tfx.ExampleStatistics\ntype: object\nproperties:\n\
              \  span:\n    type: integer\n    description: Span for an artifact.\n\
              \  split_names:\n    type: string\n    description: JSON-encoded list\
              \ of splits for an artifact. Empty string means artifact has no split.\n"
  Trainer:
    executorLabel: Trainer_executor
    inputDefinitions:
      artifacts:
        base_model:
          artifactType:
            instanceSchema: 'title: tfx.Model

              type: object

              '
        examples:
          artifactType:
            instanceSchema: "title: tfx.Examples\ntype: object\nproperties:\n  span:\n\
              \    type: integer\n    description: Span for an artifact.\n  version:\n\
              \    type: integer\n    description: Version for an artifact.\n  split_names:\n\
              \    type: string\n    description: JSON-encoded list of splits for\
              \ an artifact. Empty string means artifact has no split.\n"
        transform_graph:
          artifactType:
            instanceSchema: 'title: tfx.TransformGraph

              type: object

              '
      parameters:
        custom_config:
          parameterType: STRING
        eval_args:
          parameterType: STRING
        run_fn:
          parameterType: STRING
        train_args:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            instanceSchema: 'title: tfx.Model

              type: object

              '
        model_run:
          artifactType:
            instanceSchema: 'title: tfx.ModelRun

              type: object

              '
deploymentSpec:
  executors:
    Checks_executor:
      container:
        args:
        - --executor_class_path
        - refit_components.checks.component.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"artifacts\": {\n    \"examples\": {\n      \"artifactType\": {\n\
          \        \"instanceSchema\": \"title: tfx.Examples\\ntype: object\\nproperties:\\\
          n  span:\\n    type: integer\\n    description: Span for an artifact.\\\
          n  version:\\n    type: integer\\n    description: Version for an artifact.\\\
          n  split_names:\\n    type: string\\n    description: JSON-encoded list\
          \ of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    },\n    \"plan\": {\n      \"artifactType\": {\n     \
          \   \"instanceSchema\": \"title: tfx.File\\ntype: object\\n\"\n      }\n\
          \    },\n    \"statistics\": {\n      \"artifactType\": {\n        \"instanceSchema\"\
          : \"title: tfx.ExampleStatistics\\ntype: object\\nproperties:\\n  span:\\\
          n    type: integer\\n    description: Span for an artifact.\\n  split_names:\\\
          n    type: string\\n    description: JSON-encoded list of splits for an\
          \ artifact. Empty string means artifact has no split.\\n\"\n      }\n  \
          \  }\n  },\n  \"parameters\": {\n    \"config\": {\n      \"parameterType\"\
          : \"STRING\"\n    }\n  }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
    Commit_executor:
      container:
        args:
        - --executor_class_path
        - refit_pipelines.commit_step.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"artifacts\": {\n    \"anomalies\": {\n      \"artifactType\": {\n\
          \        \"instanceSchema\": \"title: tfx.ExampleAnomalies\\ntype: object\\\
          nproperties:\\n  span:\\n    type: integer\\n    description: Span for an\
          \ artifact.\\n  split_names:\\n    type: string\\n    description: JSON-encoded\
          \ list of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    },\n    \"evaluation\": {\n      \"artifactType\": {\n\
          \        \"instanceSchema\": \"title: tfx.ModelEvaluation\\ntype: object\\\
          n\"\n      }\n    },\n    \"examples\": {\n      \"artifactType\": {\n \
          \       \"instanceSchema\": \"title: tfx.Examples\\ntype: object\\nproperties:\\\
          n  span:\\n    type: integer\\n    description: Span for an artifact.\\\
          n  version:\\n    type: integer\\n    description: Version for an artifact.\\\
          n  split_names:\\n    type: string\\n    description: JSON-encoded list\
          \ of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    },\n    \"model\": {\n      \"artifactType\": {\n    \
          \    \"instanceSchema\": \"title: tfx.Model\\ntype: object\\n\"\n      }\n\
          \    },\n    \"model_run\": {\n      \"artifactType\": {\n        \"instanceSchema\"\
          : \"title: tfx.ModelRun\\ntype: object\\n\"\n      }\n    },\n    \"plan\"\
          : {\n      \"artifactType\": {\n        \"instanceSchema\": \"title: tfx.File\\\
          ntype: object\\n\"\n      }\n    },\n    \"schema\": {\n      \"artifactType\"\
          : {\n        \"instanceSchema\": \"title: tfx.Schema\\ntype: object\\n\"\
          \n      }\n    },\n    \"statistics\": {\n      \"artifactType\": {\n  \
          \      \"instanceSchema\": \"title: tfx.ExampleStatistics\\ntype: object\\\
          nproperties:\\n  span:\\n    type: integer\\n    description: Span for an\
          \ artifact.\\n  split_names:\\n    type: string\\n    description: JSON-encoded\
          \ list of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    },\n    \"transform_graph\": {\n      \"artifactType\"\
          : {\n        \"instanceSchema\": \"title: tfx.TransformGraph\\ntype: object\\\
          n\"\n      }\n    }\n  },\n  \"parameters\": {\n    \"job\": {\n      \"\
          parameterType\": \"STRING\"\n    },\n    \"root\": {\n      \"parameterType\"\
          : \"STRING\"\n    }\n  }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
    Evaluator_executor:
      container:
        args:
        - --executor_class_path
        - refit_components.evaluation.component.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"artifacts\": {\n    \"anchor_model\": {\n      \"artifactType\"\
          : {\n        \"instanceSchema\": \"title: tfx.Model\\ntype: object\\n\"\n\
          \      }\n    },\n    \"baseline_model\": {\n      \"artifactType\": {\n\
          \        \"instanceSchema\": \"title: tfx.Model\\ntype: object\\n\"\n  \
          \    }\n    },\n    \"examples\": {\n      \"artifactType\": {\n       \
          \ \"instanceSchema\": \"title: tfx.Examples\\ntype: object\\nproperties:\\\
          n  span:\\n    type: integer\\n    description: Span for an artifact.\\\
          n  version:\\n    type: integer\\n    description: Version for an artifact.\\\
          n  split_names:\\n    type: string\\n    description: JSON-encoded list\
          \ of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    },\n    \"model\": {\n      \"artifactType\": {\n    \
          \    \"instanceSchema\": \"title: tfx.Model\\ntype: object\\n\"\n      }\n\
          \    }\n  },\n  \"parameters\": {\n    \"gate\": {\n      \"parameterType\"\
          : \"STRING\"\n    },\n    \"slices\": {\n      \"parameterType\": \"STRING\"\
          \n    }\n  }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
    ExampleGen_executor:
      container:
        args:
        - --executor_class_path
        - refit_components.example_gen.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"artifacts\": {\n    \"plan\": {\n      \"artifactType\": {\n   \
          \     \"instanceSchema\": \"title: tfx.File\\ntype: object\\n\"\n      }\n\
          \    }\n  },\n  \"parameters\": {\n    \"data\": {\n      \"parameterType\"\
          : \"STRING\"\n    },\n    \"folder\": {\n      \"parameterType\": \"STRING\"\
          \n    },\n    \"model\": {\n      \"parameterType\": \"STRING\"\n    },\n\
          \    \"slices\": {\n      \"parameterType\": \"STRING\"\n    },\n    \"\
          tf_examples\": {\n      \"parameterType\": \"NUMBER_INTEGER\"\n    }\n \
          \ }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
    Plan_executor:
      container:
        args:
        - --executor_class_path
        - refit_pipelines.plan_step.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"parameters\": {\n    \"folder\": {\n      \"parameterType\": \"\
          STRING\"\n    },\n    \"job\": {\n      \"parameterType\": \"STRING\"\n\
          \    },\n    \"root\": {\n      \"parameterType\": \"STRING\"\n    }\n \
          \ }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
    SchemaGen_executor:
      container:
        args:
        - --executor_class_path
        - refit_components.stock.SchemaExecutor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"artifacts\": {\n    \"statistics\": {\n      \"artifactType\": {\n\
          \        \"instanceSchema\": \"title: tfx.ExampleStatistics\\ntype: object\\\
          nproperties:\\n  span:\\n    type: integer\\n    description: Span for an\
          \ artifact.\\n  split_names:\\n    type: string\\n    description: JSON-encoded\
          \ list of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    }\n  },\n  \"parameters\": {\n    \"exclude_splits\":\
          \ {\n      \"parameterType\": \"STRING\"\n    },\n    \"infer_feature_shape\"\
          : {\n      \"parameterType\": \"NUMBER_INTEGER\"\n    }\n  }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
    Slots_executor:
      container:
        args:
        - --executor_class_path
        - refit_components.slots.component.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"artifacts\": {\n    \"examples\": {\n      \"artifactType\": {\n\
          \        \"instanceSchema\": \"title: tfx.Examples\\ntype: object\\nproperties:\\\
          n  span:\\n    type: integer\\n    description: Span for an artifact.\\\
          n  version:\\n    type: integer\\n    description: Version for an artifact.\\\
          n  split_names:\\n    type: string\\n    description: JSON-encoded list\
          \ of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    },\n    \"schema\": {\n      \"artifactType\": {\n   \
          \     \"instanceSchema\": \"title: tfx.Schema\\ntype: object\\n\"\n    \
          \  }\n    }\n  },\n  \"parameters\": {\n    \"gated\": {\n      \"parameterType\"\
          : \"STRING\"\n    },\n    \"model\": {\n      \"parameterType\": \"STRING\"\
          \n    },\n    \"types\": {\n      \"parameterType\": \"STRING\"\n    }\n\
          \  }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
    StatisticsGen_executor:
      container:
        args:
        - --executor_class_path
        - refit_components.statistics.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"artifacts\": {\n    \"examples\": {\n      \"artifactType\": {\n\
          \        \"instanceSchema\": \"title: tfx.Examples\\ntype: object\\nproperties:\\\
          n  span:\\n    type: integer\\n    description: Span for an artifact.\\\
          n  version:\\n    type: integer\\n    description: Version for an artifact.\\\
          n  split_names:\\n    type: string\\n    description: JSON-encoded list\
          \ of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    }\n  },\n  \"parameters\": {\n    \"exclude_splits\":\
          \ {\n      \"parameterType\": \"STRING\"\n    }\n  }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
    Trainer_executor:
      container:
        args:
        - --executor_class_path
        - refit_components.stock.TrainerExecutor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - "{\n  \"artifacts\": {\n    \"base_model\": {\n      \"artifactType\": {\n\
          \        \"instanceSchema\": \"title: tfx.Model\\ntype: object\\n\"\n  \
          \    }\n    },\n    \"examples\": {\n      \"artifactType\": {\n       \
          \ \"instanceSchema\": \"title: tfx.Examples\\ntype: object\\nproperties:\\\
          n  span:\\n    type: integer\\n    description: Span for an artifact.\\\
          n  version:\\n    type: integer\\n    description: Version for an artifact.\\\
          n  split_names:\\n    type: string\\n    description: JSON-encoded list\
          \ of splits for an artifact. Empty string means artifact has no split.\\\
          n\"\n      }\n    },\n    \"transform_graph\": {\n      \"artifactType\"\
          : {\n        \"instanceSchema\": \"title: tfx.TransformGraph\\ntype: object\\\
          n\"\n      }\n    }\n  },\n  \"parameters\": {\n    \"custom_config\": {\n\
          \      \"parameterType\": \"STRING\"\n    },\n    \"eval_args\": {\n   \
          \   \"parameterType\": \"STRING\"\n    },\n    \"run_fn\": {\n      \"parameterType\"\
          : \"STRING\"\n    },\n    \"train_args\": {\n      \"parameterType\": \"\
          STRING\"\n    }\n  }\n}"
        - --runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner
        - --sdk_container_image=unused
        command:
        - python3
        - -m
        - refit_pipelines.kubeflow.vertex_step
        env: []
        image: refit:1
        resources:
          cpuLimit: 1.0
          memoryLimit: 4.294967296
pipelineInfo:
  name: job
root:
  dag:
    tasks:
      Checks:
        componentRef:
          name: Checks
        dependentTasks:
        - ExampleGen
        - Plan
        - SchemaGen
        - StatisticsGen
        inputs:
          artifacts:
            examples:
              taskOutputArtifact:
                outputArtifactKey: examples
                producerTask: ExampleGen
            plan:
              taskOutputArtifact:
                outputArtifactKey: plan
                producerTask: Plan
            statistics:
              taskOutputArtifact:
                outputArtifactKey: statistics
                producerTask: StatisticsGen
          parameters:
            config:
              runtimeValue:
                constant: '{"drift":0.15,"gaps":0.1,"row_count":0.4,"max_age":null,"fail_on":[]}'
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: Checks
      Commit:
        componentRef:
          name: Commit
        dependentTasks:
        - Checks
        - Evaluator
        - ExampleGen
        - Plan
        - SchemaGen
        - Slots
        - StatisticsGen
        - Trainer
        inputs:
          artifacts:
            anomalies:
              taskOutputArtifact:
                outputArtifactKey: anomalies
                producerTask: Checks
            evaluation:
              taskOutputArtifact:
                outputArtifactKey: evaluation
                producerTask: Evaluator
            examples:
              taskOutputArtifact:
                outputArtifactKey: examples
                producerTask: ExampleGen
            model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: Trainer
            model_run:
              taskOutputArtifact:
                outputArtifactKey: model_run
                producerTask: Trainer
            plan:
              taskOutputArtifact:
                outputArtifactKey: plan
                producerTask: Plan
            schema:
              taskOutputArtifact:
                outputArtifactKey: schema
                producerTask: SchemaGen
            statistics:
              taskOutputArtifact:
                outputArtifactKey: statistics
                producerTask: StatisticsGen
            transform_graph:
              taskOutputArtifact:
                outputArtifactKey: transform_graph
                producerTask: Slots
          parameters:
            job:
              runtimeValue:
                constant: '{"name": "job", "data": {"train": [{"path": ["day-{SPAN}.csv"]}],
                  "types": {"size": {"type": "vector", "separator": null}, "tags":
                  {"type": "list", "separator": "|"}, "topics": {"type": "weighted",
                  "separator": "|"}}}, "model": {"kind": "gbdt", "label": "returned",
                  "exclude": ["Order"], "trees": 20, "max_depth": 3, "learning_rate":
                  0.3, "early_stopping": false}, "slices": ["Region"], "notify": {}}'
            root:
              componentInputParameter: root
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: Commit
      Evaluator:
        componentRef:
          name: Evaluator
        dependentTasks:
        - ExampleGen
        - Plan
        - Trainer
        inputs:
          artifacts:
            anchor_model:
              taskOutputArtifact:
                outputArtifactKey: anchor
                producerTask: Plan
            baseline_model:
              taskOutputArtifact:
                outputArtifactKey: champion
                producerTask: Plan
            examples:
              taskOutputArtifact:
                outputArtifactKey: examples
                producerTask: ExampleGen
            model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: Trainer
          parameters:
            gate:
              runtimeValue:
                constant: '{}'
            slices:
              runtimeValue:
                constant: '["Region"]'
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: Evaluator
      ExampleGen:
        componentRef:
          name: ExampleGen
        dependentTasks:
        - Plan
        inputs:
          artifacts:
            plan:
              taskOutputArtifact:
                outputArtifactKey: plan
                producerTask: Plan
          parameters:
            data:
              runtimeValue:
                constant: '{"train":[{"path":["day-{SPAN}.csv"]}],"types":{"size":{"type":"vector","separator":null},"tags":{"type":"list","separator":"|"},"topics":{"type":"weighted","separator":"|"}}}'
            folder:
              runtimeValue:
                constant: .
            model:
              runtimeValue:
                constant: '{"kind": "gbdt", "label": "returned", "exclude": ["Order"],
                  "trees": 20, "max_depth": 3, "learning_rate": 0.3, "early_stopping":
                  false}'
            slices:
              runtimeValue:
                constant: '["Region"]'
            tf_examples:
              runtimeValue:
                constant: 0.0
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: ExampleGen
      Plan:
        componentRef:
          name: Plan
        inputs:
          parameters:
            folder:
              runtimeValue:
                constant: /volume
            job:
              runtimeValue:
                constant: '{"name": "job", "data": {"train": [{"path": ["day-{SPAN}.csv"]}],
                  "types": {"size": {"type": "vector", "separator": null}, "tags":
                  {"type": "list", "separator": "|"}, "topics": {"type": "weighted",
                  "separator": "|"}}}, "model": {"kind": "gbdt", "label": "returned",
                  "exclude": ["Order"], "trees": 20, "max_depth": 3, "learning_rate":
                  0.3, "early_stopping": false}, "slices": ["Region"]}'
            root:
              componentInputParameter: root
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: Plan
      SchemaGen:
        componentRef:
          name: SchemaGen
        dependentTasks:
        - StatisticsGen
        inputs:
          artifacts:
            statistics:
              taskOutputArtifact:
                outputArtifactKey: statistics
                producerTask: StatisticsGen
          parameters:
            exclude_splits:
              runtimeValue:
                constant: '[]'
            infer_feature_shape:
              runtimeValue:
                constant: 0.0
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: SchemaGen
      Slots:
        componentRef:
          name: Slots
        dependentTasks:
        - Checks
        - ExampleGen
        - SchemaGen
        inputs:
          artifacts:
            examples:
              taskOutputArtifact:
                outputArtifactKey: examples
                producerTask: ExampleGen
            schema:
              taskOutputArtifact:
                outputArtifactKey: schema
                producerTask: SchemaGen
          parameters:
            gated:
              runtimeValue:
                constant: '[]'
            model:
              runtimeValue:
                constant: '{"kind": "gbdt", "label": "returned", "exclude": ["Order"],
                  "trees": 20, "max_depth": 3, "learning_rate": 0.3, "early_stopping":
                  false}'
            types:
              runtimeValue:
                constant: '{}'
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: Slots
      StatisticsGen:
        componentRef:
          name: StatisticsGen
        dependentTasks:
        - ExampleGen
        inputs:
          artifacts:
            examples:
              taskOutputArtifact:
                outputArtifactKey: examples
                producerTask: ExampleGen
          parameters:
            exclude_splits:
              runtimeValue:
                constant: '[]'
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: StatisticsGen
      Trainer:
        componentRef:
          name: Trainer
        dependentTasks:
        - Plan
        - Slots
        inputs:
          artifacts:
            base_model:
              taskOutputArtifact:
                outputArtifactKey: champion
                producerTask: Plan
            examples:
              taskOutputArtifact:
                outputArtifactKey: transformed_examples
                producerTask: Slots
            transform_graph:
              taskOutputArtifact:
                outputArtifactKey: transform_graph
                producerTask: Slots
          parameters:
            custom_config:
              runtimeValue:
                constant: '{"checkpoint_dir": "/tmp/checkpoints"}'
            eval_args:
              runtimeValue:
                constant: "{\n  \"splits\": [\n    \"validation\"\n  ]\n}"
            run_fn:
              runtimeValue:
                constant: refit_components.trainers.gbdt.run_fn
            train_args:
              runtimeValue:
                constant: '{}'
        retryPolicy:
          maxRetryCount: 1
        taskInfo:
          name: Trainer
  inputDefinitions:
    parameters:
      root:
        defaultValue: /volume/.refit
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: tfx-1.16.0
