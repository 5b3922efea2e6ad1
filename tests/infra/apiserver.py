"""A real kube-apiserver with the real CRDs. Import the `kubernetes` fixture to use it.

Its garbage collector and quotas run. There is no scheduler, kubelet or operator.
"""

import json
import os
import secrets
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.fixtures import find_free_port, wait_for_port

K8S = Path(__file__).parents[2] / "k8s"
OVERLAYS = sorted(path.name for path in (K8S / "overlays").iterdir())


def build_overlay(directory):
    result = subprocess.run(["kustomize", "build", directory], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def wait_until(predicate, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"The condition was not met within {timeout_s=}"
        time.sleep(0.1)
    return result


@contextmanager
def run_process(log_path, *command, **options):
    with log_path.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, process_group=0, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Kubernetes:
    def __init__(self, directory, port, token):
        self.directory, self.port = directory, port
        self.certificate, self.key = directory / "apiserver.crt", directory / "apiserver.key"
        self.admin_kubeconfig = self._write_kubeconfig("admin", token)

    def try_kubectl(self, *arguments, stdin=None, kubeconfig=None):
        command = [
            *("kubectl", f"--kubeconfig={kubeconfig or self.admin_kubeconfig}"),
            *(f"--cache-dir={self.directory / 'cache'}", *map(str, arguments)),
        ]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def run_kubectl(self, *arguments, **options):
        result = self.try_kubectl(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def apply(self, objects, *flags):
        """Apply `objects`, and fail on an unknown field or a Pod Security warning."""
        strict_flags = ("--server-side", "--validate=strict", "--warnings-as-errors")
        self.run_kubectl("apply", *strict_flags, *flags, "-f-", stdin=yaml.safe_dump_all(objects))

    def get(self, kind, name):
        output = self.run_kubectl("get", kind, name, "-ojson", "--ignore-not-found")
        return json.loads(output) if output else None

    def set_status(self, kind, name, **status):
        patch = json.dumps({"status": status})
        self.run_kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", patch)

    def write_kubeconfig(self, account):
        return self._write_kubeconfig(account, self.run_kubectl("create", "token", account).strip())

    def _write_kubeconfig(self, name, token):
        server = f"https://127.0.0.1:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        context = {"cluster": "test", "user": name, "namespace": "penwatch"}
        settings = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path = self.directory / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(settings))
        return path


def _run_etcd(directory, port):
    client_url, peer_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{find_free_port()}"
    return run_process(
        directory / "etcd.log",
        *("etcd", f"--data-dir={directory / 'etcd'}", f"--listen-peer-urls={peer_url}"),
        *(f"--listen-client-urls={client_url}", f"--advertise-client-urls={client_url}"),
    )


def _run_apiserver(directory, port, etcd_port, token):
    tokens, key = directory / "tokens.csv", directory / "accounts.key"
    tokens.write_text(f"{token},admin,admin,system:masters\n")
    key.write_bytes(
        rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    return run_process(
        directory / "apiserver.log",
        *("kube-apiserver", f"--etcd-servers=http://127.0.0.1:{etcd_port}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *("--endpoint-reconciler-type=none", f"--cert-dir={directory}"),
        *(f"--token-auth-file={tokens}", "--authorization-mode=RBAC"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        f"--service-account-issuer=https://127.0.0.1:{port}",
    )


def _run_controller_manager(cluster):
    return run_process(
        cluster.directory / "controllers.log",
        *("kube-controller-manager", f"--kubeconfig={cluster.admin_kubeconfig}"),
        *("--leader-elect=false", "--secure-port=0"),
        "--controllers=garbagecollector,resourcequota,serviceaccount",
    )


@pytest.fixture(scope="module")
def kubernetes(infra, crds, tmp_path_factory):
    """Yield a cluster with the EKS overlay applied."""
    directory, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    with ExitStack() as stack:
        etcd_port = find_free_port()
        wait_for_port(etcd_port, stack.enter_context(_run_etcd(directory, etcd_port)))
        cluster = Kubernetes(directory, find_free_port(), token)
        server = stack.enter_context(_run_apiserver(directory, cluster.port, etcd_port, token))
        wait_for_port(cluster.port, server)
        wait_until(lambda: cluster.try_kubectl("get", "--raw=/readyz").returncode == 0)
        cluster.run_kubectl("create", "-f", crds)
        wait_arguments = ("wait", "--for=condition=Established", "crd", "--all")
        wait_until(lambda: cluster.try_kubectl(*wait_arguments).returncode == 0)
        cluster.apply(build_overlay(K8S / "overlays" / "eks"))
        stack.enter_context(_run_controller_manager(cluster))
        wait_until(lambda: _is_quota_usage_known(cluster.get("quota", "penwatch")))
        yield cluster


def _is_quota_usage_known(quota):
    return quota["status"].get("used", {}).keys() == quota["spec"]["hard"].keys()
