"""Terraform runs on a copy, with mock providers or against moto, and never reaches AWS."""

import datetime as dt
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template

import boto3
import pytest
from ruamel.yaml import YAML

from penwatch.schemas.tables import TABLES
from penwatch.storage.layout import Output
from terraform.update_athena import to_athena_type

ROOT = Path(__file__).parents[2]
OVERLAY = ROOT / "k8s/overlays/eks"
CLUSTER, STORAGE = "terraform", "terraform/storage"
DAY = dt.date(2025, 3, 1)
# S3's tagging calls prefix the host name with the account ID. A proxy avoids the DNS lookup.
MOTO_PROVIDER = """
provider "aws" {
  s3_use_path_style       = true
  skip_metadata_api_check = true
  max_retries             = 1
  http_proxy              = "%(url)s"
  https_proxy             = "%(url)s"
  no_proxy                = "127.0.0.1"
}
"""


def run_command(directory, *command, check=True):
    offline_variables = {"CHECKPOINT_DISABLE": "1", "TFLINT_DISABLE_VERSION_CHECK": "1"}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    env = inherited | offline_variables | {"TF_CLI_CONFIG_FILE": os.devnull, "TF_INPUT": "0"}
    result = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout[-4000:] + result.stderr
    return result


@pytest.fixture(scope="module")
def checkout(infra, tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkout")
    # A developer's own state, backend and variables must not be copied.
    ignore = shutil.ignore_patterns(".terraform*", "*.tfstate*", "*.tfvars*", "backend.tf")
    for name in ("terraform", "k8s"):
        shutil.copytree(ROOT / name, directory / name, ignore=ignore)
    shutil.copy(ROOT / "pyproject.toml", directory)
    for root in (CLUSTER, STORAGE):
        run_command(directory / root, "terraform", "init", f"-plugin-dir={infra / 'plugins'}")
    return directory


@pytest.fixture(scope="module")
def plans(checkout):
    """Return the plan of each run of the cluster's `terraform test`, all of which must pass."""
    result = run_command(checkout / CLUSTER, "terraform", "test", "-json", "-verbose", check=False)
    messages = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0, [item["diagnostic"] for item in messages if "diagnostic" in item]
    return {item["@testrun"]: item["test_plan"] for item in messages if "test_plan" in item}


def list_planned_resources(plan, kind):
    return [item["change"]["after"] for item in plan["resource_changes"] if item["type"] == kind]


@pytest.fixture(scope="module")
def manifests(checkout, plans):
    """Return the EKS overlay, built from Terraform's outputs."""
    overlay = checkout / OVERLAY.relative_to(ROOT)
    (overlay / "terraform.env").write_text(get_kustomize_env(plans), encoding="utf-8")
    return list(YAML(typ="safe").load_all(run_command(overlay, "kustomize", "build").stdout))


def get_kustomize_env(plans):
    return plans["whole"]["output_changes"]["kustomize_env"]["after"]


def parse_env(text):
    return dict(line.split("=", 1) for line in text.splitlines() if line and line[0] != "#")


def find_values(key, tree):
    if isinstance(tree, dict):
        yield from [tree[key]] if key in tree else []
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else []:
        yield from find_values(key, child)


def test_terraform_is_formatted(checkout):
    run_command(checkout / CLUSTER, "terraform", "fmt", "-check", "-recursive")


def test_tflint_passes(checkout):
    run_command(checkout / CLUSTER, "tflint", "--recursive")


@pytest.mark.parametrize("root", [CLUSTER, STORAGE])
def test_terraform_validates(checkout, root):
    run_command(checkout / root, "terraform", "validate", "-no-color", "-no-tests")


def test_storage_access_rules_pass(checkout):
    assert (
        '"access_rules"... pass'
        in run_command(checkout / STORAGE, "terraform", "test", "-no-color").stdout
    )


def test_cluster_plan_contains_no_bucket(plans):
    assert list_planned_resources(plans["whole"], "aws_eks_cluster")
    assert not list_planned_resources(plans["whole"], "aws_s3_bucket")


def test_overlay_settings_match_terraform_outputs(plans, manifests):
    variables = parse_env(get_kustomize_env(plans))
    assert variables.keys() == parse_env((OVERLAY / "terraform.env").read_text("utf-8")).keys()
    assert any(variables.items() <= data.items() for data in find_values("data", manifests))
    assert set(find_values("image", manifests)) == {variables["PENWATCH_IMAGE"]}


def test_every_service_account_has_pod_identity(plans, manifests):
    identities = list_planned_resources(plans["whole"], "aws_eks_pod_identity_association")
    assert {
        (item["namespace"], item["service_account"])
        for item in identities
        if item["namespace"] != "kube-system"
    } == {
        (item["metadata"]["namespace"], item["metadata"]["name"])
        for item in manifests
        if item["kind"] == "ServiceAccount"
    }


def test_terraform_creates_required_secrets(plans, manifests):
    secrets = list_planned_resources(plans["whole"], "kubernetes_secret_v1")
    created_names = {secret["metadata"][0]["name"] for secret in secrets}
    references = [*find_values("secretKeyRef", manifests), *find_values("secretRef", manifests)]
    assert {item["name"] for item in references if not item.get("optional")} == created_names


def test_network_policies_admit_operator_namespace(plans, manifests):
    releases = {
        item["chart"]: item for item in list_planned_resources(plans["whole"], "helm_release")
    }
    admitted = set(find_values("kubernetes.io/metadata.name", manifests))
    assert releases["kuberay-operator"]["namespace"] in admitted


@pytest.fixture(scope="module", autouse=True)
def pending_apply(checkout, s3, tmp_path_factory):
    """Apply in the background, as the provider waits a minute for lifecycle rules to propagate."""
    directory = (
        shutil.copytree(checkout, tmp_path_factory.mktemp("moto") / "copy", symlinks=True) / STORAGE
    )
    (directory / "moto_override.tf").write_text(MOTO_PROVIDER % {"url": s3.meta.endpoint_url})
    variables = {"region": "us-east-1", "sites": ["north"], "keep_recordings_days": 30}
    (directory / "terraform.tfvars.json").write_text(json.dumps(variables))
    command = ["terraform", "apply", "-auto-approve", "-no-color", "-parallelism=30"]
    with ThreadPoolExecutor() as pool:
        yield directory, pool.submit(run_command, directory, *command)


@pytest.fixture(scope="module")
def storage_outputs(pending_apply):
    """Return the storage module's outputs, after applying it to moto."""
    directory, future = pending_apply
    future.result()
    outputs = json.loads((directory / "terraform.tfstate").read_text())["outputs"]
    return {name: output["value"] for name, output in outputs.items()}


def list_expiring_prefixes(s3, url):
    rules = s3.get_bucket_lifecycle_configuration(Bucket=url.removeprefix("s3://"))["Rules"]
    return tuple(
        rule["Filter"].get("Prefix", "") for rule in rules if rule["Expiration"].get("Days")
    )


def test_buckets_are_private_encrypted_and_tls_only(storage_outputs, s3):
    names = [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]
    assert len(names) == 5
    for name in names:
        blocks = s3.get_public_access_block(Bucket=name)["PublicAccessBlockConfiguration"]
        assert list(blocks.values()) == [True] * 4
        assert list(find_values("SSEAlgorithm", s3.get_bucket_encryption(Bucket=name))) == [
            "AES256"
        ]
        (rule,) = json.loads(s3.get_bucket_policy(Bucket=name)["Policy"])["Statement"]
        assert (rule["Effect"], rule["Action"]) == ("Deny", "s3:*")
        assert rule["Condition"] == {"Bool": {"aws:SecureTransport": "false"}}
        assert f"arn:aws:s3:::{name}/*" in rule["Resource"]


def test_shards_expire_and_results_do_not(storage_outputs, s3):
    output, expiring = (
        Output(storage_outputs["output"], "north"),
        list_expiring_prefixes(s3, storage_outputs["output"]),
    )
    assert output.get_shard_key("barn", DAY, "key").startswith(expiring)
    durable_keys = [
        output.get_table_key("events", DAY),
        output.get_manifest_key(DAY),
        "reports/north/index.html",
    ]
    assert [key for key in durable_keys if key.startswith(expiring)] == []
    assert list_expiring_prefixes(s3, storage_outputs["datasets"]) == ()
    assert list_expiring_prefixes(s3, storage_outputs["archive"]) == ("",)


def test_athena_locations_and_columns_match_tables(storage_outputs):
    database = storage_outputs["agronomists"]["database"]
    tables = boto3.Session().client("glue").get_tables(DatabaseName=database)["TableList"]
    assert {table["Name"] for table in tables} == set(TABLES)
    output = Output(storage_outputs["output"], "north")
    for table in tables:
        name, template = table["Name"], Template(table["Parameters"]["storage.location.template"])
        table_url = f"{output.url}/{output.get_table_key(name, DAY)}"
        assert template.substitute(site="north", date=DAY) == table_url.rpartition("/")[0] + "/"
        assert [(item["Name"], item["Type"]) for item in table["StorageDescriptor"]["Columns"]] == [
            (field.name, to_athena_type(field.type)) for field in TABLES[name].schema
        ]


def test_ssm_parameter_references_existing_policies_and_bucket(storage_outputs, s3):
    aws = boto3.Session()
    parameter = json.loads(
        aws.client("ssm").get_parameter(Name="/penwatch/storage")["Parameter"]["Value"]
    )
    for role in ("pipeline", "mlflow"):
        policy = aws.client("iam").get_policy(PolicyArn=parameter["policy_arns"][role])["Policy"]
        assert policy["PolicyName"] == f"penwatch-{role}"
    s3.head_bucket(Bucket=parameter["mlflow_artifacts"].split("/")[2])
    assert list_expiring_prefixes(s3, parameter["mlflow_artifacts"].rpartition("/")[0]) == ()


def test_storage_cannot_be_destroyed(storage_outputs, pending_apply):
    directory, _ = pending_apply
    command = ["terraform", "destroy", "-auto-approve", "-no-color", "-refresh=false"]
    result = run_command(directory, *command, check=False)
    assert result.returncode == 1
    assert "prevent_destroy" in result.stderr
