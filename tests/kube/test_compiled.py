import re

import pytest
import yaml

from penwatch.kube.packages import PIPELINES, load_package
from pipelines.compile import COMPILED_DIRECTORY, build_kubernetes_manifests, compile_pipelines

CPU_IMAGE, GPU_IMAGE = "example.org:5000/pw:1", f"example.org/pw@sha256:{'0' * 64}"
STEPS_WITHOUT_RETRY = {"check-footage", "report-outcome"}


def load_documents(name):
    return yaml.safe_load_all(load_package(name, CPU_IMAGE, GPU_IMAGE).text)


def test_compiled_files_match_source(tmp_path):
    compile_pipelines(tmp_path)
    compiled, committed = (
        {path.name: path.read_text() for path in directory.iterdir()}
        for directory in (tmp_path, COMPILED_DIRECTORY)
    )
    assert compiled == committed, "Run `python -m pipelines.compile`."


@pytest.mark.parametrize("name", PIPELINES)
def test_steps_are_limited_uncached_and_non_root(name):
    spec, platform = load_documents(name)
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    components = spec["root"], *spec["components"].values()
    dags = [component["dag"] for component in components if "dag" in component]
    tasks = {key: task for dag in dags for key, task in dag["tasks"].items()}
    for executor, executor_spec in spec["deploymentSpec"]["executors"].items():
        step, container = executor.removeprefix("exec-"), executor_spec["container"]
        assert container["image"] == (GPU_IMAGE if step == "train" else CPU_IMAGE)
        assert container["resources"]["resourceMemoryLimit"]
        assert "pip install" not in " ".join(container["command"])
        assert not tasks[step]["cachingOptions"].get("enableCache")
        assert ("retryPolicy" in tasks[step]) == (step not in STEPS_WITHOUT_RETRY)
        assert int(pods[executor]["activeDeadlineSeconds"]) > 0
        assert pods[executor]["securityContext"]["runAsNonRoot"]
        assert all(secret["optional"] for secret in pods[executor].get("secretAsEnv", []))
    assert tasks["report-outcome"]["triggerPolicy"]["strategy"] == "ALL_UPSTREAM_TASKS_COMPLETED"


@pytest.mark.parametrize("name", PIPELINES)
def test_exit_handler_scope_declares_all_used_parameters(name):
    handler = next(load_documents(name))["components"]["comp-exit-handler-1"]
    tasks = handler["dag"]["tasks"].values()
    inputs = [parameter for task in tasks for parameter in task["inputs"]["parameters"].values()]
    used = {parameter.get("componentInputParameter") for parameter in inputs} - {None}
    assert used == handler["inputDefinitions"]["parameters"].keys()


@pytest.mark.parametrize("name", PIPELINES)
def test_only_exit_handler_receives_notification_secrets(name):
    pods = list(load_documents(name))[1]["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    secret_variables = {
        (executor, key["envVar"])
        for executor, pod in pods.items()
        for secret in pod.get("secretAsEnv", [])
        for key in secret["keyToEnv"]
        if secret["secretName"] == "penwatch-messages"
    }
    suffixes = (
        "NOTIFY_URLS",
        "SIGNER_ACCESS_KEY_ID",
        "SIGNER_SECRET_ACCESS_KEY",
        "SIGNER_ENDPOINT_URL",
    )
    assert secret_variables == {
        ("exec-report-outcome", f"PENWATCH_{suffix}") for suffix in suffixes
    }


def test_ray_job_images_are_substituted():
    spec, _ = load_documents("backfill")
    inputs = spec["root"]["inputDefinitions"]["parameters"]
    assert (inputs["image"]["defaultValue"], inputs["gpu_image"]["defaultValue"]) == (
        CPU_IMAGE,
        GPU_IMAGE,
    )


def test_manifest_version_name_depends_on_image():
    manifests, other_manifests = (
        build_kubernetes_manifests(CPU_IMAGE),
        build_kubernetes_manifests("other:2"),
    )
    assert "images.invalid" not in str(manifests)
    for pipeline, version, other_version in zip(
        manifests[::2], manifests[1::2], other_manifests[1::2], strict=True
    ):
        assert version["spec"]["pipelineName"] == pipeline["metadata"]["name"]
        assert version["metadata"]["name"] != other_version["metadata"]["name"]


@pytest.mark.parametrize("name", PIPELINES)
def test_docs_list_every_parameter(name):
    page = (COMPILED_DIRECTORY.parents[1] / "docs/pipelines.md").read_text(encoding="utf-8")
    spec, _ = load_documents(name)
    documented_names = set(re.findall(r"`(\w+)`", page))
    assert spec["root"]["inputDefinitions"]["parameters"].keys() - documented_names == set()
