"""Build a RayJob manifest: a head, autoscaled workers and a submitter pod."""

import shlex
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from penwatch.errors import SettingsError
from penwatch.execution.executor import ACTORS_PER_GPU
from penwatch.kube.job_spec import RayJobSpec

Manifest = dict[str, Any]

NAMESPACE = "penwatch"
SETTINGS_CONFIG_MAP = "penwatch-env"
WORKERS_LABEL = "penwatch/workers"
STARTUP_TIMEOUT_S = 1800
"""Time for a node group to scale from zero and pull the CUDA image."""
TTL_AFTER_FINISHED_S = 30
OBJECT_STORE_BYTES = 1 << 30
MEMORY_PER_CORE_MI = {"cpu": 1536, "gpu": 3072}
REQUEST_PER_CORE_M = 850
"""Under a whole core, so that an 8-core worker fits an 8-core node beside its system pods."""
SECURITY_CONTEXT = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
}
TMP_MOUNT = {"name": "tmp", "mountPath": "/tmp"}


def build_rayjob_manifest(spec: RayJobSpec, settings: Mapping[str, str]) -> Manifest:
    """Return the RayJob for `spec`. `settings` is the data of `SETTINGS_CONFIG_MAP`."""
    submitter = _build_container("submitter", spec, _build_resources(100, 512))
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {
            "name": spec.job_name,
            "namespace": NAMESPACE,
            "annotations": {"penwatch/work": spec.name},
        },
        "spec": {
            # It becomes a container's argument, where Kubernetes expands $(NAME) and $$.
            "entrypoint": shlex.join(spec.entrypoint).replace("$", "$$"),
            "submissionMode": "K8sJobMode",
            "backoffLimit": 0,  # The pipeline's step retries.
            # These four fields release the cluster even if the launcher is killed.
            "activeDeadlineSeconds": spec.timeout_s,
            "preRunningDeadlineSeconds": min(STARTUP_TIMEOUT_S, spec.timeout_s),
            "shutdownAfterJobFinishes": True,
            "ttlSecondsAfterFinished": TTL_AFTER_FINISHED_S,
            "submitterPodTemplate": _build_pod_template("submitter", submitter),
            "rayClusterSpec": _build_cluster_spec(spec, _parse_worker_cores(settings)),
        },
    }


def _build_cluster_spec(spec: RayJobSpec, cores: int) -> Manifest:
    return {
        "rayVersion": version("ray"),
        "authOptions": {"mode": "token"},  # KubeRay creates the token and passes it to every pod.
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {
            "version": "v2",
            "idleTimeoutSeconds": 120,
            "resources": _build_resources(200, 512),
            "securityContext": SECURITY_CONTEXT,
            "volumeMounts": [TMP_MOUNT],
        },
        "headGroupSpec": _build_head_group(spec),
        "workerGroupSpecs": [_build_worker_group(spec, cores)],
    }


def _build_head_group(spec: RayJobSpec) -> Manifest:
    template = _build_pod_template("head", _build_ray_container(spec, _build_resources(1000, 4096)))
    template["spec"]["automountServiceAccountToken"] = True  # The autoscaler resizes the cluster.
    return {
        "serviceType": "ClusterIP",
        "rayStartParams": _build_start_params(cores=0) | {"dashboard-host": "0.0.0.0"},
        "template": template,
    }


def _build_worker_group(spec: RayJobSpec, cores: int) -> Manifest:
    memory_mi = cores * MEMORY_PER_CORE_MI[spec.workers]
    resources = _build_resources(cores * REQUEST_PER_CORE_M, memory_mi)
    tolerations = [{"key": WORKERS_LABEL, "value": spec.workers, "effect": "NoSchedule"}]
    if spec.workers == "gpu":
        resources["limits"]["nvidia.com/gpu"] = "1"
        tolerations.append({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"})
    template = _build_pod_template("worker", _build_ray_container(spec, resources))
    label_match = {"key": WORKERS_LABEL, "operator": "In", "values": [spec.workers]}
    preferred = [{"weight": 100, "preference": {"matchExpressions": [label_match]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    template["spec"] |= {"tolerations": tolerations, "affinity": affinity}
    return {
        "groupName": spec.workers,
        # KubeRay submits once the first worker is up, so `device: auto` sees its GPU.
        "replicas": 1,
        "minReplicas": 1,
        "maxReplicas": spec.max_workers,
        "rayStartParams": _build_start_params(cores),
        "template": template,
    }


def _parse_worker_cores(settings: Mapping[str, str]) -> int:
    """Return the cores per worker: by default one per GPU actor, as each actor also decodes."""
    cores = settings.get("PENWATCH_WORKER_CORES", str(ACTORS_PER_GPU))
    if not cores.isdecimal() or int(cores) < 2:
        raise SettingsError(
            f"PENWATCH_WORKER_CORES in {SETTINGS_CONFIG_MAP} is {cores!r}. Set 2 or more."
        )
    return int(cores)


def _build_start_params(cores: int) -> dict[str, str]:
    return {"num-cpus": str(cores), "object-store-memory": str(OBJECT_STORE_BYTES)}


def _build_ray_container(spec: RayJobSpec, resources: Manifest) -> Manifest:
    return _build_container("ray", spec, resources) | {
        "envFrom": [
            {"configMapRef": {"name": SETTINGS_CONFIG_MAP}},
            {"secretRef": {"name": "penwatch-s3", "optional": True}},
        ],
        "volumeMounts": [TMP_MOUNT, {"name": "shared-mem", "mountPath": "/dev/shm"}],
    }


def _build_container(name: str, spec: RayJobSpec, resources: Manifest) -> Manifest:
    return {
        "name": name,
        "image": spec.image,
        "resources": resources,
        "securityContext": SECURITY_CONTEXT,
        "volumeMounts": [TMP_MOUNT],
    }


def _build_resources(cpu_m: int, memory_mi: int) -> Manifest:
    memory = {"memory": f"{memory_mi}Mi"}
    return {"requests": {"cpu": f"{cpu_m}m", **memory}, "limits": memory}


def _build_pod_template(role: str, container: Manifest) -> Manifest:
    volumes: list[Manifest] = [
        {"name": "tmp", "emptyDir": {}},
        {"name": "shared-mem", "emptyDir": {"medium": "Memory"}},
    ]
    mounted = {mount["name"] for mount in container["volumeMounts"]}
    return {
        "metadata": {
            "labels": {"penwatch/ray": role},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            "serviceAccountName": "penwatch-ray",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "restartPolicy": "Never",
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 10001,
                "runAsGroup": 10001,
                "fsGroup": 10001,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [volume for volume in volumes if volume["name"] in mounted],
        },
    }
