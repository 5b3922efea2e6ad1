"""Pod configuration of the steps: resource limits, retries, security context and environment."""

from kfp import dsl, kubernetes

from components.alerts import report_outcome
from penwatch.alerts.notifier import NOTIFY_URLS_VARIABLE
from penwatch.kube.rayjob_manifest import WORKERS_LABEL
from penwatch.kube.steps import MAX_JOB_HOURS, SITES_DIRECTORY
from penwatch.storage.signing import ENDPOINT_VARIABLE, KEY_VARIABLES

USER_ID = 10001
GPU_RESOURCE = "nvidia.com/gpu"
RAY_STEP_TIMEOUT_HOURS = MAX_JOB_HOURS + 1
"""Longer than the job's timeout, so that the step can still clean up."""


def restrict_pod(
    task: dsl.PipelineTask, *, hours: float, cpu: str = "100m", memory: str = "512Mi"
) -> dsl.PipelineTask:
    """Limit `task` to `hours` and run it as non-root.

    Caching is disabled, because steps read buckets and aliases that change while their arguments do
    not.
    """
    task.set_caching_options(False)
    task.set_cpu_request(cpu).set_memory_request(memory).set_memory_limit(memory)
    kubernetes.set_timeout(task, round(hours * 3600))
    kubernetes.set_security_context(task, USER_ID, USER_ID, run_as_non_root=True)
    return kubernetes.add_pod_label(task, "app.kubernetes.io/name", "penwatch-step")


def configure_step(
    task: dsl.PipelineTask,
    *,
    hours: float,
    cpu: str = "500m",
    memory: str = "2Gi",
    retries: int = 2,
) -> dsl.PipelineTask:
    """Restrict `task`, and give it `retries` and access to S3 and MLflow."""
    restrict_pod(task, hours=hours, cpu=cpu, memory=memory)
    # Kubeflow's defaults retry only a lost pod, and only within an hour of the first attempt.
    retry_window_s = round((retries + 1) * (hours + 1) * 3600)
    task.set_retry(retries, "60s", 2, f"{retry_window_s}s", policy="Always")
    settings = _map_to_same_names("MLFLOW_TRACKING_URI", "AWS_DEFAULT_REGION")
    kubernetes.use_config_map_as_env(task, "penwatch-env", settings)
    return _add_storage_env(task)


def _add_storage_env(task: dsl.PipelineTask) -> dsl.PipelineTask:
    """Pass the S3 endpoint and access keys. Both are optional, because EKS uses neither."""
    kubernetes.use_config_map_as_env(
        task, "penwatch-env", _map_to_same_names("AWS_ENDPOINT_URL"), optional=True
    )
    keys = _map_to_same_names("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    return kubernetes.use_secret_as_env(task, "penwatch-s3", keys, optional=True)


def configure_ray_step(task: dsl.PipelineTask) -> dsl.PipelineTask:
    """Configure `task` with the token of an existing Ray cluster. KubeRay creates its own."""
    configure_step(task, hours=RAY_STEP_TIMEOUT_HOURS)
    return kubernetes.use_secret_as_env(
        task, "penwatch-ray", _map_to_same_names("RAY_AUTH_TOKEN"), optional=True
    )


def mount_site_files(task: dsl.PipelineTask) -> dsl.PipelineTask:
    return kubernetes.use_config_map_as_volume(task, "penwatch-sites", SITES_DIRECTORY)


def request_gpus(task: dsl.PipelineTask, count: int) -> dsl.PipelineTask:
    """Request `count` GPUs for `task`.

    A `count` that is a pipeline parameter must also be an argument of `task`, or kfp does not pass
    it into the exit handler's scope.
    """
    task.set_accelerator_type(GPU_RESOURCE).set_accelerator_limit(count)
    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", "Memory", "2Gi")
    for taint in GPU_RESOURCE, WORKERS_LABEL:
        kubernetes.add_toleration(task, taint, "Exists", effect="NoSchedule")
    return task


def report_on_exit(pipeline: str, subject: str) -> dsl.ExitHandler:
    """Return the exit handler. All its mounts are optional, so it starts when no other step can."""
    task = restrict_pod(report_outcome(pipeline=pipeline, subject=subject), hours=0.5, memory="1Gi")
    kubernetes.use_config_map_as_volume(task, "penwatch-sites", SITES_DIRECTORY, optional=True)
    region = _map_to_same_names("AWS_DEFAULT_REGION")
    secrets = _map_to_same_names(NOTIFY_URLS_VARIABLE, *KEY_VARIABLES, ENDPOINT_VARIABLE)
    kubernetes.use_config_map_as_env(task, "penwatch-env", region, optional=True)
    kubernetes.use_secret_as_env(
        _add_storage_env(task), "penwatch-messages", secrets, optional=True
    )
    return dsl.ExitHandler(task, name=pipeline)


def _map_to_same_names(*names: str) -> dict[str, str]:
    return {name: name for name in names}
