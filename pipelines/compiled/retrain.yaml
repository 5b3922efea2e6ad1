# PIPELINE DEFINITION
# Name: penwatch-retrain
# Description: Train on a site's verdicts or a dataset, set @challenger, and promote if asked and better.
# Inputs:
#    architecture: str [Default: '']
#    classes: list [Default: []]
#    dataset: str [Default: '']
#    epochs: int [Default: 0.0]
#    gpus: int [Default: 1.0]
#    minutes: float [Default: 0.0]
#    name: str [Default: 'mounting']
#    pretrained: bool [Default: True]
#    promote: bool [Default: False]
#    recipe: str [Default: '']
#    site: str [Default: '']
#    species: str [Default: '']
#    start_from: str [Default: '']
#    tolerance: float [Default: 0.0]
#    width: int [Default: 0.0]
components:
  comp-challenge:
    executorLabel: exec-challenge
    inputDefinitions:
      parameters:
        classes:
          parameterType: LIST
        name:
          parameterType: STRING
        promote:
          parameterType: BOOLEAN
        tolerance:
          parameterType: NUMBER_DOUBLE
        version:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        counts:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-check-dataset:
    executorLabel: exec-check-dataset
    inputDefinitions:
      parameters:
        classes:
          parameterType: LIST
        dataset:
          parameterType: STRING
        name:
          parameterType: STRING
        site:
          parameterType: STRING
        species:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        counts:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      parameters:
        classes:
          parameterType: LIST
        dataset:
          parameterType: STRING
        name:
          parameterType: STRING
        version:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        counts:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-exit-handler-1:
    dag:
      tasks:
        challenge:
          cachingOptions: {}
          componentRef:
            name: comp-challenge
          dependentTasks:
          - evaluate
          - train
          inputs:
            parameters:
              classes:
                componentInputParameter: pipelinechannel--classes
              name:
                componentInputParameter: pipelinechannel--name
              promote:
                componentInputParameter: pipelinechannel--promote
              tolerance:
                componentInputParameter: pipelinechannel--tolerance
              version:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: train
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 43200s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: challenge
        check-dataset:
          cachingOptions: {}
          componentRef:
            name: comp-check-dataset
          inputs:
            parameters:
              classes:
                componentInputParameter: pipelinechannel--classes
              dataset:
                componentInputParameter: pipelinechannel--dataset
              name:
                componentInputParameter: pipelinechannel--name
              site:
                componentInputParameter: pipelinechannel--site
              species:
                componentInputParameter: pipelinechannel--species
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 75600s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: check-dataset
        evaluate:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate
          dependentTasks:
          - check-dataset
          - train
          inputs:
            parameters:
              classes:
                componentInputParameter: pipelinechannel--classes
              dataset:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: check-dataset
              name:
                componentInputParameter: pipelinechannel--name
              version:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: train
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 43200s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: evaluate
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train
          dependentTasks:
          - check-dataset
          inputs:
            parameters:
              accelerator_count:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
              architecture:
                componentInputParameter: pipelinechannel--architecture
              classes:
                componentInputParameter: pipelinechannel--classes
              dataset:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: check-dataset
              epochs:
                componentInputParameter: pipelinechannel--epochs
              gpus:
                componentInputParameter: pipelinechannel--gpus
              minutes:
                componentInputParameter: pipelinechannel--minutes
              name:
                componentInputParameter: pipelinechannel--name
              pipelinechannel--gpus:
                componentInputParameter: pipelinechannel--gpus
              pretrained:
                componentInputParameter: pipelinechannel--pretrained
              recipe:
                componentInputParameter: pipelinechannel--recipe
              site:
                componentInputParameter: pipelinechannel--site
              species:
                componentInputParameter: pipelinechannel--species
              start_from:
                componentInputParameter: pipelinechannel--start_from
              width:
                componentInputParameter: pipelinechannel--width
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 180000s
            maxRetryCount: 1
            policy: POLICY_ALWAYS
          taskInfo:
            name: train
    inputDefinitions:
      parameters:
        pipelinechannel--architecture:
          parameterType: STRING
        pipelinechannel--classes:
          parameterType: LIST
        pipelinechannel--dataset:
          parameterType: STRING
        pipelinechannel--epochs:
          parameterType: NUMBER_INTEGER
        pipelinechannel--gpus:
          parameterType: NUMBER_INTEGER
        pipelinechannel--minutes:
          parameterType: NUMBER_DOUBLE
        pipelinechannel--name:
          parameterType: STRING
        pipelinechannel--pretrained:
          parameterType: BOOLEAN
        pipelinechannel--promote:
          parameterType: BOOLEAN
        pipelinechannel--recipe:
          parameterType: STRING
        pipelinechannel--site:
          parameterType: STRING
        pipelinechannel--species:
          parameterType: STRING
        pipelinechannel--start_from:
          parameterType: STRING
        pipelinechannel--tolerance:
          parameterType: NUMBER_DOUBLE
        pipelinechannel--width:
          parameterType: NUMBER_INTEGER
  comp-report-outcome:
    executorLabel: exec-report-outcome
    inputDefinitions:
      parameters:
        pipeline:
          parameterType: STRING
        status:
          isOptional: true
          parameterType: TASK_FINAL_STATUS
        subject:
          parameterType: STRING
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        architecture:
          parameterType: STRING
        classes:
          parameterType: LIST
        dataset:
          parameterType: STRING
        epochs:
          parameterType: NUMBER_INTEGER
        gpus:
          parameterType: NUMBER_INTEGER
        minutes:
          parameterType: NUMBER_DOUBLE
        name:
          parameterType: STRING
        pretrained:
          parameterType: BOOLEAN
        recipe:
          parameterType: STRING
        site:
          parameterType: STRING
        species:
          parameterType: STRING
        start_from:
          parameterType: STRING
        width:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        counts:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: NUMBER_INTEGER
deploymentSpec:
  executors:
    exec-challenge:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - challenge
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef challenge(\n    name: str,\n    version: int,\n    classes: list,\n\
          \    promote: bool,\n    tolerance: float,\n    counts: Output[Metrics],\n\
          \    summary: Output[Markdown],\n) -> str:\n    \"\"\"Set @challenger and,\
          \ if `promote` is set, promote it unless it regresses.\"\"\"\n    from penwatch.kube\
          \ import retraining, step_result\n\n    with step_result.exit_on_error():\n\
          \        result = retraining.challenge_champion(name, int(version), classes,\
          \ promote, tolerance)\n        return result.write_artifacts(counts, summary)\n\
          \n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuRequest: '2'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-check-dataset:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - check_dataset
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef check_dataset(\n    dataset: str,\n    site: str,\n    classes:\
          \ list,\n    name: str,\n    species: str,\n    counts: Output[Metrics],\n\
          \    summary: Output[Markdown],\n) -> str:\n    \"\"\"Validate the dataset,\
          \ building it from a site's verdicts unless one is given.\"\"\"\n    from\
          \ penwatch.kube import retraining, step_result\n\n    with step_result.exit_on_error():\n\
          \        result = retraining.check_dataset(dataset, site, classes, name,\
          \ species)\n        return result.write_artifacts(counts, summary)\n\n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 1.0
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: '1'
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(\n    name: str,\n    version: int,\n    dataset: str,\n\
          \    classes: list,\n    counts: Output[Metrics],\n    summary: Output[Markdown],\n\
          ) -> None:\n    \"\"\"Evaluate the new version on held-out images.\"\"\"\
          \n    from penwatch.kube import retraining, step_result\n\n    with step_result.exit_on_error():\n\
          \        result = retraining.evaluate_model(name, int(version), dataset,\
          \ classes)\n        result.write_artifacts(counts, summary)\n\n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuRequest: '2'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-report-outcome:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report_outcome
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report_outcome(pipeline: str, subject: str, status: PipelineTaskFinalStatus)\
          \ -> None:\n    \"\"\"Log the run's final status, and send alerts for new\
          \ heats, camera faults or a failure.\"\"\"\n    from penwatch.kube import\
          \ alerts, step_result\n\n    with step_result.exit_on_error():\n       \
          \ run_id = status.pipeline_job_resource_name\n        alerts.report_outcome(pipeline,\
          \ subject, status.state, run_id, status.error_message)\n\n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 0.1
          memoryLimit: 1.073741824
          memoryRequest: 1.073741824
          resourceCpuRequest: 100m
          resourceMemoryLimit: 1Gi
          resourceMemoryRequest: 1Gi
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(\n    dataset: str,\n    site: str,\n    name: str,\n \
          \   classes: list,\n    species: str,\n    architecture: str,\n    recipe:\
          \ str,\n    start_from: str,\n    pretrained: bool,\n    width: int,\n \
          \   epochs: int,\n    minutes: float,\n    gpus: int,\n    counts: Output[Metrics],\n\
          \    summary: Output[Markdown],\n) -> int:\n    \"\"\"Train a detector,\
          \ track it in MLflow and register it.\"\"\"\n    from penwatch.kube import\
          \ retraining, step_result\n\n    with step_result.exit_on_error():\n   \
          \     return retraining.train_model(\n            dataset,\n           \
          \ site=site,\n            name=name,\n            classes=classes,\n   \
          \         species=species,\n            architecture=architecture,\n   \
          \         recipe=recipe,\n            start_from=start_from,\n         \
          \   pretrained=pretrained,\n            width=int(width),\n            epochs=int(epochs),\n\
          \            minutes=minutes,\n            gpus=int(gpus),\n        ).write_artifacts(counts,\
          \ summary)\n\n"
        image: images.invalid/penwatch:cuda
        resources:
          accelerator:
            resourceCount: '{{$.inputs.parameters[''pipelinechannel--gpus'']}}'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuRequest: 3.0
          memoryLimit: 12.884901888
          memoryRequest: 12.884901888
          resourceCpuRequest: '3'
          resourceMemoryLimit: 12Gi
          resourceMemoryRequest: 12Gi
pipelineInfo:
  description: Train on a site's verdicts or a dataset, set @challenger, and promote
    if asked and better.
  name: penwatch-retrain
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--architecture:
              componentInputParameter: architecture
            pipelinechannel--classes:
              componentInputParameter: classes
            pipelinechannel--dataset:
              componentInputParameter: dataset
            pipelinechannel--epochs:
              componentInputParameter: epochs
            pipelinechannel--gpus:
              componentInputParameter: gpus
            pipelinechannel--minutes:
              componentInputParameter: minutes
            pipelinechannel--name:
              componentInputParameter: name
            pipelinechannel--pretrained:
              componentInputParameter: pretrained
            pipelinechannel--promote:
              componentInputParameter: promote
            pipelinechannel--recipe:
              componentInputParameter: recipe
            pipelinechannel--site:
              componentInputParameter: site
            pipelinechannel--species:
              componentInputParameter: species
            pipelinechannel--start_from:
              componentInputParameter: start_from
            pipelinechannel--tolerance:
              componentInputParameter: tolerance
            pipelinechannel--width:
              componentInputParameter: width
        taskInfo:
          name: retrain
      report-outcome:
        cachingOptions: {}
        componentRef:
          name: comp-report-outcome
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            pipeline:
              runtimeValue:
                constant: retrain
            status:
              taskFinalStatus:
                producerTask: exit-handler-1
            subject:
              componentInputParameter: name
        taskInfo:
          name: report-outcome
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
  inputDefinitions:
    parameters:
      architecture:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      classes:
        defaultValue: []
        isOptional: true
        parameterType: LIST
      dataset:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      epochs:
        defaultValue: 0.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      gpus:
        defaultValue: 1.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      minutes:
        defaultValue: 0.0
        isOptional: true
        parameterType: NUMBER_DOUBLE
      name:
        defaultValue: mounting
        isOptional: true
        parameterType: STRING
      pretrained:
        defaultValue: true
        isOptional: true
        parameterType: BOOLEAN
      promote:
        defaultValue: false
        isOptional: true
        parameterType: BOOLEAN
      recipe:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      site:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      species:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      start_from:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      tolerance:
        defaultValue: 0.0
        isOptional: true
        parameterType: NUMBER_DOUBLE
      width:
        defaultValue: 0.0
        isOptional: true
        parameterType: NUMBER_INTEGER
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-challenge:
          activeDeadlineSeconds: '10800'
          configMapAsEnv:
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: MLFLOW_TRACKING_URI
              envVar: MLFLOW_TRACKING_URI
            - configMapKey: AWS_DEFAULT_REGION
              envVar: AWS_DEFAULT_REGION
            optional: false
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: AWS_ENDPOINT_URL
              envVar: AWS_ENDPOINT_URL
            optional: true
          podMetadata:
            labels:
              app.kubernetes.io/name: penwatch-step
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: true
            secretName: penwatch-s3
            secretNameParameter:
              runtimeValue:
                constant: penwatch-s3
          securityContext:
            runAsGroup: '10001'
            runAsNonRoot: true
            runAsUser: '10001'
        exec-check-dataset:
          activeDeadlineSeconds: '21600'
          configMapAsEnv:
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: MLFLOW_TRACKING_URI
              envVar: MLFLOW_TRACKING_URI
            - configMapKey: AWS_DEFAULT_REGION
              envVar: AWS_DEFAULT_REGION
            optional: false
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: AWS_ENDPOINT_URL
              envVar: AWS_ENDPOINT_URL
            optional: true
          configMapAsVolume:
          - configMapName: penwatch-sites
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-sites
            mountPath: /etc/penwatch/sites
            optional: false
          podMetadata:
            labels:
              app.kubernetes.io/name: penwatch-step
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: true
            secretName: penwatch-s3
            secretNameParameter:
              runtimeValue:
                constant: penwatch-s3
          securityContext:
            runAsGroup: '10001'
            runAsNonRoot: true
            runAsUser: '10001'
        exec-evaluate:
          activeDeadlineSeconds: '10800'
          configMapAsEnv:
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: MLFLOW_TRACKING_URI
              envVar: MLFLOW_TRACKING_URI
            - configMapKey: AWS_DEFAULT_REGION
              envVar: AWS_DEFAULT_REGION
            optional: false
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: AWS_ENDPOINT_URL
              envVar: AWS_ENDPOINT_URL
            optional: true
          podMetadata:
            labels:
              app.kubernetes.io/name: penwatch-step
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: true
            secretName: penwatch-s3
            secretNameParameter:
              runtimeValue:
                constant: penwatch-s3
          securityContext:
            runAsGroup: '10001'
            runAsNonRoot: true
            runAsUser: '10001'
        exec-report-outcome:
          activeDeadlineSeconds: '1800'
          configMapAsEnv:
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: AWS_DEFAULT_REGION
              envVar: AWS_DEFAULT_REGION
            optional: true
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: AWS_ENDPOINT_URL
              envVar: AWS_ENDPOINT_URL
            optional: true
          configMapAsVolume:
          - configMapName: penwatch-sites
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-sites
            mountPath: /etc/penwatch/sites
            optional: true
          podMetadata:
            labels:
              app.kubernetes.io/name: penwatch-step
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: true
            secretName: penwatch-s3
            secretNameParameter:
              runtimeValue:
                constant: penwatch-s3
          - keyToEnv:
            - envVar: PENWATCH_NOTIFY_URLS
              secretKey: PENWATCH_NOTIFY_URLS
            - envVar: PENWATCH_SIGNER_ACCESS_KEY_ID
              secretKey: PENWATCH_SIGNER_ACCESS_KEY_ID
            - envVar: PENWATCH_SIGNER_SECRET_ACCESS_KEY
              secretKey: PENWATCH_SIGNER_SECRET_ACCESS_KEY
            - envVar: PENWATCH_SIGNER_ENDPOINT_URL
              secretKey: PENWATCH_SIGNER_ENDPOINT_URL
            optional: true
            secretName: penwatch-messages
            secretNameParameter:
              runtimeValue:
                constant: penwatch-messages
          securityContext:
            runAsGroup: '10001'
            runAsNonRoot: true
            runAsUser: '10001'
        exec-train:
          activeDeadlineSeconds: '86400'
          configMapAsEnv:
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: MLFLOW_TRACKING_URI
              envVar: MLFLOW_TRACKING_URI
            - configMapKey: AWS_DEFAULT_REGION
              envVar: AWS_DEFAULT_REGION
            optional: false
          - configMapName: penwatch-env
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-env
            keyToEnv:
            - configMapKey: AWS_ENDPOINT_URL
              envVar: AWS_ENDPOINT_URL
            optional: true
          configMapAsVolume:
          - configMapName: penwatch-sites
            configMapNameParameter:
              runtimeValue:
                constant: penwatch-sites
            mountPath: /etc/penwatch/sites
            optional: false
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 2Gi
            volumeName: shared-memory
          podMetadata:
            labels:
              app.kubernetes.io/name: penwatch-step
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: true
            secretName: penwatch-s3
            secretNameParameter:
              runtimeValue:
                constant: penwatch-s3
          securityContext:
            runAsGroup: '10001'
            runAsNonRoot: true
            runAsUser: '10001'
          tolerations:
          - effect: NoSchedule
            key: nvidia.com/gpu
            operator: Exists
          - effect: NoSchedule
            key: penwatch/workers
            operator: Exists
