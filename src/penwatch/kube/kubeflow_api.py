"""A minimal Kubeflow Pipelines API client for scheduling.

It wraps the generated client, because `kfp.Client` prints to stdout and has no timeout.
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import kfp_server_api as api
from urllib3.exceptions import HTTPError

from penwatch.errors import PenwatchError, SettingsError
from penwatch.kube.packages import PipelinePackage
from penwatch.kube.rayjob_manifest import NAMESPACE

TOKEN_VARIABLE = "KF_PIPELINES_TOKEN"
TIMEOUT_S = 60


class KubeflowClient:
    def __init__(self, host: str) -> None:
        if not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", host):
            raise SettingsError("--host must be a URL such as http://localhost:8888.")
        self.host = host.rstrip("/")
        client = api.ApiClient(_build_configuration(self.host))
        self._pipelines = api.PipelineServiceApi(client)
        self._uploads = api.PipelineUploadServiceApi(client)
        self._experiments = api.ExperimentServiceApi(client)
        self._runs = api.RecurringRunServiceApi(client)
        health = self._call_api(api.HealthzServiceApi(client).healthz_service_get_healthz)
        # A standalone Kubeflow runs everything in its own namespace.
        self._namespace = NAMESPACE if health.multi_user else None

    def upload_pipeline(self, package: PipelinePackage) -> tuple[dict[str, str], bool]:
        """Upload `package` if needed. Return its version reference and whether it was uploaded."""
        pipeline_id = self._get_or_create_pipeline(package.name)
        list_versions = self._pipelines.pipeline_service_list_pipeline_versions
        name_filter = _build_name_filter(package.version)
        response = self._call_api(list_versions, pipeline_id, filter=name_filter)
        versions = response.pipeline_versions or [self._upload_version(pipeline_id, package)]
        version_id = versions[0].pipeline_version_id
        reference = {"pipeline_id": pipeline_id, "pipeline_version_id": version_id}
        return reference, not response.pipeline_versions

    def get_or_create_experiment(self, name: str) -> str:
        response = self._list_by_name(self._experiments.experiment_service_list_experiments, name)
        if response.experiments:
            return response.experiments[0].experiment_id
        body = api.V2beta1Experiment(display_name=name, namespace=self._namespace)
        create = self._experiments.experiment_service_create_experiment
        return self._call_api(create, body).experiment_id

    def list_recurring_runs(self, name: str) -> list[dict[str, Any]]:
        response = self._list_by_name(self._runs.recurring_run_service_list_recurring_runs, name)
        return [run.to_dict() for run in response.recurring_runs or []]

    def create_recurring_run(self, fields: dict[str, Any]) -> None:
        body = api.V2beta1RecurringRun(namespace=self._namespace, **fields)
        self._call_api(self._runs.recurring_run_service_create_recurring_run, body)

    def delete_recurring_run(self, recurring_run_id: str) -> None:
        self._call_api(self._runs.recurring_run_service_delete_recurring_run, recurring_run_id)

    def _get_or_create_pipeline(self, name: str) -> str:
        response = self._list_by_name(self._pipelines.pipeline_service_list_pipelines, name)
        if response.pipelines:
            return response.pipelines[0].pipeline_id
        body = api.V2beta1Pipeline(name=name, display_name=name, namespace=self._namespace)
        return self._call_api(self._pipelines.pipeline_service_create_pipeline, body).pipeline_id

    def _upload_version(self, pipeline_id: str, package: PipelinePackage) -> Any:
        names = {"name": package.version, "display_name": package.version}
        with TemporaryDirectory() as directory:
            path = Path(directory, f"{package.name}.yaml")
            path.write_text(package.text, "utf-8")
            upload = self._uploads.upload_pipeline_version
            return self._call_api(upload, str(path), pipelineid=pipeline_id, **names)

    def _list_by_name(self, method: Callable[..., Any], name: str) -> Any:
        return self._call_api(method, filter=_build_name_filter(name), namespace=self._namespace)

    def _call_api(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, _request_timeout=TIMEOUT_S, **options)
        except api.ApiException as error:
            hint = f" Set {TOKEN_VARIABLE}." if error.status in (401, 403) else ""
            detail = " ".join(str(error.body or error.reason).split())[:300]
            raise PenwatchError(
                f"Kubeflow at {self.host} answered {error.status}: {detail}{hint}"
            ) from None
        except HTTPError:
            raise PenwatchError(f"Kubeflow at {self.host} does not answer. Check --host.") from None


def _build_configuration(host: str) -> api.Configuration:
    configuration = api.Configuration(host=host)
    configuration.retries = False  # Create requests are not idempotent.
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        configuration.api_key["authorization"] = token
        configuration.api_key_prefix["authorization"] = "Bearer"
    return configuration


def _build_name_filter(name: str) -> str:
    predicate = {"key": "display_name", "operation": "EQUALS", "stringValue": name}
    return json.dumps({"predicates": [predicate]})
