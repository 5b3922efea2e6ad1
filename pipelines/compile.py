"""`python -m pipelines.compile` writes `compiled/`. With --image it prints Kubernetes objects."""

import argparse
import sys
from pathlib import Path
from typing import Any

import yaml
from kfp.compiler import Compiler

from penwatch.errors import SettingsError
from penwatch.kube.packages import PIPELINES, PipelinePackage, load_package
from penwatch.kube.rayjob_manifest import NAMESPACE
from pipelines.days import backfill, nightly
from pipelines.retrain import retrain

PIPELINE_FUNCTIONS = {"nightly": nightly, "backfill": backfill, "retrain": retrain}
COMPILED_DIRECTORY = Path(__file__).parent / "compiled"


def compile_pipelines(output_directory: Path) -> None:
    for name, pipeline in PIPELINE_FUNCTIONS.items():
        Compiler().compile(pipeline, str(output_directory / f"{name}.yaml"))


def build_kubernetes_manifests(image: str, gpu_image: str | None = None) -> list[dict[str, Any]]:
    """Return Pipeline and PipelineVersion objects, for Kubeflow's Kubernetes-native storage."""
    packages = [load_package(name, image, gpu_image) for name in PIPELINES]
    return [manifest for package in packages for manifest in _build_pipeline_manifests(package)]


def _build_pipeline_manifests(package: PipelinePackage) -> list[dict[str, Any]]:
    pipeline_spec, platform_spec = yaml.safe_load_all(package.text)
    version = {
        "pipelineName": package.name,
        "pipelineSpec": pipeline_spec,
        "platformSpec": platform_spec,
    }
    return [
        _build_manifest("Pipeline", package.name, {}),
        _build_manifest("PipelineVersion", package.version, version),
    ]


def _build_manifest(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {
        "apiVersion": "pipelines.kubeflow.org/v2beta1",
        "kind": kind,
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {"displayName": name, **spec},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", help="The CPU image.")
    parser.add_argument("--gpu-image", help="The CUDA image.")
    args = parser.parse_args()
    if not args.image:
        compile_pipelines(COMPILED_DIRECTORY)
        return
    try:
        yaml.safe_dump_all(build_kubernetes_manifests(args.image, args.gpu_image), sys.stdout)
    except SettingsError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
