"""A job on a dedicated Ray cluster, through KubeRay's RayJob resource."""

import json
import os
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from penwatch.errors import PenwatchError, SettingsError
from penwatch.kube.job_spec import REQUEST_TIMEOUT_S, JobStatus, RayJobSpec, UnreachableError
from penwatch.kube.rayjob_manifest import NAMESPACE, SETTINGS_CONFIG_MAP, build_rayjob_manifest

RAYJOB_RESOURCE = ("ray.io", "v1", NAMESPACE, "rayjobs")
LINES_PER_POLL = 2000
TRANSIENT_STATUSES = (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
"""A conflict means that the job being replaced is still being deleted."""


class KubeRayJob:
    def __init__(self, spec: RayJobSpec) -> None:
        api = _create_api_client()
        self._spec, self._name = spec, spec.job_name
        self._objects, self._core = client.CustomObjectsApi(api), client.CoreV1Api(api)
        self._last_log_time = ""

    def get_status(self) -> JobStatus:
        job = _call_api(self._objects.get_namespaced_custom_object, *RAYJOB_RESOURCE, self._name)
        return _parse_status(job) if job else JobStatus("absent")

    def submit(self) -> None:
        settings = _call_api(self._core.read_namespaced_config_map, SETTINGS_CONFIG_MAP, NAMESPACE)
        if not settings:
            raise PenwatchError(
                f"{NAMESPACE} has no ConfigMap {SETTINGS_CONFIG_MAP}. Apply an overlay."
            )
        manifest = build_rayjob_manifest(self._spec, settings.data or {})
        if not _call_api(self._objects.create_namespaced_custom_object, *RAYJOB_RESOURCE, manifest):
            raise PenwatchError("The cluster has no RayJob resource definition. Install KubeRay.")

    def read_new_logs(self) -> str:
        """Read the submitter pod's log, which mirrors the job's and requires no Ray token."""
        selector = f"batch.kubernetes.io/job-name={self._name}"
        pods = _call_api(self._core.list_namespaced_pod, NAMESPACE, label_selector=selector).items
        if not pods:
            return ""
        latest_pod = max(pods, key=lambda pod: pod.metadata.creation_timestamp)
        lines = self._read_pod_log(latest_pod.metadata.name).splitlines()
        records = [line.partition(" ") for line in lines]
        new_records = [(time, text) for time, _, text in records if time > self._last_log_time]
        if new_records:
            self._last_log_time, _ = new_records[-1]
        return "".join(f"{text}\n" for _, text in new_records)

    def delete(self) -> None:
        # Foreground deletion prevents a name conflict with the next job's submitter pod.
        delete = self._objects.delete_namespaced_custom_object
        _call_api(delete, *RAYJOB_RESOURCE, self._name, propagation_policy="Foreground")

    def _read_pod_log(self, pod: str) -> str:
        """Return "" while `pod` is starting or its node is unreachable: the job may be fine."""
        try:
            response = self._core.read_namespaced_pod_log(
                pod,
                NAMESPACE,
                timestamps=True,
                tail_lines=LINES_PER_POLL,
                _preload_content=False,
                _request_timeout=REQUEST_TIMEOUT_S,
            )
            return response.data.decode(errors="replace").replace("\r", "")
        except client.ApiException, HTTPError:
            return ""


def _parse_status(job: dict[str, Any]) -> JobStatus:
    status = job.get("status", {})
    deployment = status.get("jobDeploymentStatus") or "waiting for KubeRay's operator"
    if job["metadata"].get("deletionTimestamp"):
        return JobStatus("absent")
    if deployment == "Complete" and status.get("jobStatus") == "SUCCEEDED":
        return JobStatus("succeeded")
    if deployment in ("Complete", "Failed", "ValidationFailed"):
        message = ": ".join(filter(None, [status.get("reason"), status.get("message")]))
        return JobStatus("failed", message or status.get("jobStatus") or deployment)
    return JobStatus("live", deployment)


def _create_api_client() -> client.ApiClient:
    configuration = client.Configuration()
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
            config.load_incluster_config(configuration)
        else:
            kubeconfig_path = os.environ.get("KUBECONFIG")
            config.load_kube_config(kubeconfig_path, client_configuration=configuration)
    except config.ConfigException as error:
        raise SettingsError(
            f"Cannot create a RayJob: {error} Run in a pod, set KUBECONFIG or set ray_address."
        ) from None
    configuration.retries = 0
    return client.ApiClient(configuration)


def _call_api(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Return the response of `method`, or None for a 404."""
    try:
        return method(*arguments, **options, _request_timeout=REQUEST_TIMEOUT_S)
    except HTTPError as error:
        raise UnreachableError(f"Kubernetes does not answer: {error}") from None
    except client.ApiException as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        message = f"Kubernetes answered {error.status}: {_get_error_message(error)}"
        if error.status in TRANSIENT_STATUSES or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise UnreachableError(message) from None
        raise PenwatchError(message) from None


def _get_error_message(error: client.ApiException) -> str:
    try:
        return json.loads(error.body)["message"]
    except TypeError, ValueError, KeyError:
        return error.reason
