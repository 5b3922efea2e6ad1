import os
import re
import shutil
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import pytest
import requests
import yaml

from penwatch.errors import SettingsError
from penwatch.execution.executor import ACTORS_PER_GPU
from penwatch.kube.job_spec import RayJobSpec
from penwatch.kube.rayjob_manifest import build_rayjob_manifest
from penwatch.site import load_site
from pipelines.compile import build_kubernetes_manifests
from tests.infra.apiserver import K8S, OVERLAYS, build_overlay, kubernetes, run_process  # noqa: F401
from tests.support.fixtures import find_free_port, wait_for_port

DRY_RUN = "--dry-run=server"


@pytest.fixture(scope="module")
def cluster(kubernetes):  # noqa: F811
    return kubernetes


@pytest.fixture(scope="module", params=OVERLAYS)
def overlay(infra, request):
    return build_overlay(K8S / "overlays" / request.param)


def filter_by_kind(objects, *kinds):
    return {
        manifest["metadata"]["name"]: manifest for manifest in objects if manifest["kind"] in kinds
    }


def build_rayjob(workers="cpu", name="detect", **settings):
    spec = RayJobSpec(name, ["python", "-V"], "penwatch:test", workers, 3, 600)
    return build_rayjob_manifest(spec, settings)


def get_pod_templates(job):
    cluster = job["spec"]["rayClusterSpec"]
    return {
        "submitter": job["spec"]["submitterPodTemplate"],
        "head": cluster["headGroupSpec"]["template"],
        "worker": cluster["workerGroupSpecs"][0]["template"],
    }


def build_pod(name, template, claims=()):
    volumes = [{"name": claim["metadata"]["name"], "emptyDir": {}} for claim in claims]
    spec = template["spec"] | {"volumes": template["spec"]["volumes"] + volumes}
    metadata = template["metadata"] | {"name": name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def test_overlay_is_accepted_and_its_pods_are_restricted(cluster, overlay):
    pods = [
        build_pod(
            name, manifest["spec"]["template"], manifest["spec"].get("volumeClaimTemplates", ())
        )
        for name, manifest in filter_by_kind(overlay, "Deployment", "StatefulSet").items()
    ]
    assert pods
    cluster.apply(overlay + pods, DRY_RUN)


def test_overlay_has_no_secret_or_external_access(overlay):
    assert not filter_by_kind(overlay, "Secret", "Ingress", "ClusterRole", "ClusterRoleBinding")
    assert not any(
        "type" in manifest["spec"] for manifest in filter_by_kind(overlay, "Service").values()
    )


def test_overlay_has_valid_sites_and_runs_its_servers_from_its_image(overlay, tmp_path):
    config_maps = filter_by_kind(overlay, "ConfigMap")
    for name, text in config_maps["penwatch-sites"]["data"].items():
        (tmp_path / name).write_text(text)
        assert f"{load_site(tmp_path / name).site}.yaml" == name
    settings = config_maps["penwatch-env"]["data"]
    for name in "mlflow", "review":
        assert get_container(overlay, name)["image"] == settings["PENWATCH_IMAGE"]
    assert f"{settings['PENWATCH_REVIEW_SITE']}.yaml" in config_maps["penwatch-sites"]["data"]


def test_pipelines_are_accepted(cluster):
    manifests = build_kubernetes_manifests("registry.test/penwatch:1")
    assert (
        len(filter_by_kind(manifests, "Pipeline"))
        == len(filter_by_kind(manifests, "PipelineVersion"))
        == 3
    )
    cluster.apply(manifests, DRY_RUN)


@pytest.mark.parametrize("workers", ["cpu", "gpu"])
def test_rayjob_is_accepted_and_its_pods_are_restricted(cluster, workers):
    job = build_rayjob(workers)
    pods = {role: build_pod(role, template) for role, template in get_pod_templates(job).items()}
    options = job["spec"]["rayClusterSpec"]["autoscalerOptions"]
    sidecar = {key: options[key] for key in ("resources", "securityContext", "volumeMounts")}
    head = pods["head"]["spec"]
    head["containers"] = [*head["containers"], {"name": "autoscaler", "image": "ray", **sidecar}]
    cluster.apply([job, *pods.values()], DRY_RUN)


def test_job_names_are_unique_dns_labels(cluster):
    jobs = [
        build_rayjob(name=name) for name in ("", "É 1", "é_1", "a" * 90, "a" * 91, "a" * 32 + "/b")
    ]
    names = {job["metadata"]["name"] for job in jobs}
    assert len(names) == len(jobs)
    assert all(re.fullmatch("[a-z][a-z0-9-]{,45}[a-z0-9]", name) for name in names)
    cluster.apply(jobs, DRY_RUN)


def test_namespace_rejects_root_pods_and_quota_violations(cluster):
    root = build_pod("root", get_pod_templates(build_rayjob())["worker"])
    root["spec"]["securityContext"]["runAsUser"] = 0
    oversized = build_pod(
        "huge", get_pod_templates(build_rayjob(PENWATCH_WORKER_CORES="1000"))["worker"]
    )
    exposed = filter_by_kind(build_overlay(K8S / "base"), "Service")["mlflow"]
    exposed["spec"]["type"] = "LoadBalancer"
    for manifest, cause in [
        (root, "violates PodSecurity"),
        (oversized, "quota"),
        (exposed, "quota"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            cluster.apply([manifest], DRY_RUN)


def test_gpu_job_requests_gpu_and_one_core_per_actor():
    (group,) = build_rayjob("gpu")["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    pod = group["template"]["spec"]
    assert (group["minReplicas"], group["maxReplicas"]) == (1, 3)
    assert int(group["rayStartParams"]["num-cpus"]) == ACTORS_PER_GPU
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert {toleration["key"] for toleration in pod["tolerations"]} == {
        "penwatch/workers",
        "nvidia.com/gpu",
    }


def test_only_workers_tolerate_spot_nodes_without_requiring_them():
    pods = {role: template["spec"] for role, template in get_pod_templates(build_rayjob()).items()}
    assert [role for role, pod in pods.items() if "tolerations" in pod] == ["worker"]
    assert "nodeSelector" not in pods["worker"]
    assert not any("required" in key for key in pods["worker"]["affinity"]["nodeAffinity"])


@pytest.mark.parametrize("cores", ["1", "four", "2.5"])
def test_invalid_worker_core_count_is_rejected(cores):
    with pytest.raises(SettingsError, match="PENWATCH_WORKER_CORES"):
        build_rayjob(PENWATCH_WORKER_CORES=cores)


def list_permissions(cluster, account, namespace="penwatch"):
    impersonation = f"--as=system:serviceaccount:penwatch:{account}"
    table = cluster.run_kubectl(
        "auth", "can-i", "--list", "--no-headers", impersonation, "-n", namespace
    )
    return {" ".join(line.split()) for line in table.splitlines()}


def test_service_accounts_have_minimal_permissions(cluster):
    default_permissions = list_permissions(cluster, "nobody")
    assert list_permissions(cluster, "penwatch-pipeline") - default_permissions == {
        "rayjobs.ray.io [] [] [create get delete]",
        "pods [] [] [list get]",
        "pods/log [] [] [get]",
        "configmaps [] [penwatch-env] [get]",
        "configmaps [] [kfp-launcher] [get]",
        "secrets [] [mlpipeline-minio-artifact] [get]",
        "workflows.argoproj.io [] [] [get]",
        "workflowtaskresults.argoproj.io [] [] [create patch]",
    }
    assert list_permissions(cluster, "penwatch-pipeline", "default") == default_permissions
    assert (
        list_permissions(cluster, "penwatch-ray")
        == list_permissions(cluster, "mlflow")
        == default_permissions
    )
    assert list_permissions(cluster, "penwatch-review") == default_permissions


def matches_selector(selector, labels):
    labels_match = selector.get("matchLabels", {}).items() <= labels.items()
    return labels_match and all(
        expression["key"] in labels
        and labels[expression["key"]] in expression.get("values", labels.values())
        for expression in selector.get("matchExpressions", [])
    )


def is_admitted(rule, namespace, labels, port):
    is_port_open = port in [entry["port"] for entry in rule.get("ports", [{"port": port}])]
    namespace_labels = {"kubernetes.io/metadata.name": namespace}
    namespace_labels["penwatch/ingress"] = str(namespace == "ingress").lower()
    return is_port_open and any(
        matches_selector(peer["namespaceSelector"], namespace_labels)
        if "namespaceSelector" in peer
        else namespace == "penwatch" and matches_selector(peer["podSelector"], labels)
        for peer in rule["from"]
    )


def test_network_policies_admit_only_required_pods(overlay):
    pods = {
        role: ("penwatch", template["metadata"]["labels"])
        for role, template in get_pod_templates(build_rayjob()).items()
    } | {
        "mlflow": ("penwatch", {"app": "mlflow"}),
        "review": ("penwatch", {"app": "review"}),
        "ingress": ("ingress", {}),
        "step": ("penwatch", {"workflows.argoproj.io/workflow": "nightly-x"}),
        "kubeflow": ("penwatch", {"application-crd-id": "kubeflow-pipelines"}),
        "operator": ("kuberay", {}),
        "other-namespace": ("default", {"penwatch/ray": "worker"}),
    }

    def list_allowed_clients(target, port):
        specs = [manifest["spec"] for manifest in filter_by_kind(overlay, "NetworkPolicy").values()]
        specs = [spec for spec in specs if matches_selector(spec["podSelector"], pods[target][1])]
        rules = [rule for spec in specs for rule in spec.get("ingress", [])]
        return {
            name
            for name, pod in pods.items()
            if not specs or any(is_admitted(rule, *pod, port) for rule in rules)
        }

    assert list_allowed_clients("head", 8265) == {"head", "worker", "submitter", "operator"}
    assert (
        list_allowed_clients("head", 6379)
        == list_allowed_clients("worker", 10002)
        == {"head", "worker"}
    )
    assert list_allowed_clients("mlflow", 5000) == {"step"}
    assert list_allowed_clients("kubeflow", 8887) == {"step", "kubeflow"}
    assert list_allowed_clients("kubeflow", 3306) == {"kubeflow"}
    assert list_allowed_clients("review", 8000) == {"ingress"}
    assert list_allowed_clients("step", 80) == set()


def get_container(objects, name):
    return filter_by_kind(objects, "Deployment")[name]["spec"]["template"]["spec"]["containers"][0]


def test_review_container_is_ready_and_requires_token(infra, farm):
    container, port = get_container(build_overlay(K8S / "base"), "review"), find_free_port()
    substitutions = {
        "/etc/penwatch/sites/$(PENWATCH_REVIEW_SITE).yaml": str(farm.site_file),
        "--host=0.0.0.0": "--host=127.0.0.1",
        f"--port={container['ports'][0]['containerPort']}": f"--port={port}",
    }
    assert substitutions.keys() <= set(container["args"])
    command = container["command"] + [
        substitutions.get(argument, argument) for argument in container["args"]
    ]
    [secret], token = container["env"], "0123456789abcdef"

    def get_status(path, **headers):
        url = f"http://127.0.0.1:{port}{path}"
        return requests.get(url, headers={"Host": "review.example"} | headers).status_code

    with run_process(
        farm.directory / "log", *command, env=os.environ | {secret["name"]: token}
    ) as server:
        wait_for_port(port, server)
        assert get_status(container["readinessProbe"]["httpGet"]["path"]) == 200
        assert (
            get_status("/review/"),
            get_status("/review/", Authorization=f"Bearer {token}"),
        ) == (
            401,
            200,
        )


def test_mlflow_container_accepts_only_allowed_hosts(infra, tmp_path):
    objects, port = build_overlay(K8S / "base"), find_free_port()
    container = get_container(objects, "mlflow")
    settings = {
        variable["name"]: variable["value"] for variable in container["env"] if "value" in variable
    } | {
        "MLFLOW_HOST": "127.0.0.1",
        "MLFLOW_PORT": str(port),
        "MLFLOW_WORKERS": "1",
        "MLFLOW_BACKEND_STORE_URI": f"sqlite:///{tmp_path}/mlflow.db",
    }

    def get_status(host, path="/api/2.0/mlflow/experiments/get?experiment_id=0"):
        try:
            return urlopen(Request(f"http://127.0.0.1:{port}{path}", headers={"Host": host})).status
        except HTTPError as error:
            return error.code

    uri = filter_by_kind(objects, "ConfigMap")["penwatch-env"]["data"]["MLFLOW_TRACKING_URI"]
    options = {"env": os.environ | settings, "cwd": tmp_path}
    with run_process(tmp_path / "log", *container["command"], **options) as server:
        wait_for_port(port, server, timeout_s=180)
        assert get_status(urlsplit(uri).netloc) == get_status("localhost:5001") == 200
        assert get_status("10.1.2.3:5000", container["readinessProbe"]["httpGet"]["path"]) == 200
        assert get_status("mlflow.example.com") == 403


def test_kubeflow_overlay_sets_namespace_and_removes_unused_objects(cluster, tmp_path):
    """A stub with upstream's object names replaces the download."""
    directory = shutil.copytree(K8S / "kubeflow", tmp_path / "kubeflow")
    kustomization_path = directory / "pipelines" / "kustomization.yaml"
    kustomization_path.write_text(
        re.sub(r"https://\S+", "upstream.yaml", kustomization_path.read_text())
    )
    server = {"containers": [{"name": "ml-pipeline-api-server"}]}
    upstream = [
        ("apps/v1", "Deployment", "ml-pipeline", {"spec": {"template": {"spec": server}}}),
        ("apps/v1", "Deployment", "cache-server", {}),
        ("apps/v1", "Deployment", "cache-deployer-deployment", {}),
        ("rbac.authorization.k8s.io/v1", "RoleBinding", "pipeline-runner-binding", {}),
        ("v1", "ConfigMap", "pipeline-install-config", {"data": {"appName": "pipeline"}}),
    ]
    kustomization_path.with_name("upstream.yaml").write_text(
        yaml.safe_dump_all(
            {"apiVersion": api, "kind": kind, "metadata": {"name": name, "namespace": "kubeflow"}}
            | fields
            for api, kind, name, fields in upstream
        )
    )
    objects = build_overlay(directory)
    (deployment,) = filter_by_kind(objects, "Deployment", "RoleBinding").values()
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert deployment["metadata"] == {"name": "ml-pipeline", "namespace": "penwatch"}
    assert container["env"][0]["value"] == "penwatch-pipeline"
    cluster.run_kubectl("create", "namespace", "kubeflow")
    cluster.apply(filter_by_kind(objects, "Service", "ConfigMap").values(), DRY_RUN)
