# PIPELINE DEFINITION
# Name: penwatch-nightly
# Description: Publish a site's last finished day, changed days of the week before, and today if asked.
# Inputs:
#    detect_on: str [Default: 'cpu']
#    gpu_image: str [Default: 'images.invalid/penwatch:cuda']
#    image: str [Default: 'images.invalid/penwatch:cpu']
#    job_hours: float [Default: 8.0]
#    max_workers: int [Default: 4.0]
#    ray_address: str [Default: '']
#    scheduled_time: str [Default: '']
#    site: str
#    today: bool [Default: False]
components:
  comp-aggregate:
    executorLabel: exec-aggregate
    inputDefinitions:
      parameters:
        plans:
          parameterType: STRUCT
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
          parameterType: STRUCT
  comp-check-footage:
    executorLabel: exec-check-footage
    inputDefinitions:
      parameters:
        plans:
          parameterType: STRUCT
  comp-detect:
    executorLabel: exec-detect
    inputDefinitions:
      parameters:
        detect_on:
          parameterType: STRING
        gpu_image:
          parameterType: STRING
        image:
          parameterType: STRING
        job_hours:
          parameterType: NUMBER_DOUBLE
        max_workers:
          parameterType: NUMBER_INTEGER
        plans:
          parameterType: STRUCT
        ray_address:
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
          parameterType: STRUCT
  comp-discover:
    executorLabel: exec-discover
    inputDefinitions:
      parameters:
        first_date:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        last_date:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        reprocess:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
        scheduled_time:
          defaultValue: ''
          isOptional: true
          parameterType: STRING
        site:
          parameterType: STRING
        today:
          defaultValue: false
          isOptional: true
          parameterType: BOOLEAN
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
          parameterType: STRUCT
  comp-exit-handler-1:
    dag:
      tasks:
        aggregate:
          cachingOptions: {}
          componentRef:
            name: comp-aggregate
          dependentTasks:
          - detect
          inputs:
            parameters:
              plans:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: detect
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 75600s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: aggregate
        check-footage:
          cachingOptions: {}
          componentRef:
            name: comp-check-footage
          dependentTasks:
          - report
          inputs:
            parameters:
              plans:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: report
          taskInfo:
            name: check-footage
        detect:
          cachingOptions: {}
          componentRef:
            name: comp-detect
          dependentTasks:
          - shard
          inputs:
            parameters:
              detect_on:
                componentInputParameter: pipelinechannel--detect_on
              gpu_image:
                componentInputParameter: pipelinechannel--gpu_image
              image:
                componentInputParameter: pipelinechannel--image
              job_hours:
                componentInputParameter: pipelinechannel--job_hours
              max_workers:
                componentInputParameter: pipelinechannel--max_workers
              plans:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: shard
              ray_address:
                componentInputParameter: pipelinechannel--ray_address
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 280800s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: detect
        discover:
          cachingOptions: {}
          componentRef:
            name: comp-discover
          inputs:
            parameters:
              scheduled_time:
                componentInputParameter: pipelinechannel--scheduled_time
              site:
                componentInputParameter: pipelinechannel--site
              today:
                componentInputParameter: pipelinechannel--today
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 32400s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: discover
        report:
          cachingOptions: {}
          componentRef:
            name: comp-report
          dependentTasks:
          - aggregate
          inputs:
            parameters:
              image:
                componentInputParameter: pipelinechannel--image
              job_hours:
                componentInputParameter: pipelinechannel--job_hours
              max_workers:
                componentInputParameter: pipelinechannel--max_workers
              plans:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: aggregate
              ray_address:
                componentInputParameter: pipelinechannel--ray_address
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 280800s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: report
        shard:
          cachingOptions: {}
          componentRef:
            name: comp-shard
          dependentTasks:
          - discover
          inputs:
            parameters:
              image:
                componentInputParameter: pipelinechannel--image
              job_hours:
                componentInputParameter: pipelinechannel--job_hours
              max_workers:
                componentInputParameter: pipelinechannel--max_workers
              plans:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: discover
              ray_address:
                componentInputParameter: pipelinechannel--ray_address
          retryPolicy:
            backoffDuration: 60s
            backoffFactor: 2.0
            backoffMaxDuration: 280800s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: shard
    inputDefinitions:
      parameters:
        pipelinechannel--detect_on:
          parameterType: STRING
        pipelinechannel--gpu_image:
          parameterType: STRING
        pipelinechannel--image:
          parameterType: STRING
        pipelinechannel--job_hours:
          parameterType: NUMBER_DOUBLE
        pipelinechannel--max_workers:
          parameterType: NUMBER_INTEGER
        pipelinechannel--ray_address:
          parameterType: STRING
        pipelinechannel--scheduled_time:
          parameterType: STRING
        pipelinechannel--site:
          parameterType: STRING
        pipelinechannel--today:
          parameterType: BOOLEAN
  comp-report:
    executorLabel: exec-report
    inputDefinitions:
      parameters:
        image:
          parameterType: STRING
        job_hours:
          parameterType: NUMBER_DOUBLE
        max_workers:
          parameterType: NUMBER_INTEGER
        plans:
          parameterType: STRUCT
        ray_address:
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
          parameterType: STRUCT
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
  comp-shard:
    executorLabel: exec-shard
    inputDefinitions:
      parameters:
        image:
          parameterType: STRING
        job_hours:
          parameterType: NUMBER_DOUBLE
        max_workers:
          parameterType: NUMBER_INTEGER
        plans:
          parameterType: STRUCT
        ray_address:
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
          parameterType: STRUCT
deploymentSpec:
  executors:
    exec-aggregate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - aggregate
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef aggregate(plans: dict, counts: Output[Metrics], summary: Output[Markdown])\
          \ -> dict:\n    \"\"\"Publish each day's tables, and record the days without\
          \ readable footage.\"\"\"\n    from penwatch.kube import step_result, steps\n\
          \n    with step_result.exit_on_error():\n        return steps.publish_days(plans).write_artifacts(counts,\
          \ summary)\n\n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 1.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-check-footage:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - check_footage
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef check_footage(plans: dict) -> None:\n    \"\"\"Fail the run if\
          \ a day failed, or had no readable footage.\"\"\"\n    from penwatch.kube\
          \ import step_result, steps\n\n    with step_result.exit_on_error():\n \
          \       steps.check_days(plans)\n\n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 0.1
          memoryLimit: 0.536870912
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryLimit: 512Mi
          resourceMemoryRequest: 512Mi
    exec-detect:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - detect
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef detect(\n    plans: dict,\n    detect_on: str,\n    max_workers:\
          \ int,\n    job_hours: float,\n    ray_address: str,\n    image: str,\n\
          \    gpu_image: str,\n    counts: Output[Metrics],\n    summary: Output[Markdown],\n\
          ) -> dict:\n    \"\"\"Scan the shards and confirm each trigger, on Ray's\
          \ CPU or GPU workers.\"\"\"\n    from penwatch.kube import step_result,\
          \ steps\n\n    with step_result.exit_on_error():\n        worker_image =\
          \ gpu_image if detect_on == \"gpu\" else image\n        ray = steps.RaySettings(worker_image,\
          \ detect_on, max_workers, job_hours, ray_address)\n        return steps.run_on_ray(\"\
          detect\", plans, ray).write_artifacts(counts, summary)\n\n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 0.5
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: 500m
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
    exec-discover:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - discover
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef discover(\n    site: str,\n    counts: Output[Metrics],\n   \
          \ summary: Output[Markdown],\n    scheduled_time: str = \"\",\n    first_date:\
          \ str = \"\",\n    last_date: str = \"\",\n    reprocess: bool = False,\n\
          \    today: bool = False,\n) -> dict:\n    \"\"\"List the archive, resolve\
          \ the model and write a plan for each day.\"\"\"\n    from penwatch.kube\
          \ import step_result, steps\n\n    with step_result.exit_on_error():\n \
          \       result = steps.discover_days(site, scheduled_time, first_date, last_date,\
          \ reprocess, today)\n        return result.write_artifacts(counts, summary)\n\
          \n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 0.5
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: 500m
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
    exec-report:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report(\n    plans: dict,\n    max_workers: int,\n    job_hours:\
          \ float,\n    ray_address: str,\n    image: str,\n    counts: Output[Metrics],\n\
          \    summary: Output[Markdown],\n) -> dict:\n    \"\"\"Write each day's\
          \ page, and encode pending clips on Ray's CPU workers.\"\"\"\n    from penwatch.kube\
          \ import step_result, steps\n\n    with step_result.exit_on_error():\n \
          \       ray = steps.RaySettings(image, \"cpu\", max_workers, job_hours,\
          \ ray_address)\n        return steps.run_on_ray(\"report\", plans, ray).write_artifacts(counts,\
          \ summary)\n\n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 0.5
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: 500m
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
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
    exec-shard:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - shard
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef shard(\n    plans: dict,\n    max_workers: int,\n    job_hours:\
          \ float,\n    ray_address: str,\n    image: str,\n    counts: Output[Metrics],\n\
          \    summary: Output[Markdown],\n) -> dict:\n    \"\"\"Decode the planned\
          \ recordings into frame shards, on Ray's CPU workers.\"\"\"\n    from penwatch.kube\
          \ import step_result, steps\n\n    with step_result.exit_on_error():\n \
          \       ray = steps.RaySettings(image, \"cpu\", max_workers, job_hours,\
          \ ray_address)\n        return steps.run_on_ray(\"shard\", plans, ray).write_artifacts(counts,\
          \ summary)\n\n"
        image: images.invalid/penwatch:cpu
        resources:
          cpuRequest: 0.5
          memoryLimit: 2.147483648
          memoryRequest: 2.147483648
          resourceCpuRequest: 500m
          resourceMemoryLimit: 2Gi
          resourceMemoryRequest: 2Gi
pipelineInfo:
  description: Publish a site's last finished day, changed days of the week before,
    and today if asked.
  name: penwatch-nightly
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--detect_on:
              componentInputParameter: detect_on
            pipelinechannel--gpu_image:
              componentInputParameter: gpu_image
            pipelinechannel--image:
              componentInputParameter: image
            pipelinechannel--job_hours:
              componentInputParameter: job_hours
            pipelinechannel--max_workers:
              componentInputParameter: max_workers
            pipelinechannel--ray_address:
              componentInputParameter: ray_address
            pipelinechannel--scheduled_time:
              componentInputParameter: scheduled_time
            pipelinechannel--site:
              componentInputParameter: site
            pipelinechannel--today:
              componentInputParameter: today
        taskInfo:
          name: nightly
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
                constant: nightly
            status:
              taskFinalStatus:
                producerTask: exit-handler-1
            subject:
              componentInputParameter: site
        taskInfo:
          name: report-outcome
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
  inputDefinitions:
    parameters:
      detect_on:
        defaultValue: cpu
        isOptional: true
        parameterType: STRING
      gpu_image:
        defaultValue: images.invalid/penwatch:cuda
        isOptional: true
        parameterType: STRING
      image:
        defaultValue: images.invalid/penwatch:cpu
        isOptional: true
        parameterType: STRING
      job_hours:
        defaultValue: 8.0
        isOptional: true
        parameterType: NUMBER_DOUBLE
      max_workers:
        defaultValue: 4.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      ray_address:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      scheduled_time:
        defaultValue: ''
        isOptional: true
        parameterType: STRING
      site:
        parameterType: STRING
      today:
        defaultValue: false
        isOptional: true
        parameterType: BOOLEAN
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-aggregate:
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
        exec-check-footage:
          activeDeadlineSeconds: '900'
          podMetadata:
            labels:
              app.kubernetes.io/name: penwatch-step
          securityContext:
            runAsGroup: '10001'
            runAsNonRoot: true
            runAsUser: '10001'
        exec-detect:
          activeDeadlineSeconds: '90000'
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
          - keyToEnv:
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: penwatch-ray
            secretNameParameter:
              runtimeValue:
                constant: penwatch-ray
          securityContext:
            runAsGroup: '10001'
            runAsNonRoot: true
            runAsUser: '10001'
        exec-discover:
          activeDeadlineSeconds: '7200'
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
        exec-report:
          activeDeadlineSeconds: '90000'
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
          - keyToEnv:
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: penwatch-ray
            secretNameParameter:
              runtimeValue:
                constant: penwatch-ray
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
        exec-shard:
          activeDeadlineSeconds: '90000'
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
          - keyToEnv:
            - envVar: RAY_AUTH_TOKEN
              secretKey: RAY_AUTH_TOKEN
            optional: true
            secretName: penwatch-ray
            secretNameParameter:
              runtimeValue:
                constant: penwatch-ray
          securityContext:
            runAsGroup: '10001'
            runAsNonRoot: true
            runAsUser: '10001'
