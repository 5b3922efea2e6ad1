"""The launcher, under its own service account. The tests fake KubeRay's operator and a kubelet."""

import json
import os
import secrets
import shlex
import signal
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from penwatch.errors import PenwatchError, SettingsError
from penwatch.kube import entrypoint, launcher
from penwatch.kube.batch import PlanBatch
from penwatch.kube.job_spec import RayJobSpec
from penwatch.kube.jobs_api import SubmittedJob
from penwatch.kube.launcher import run_ray_job
from penwatch.kube.rayjob_manifest import build_rayjob_manifest
from penwatch.pipeline.aggregate import aggregate_day
from penwatch.pipeline.discover import Planner
from tests.infra.apiserver import kubernetes, run_process, wait_until  # noqa: F401
from tests.support.color_detector import Mount
from tests.support.farm import DAY, assert_times, make_local_time
from tests.support.fixtures import find_free_port

SHELL_SENSITIVE_ARGUMENTS = [
    "two words",
    "it's",
    '"; echo x #',
    "$(HOME) $$ $HOME",
    "`id`",
    "",
    "*",
]
TWO_NODE_CLUSTER_SCRIPT = """
import sys
from ray.cluster_utils import Cluster
cluster, (port, agent_port) = Cluster(), map(int, sys.argv[1:])
cluster.add_node(
    num_cpus=0, include_dashboard=True, dashboard_port=port, dashboard_agent_listen_port=agent_port
)
cluster.add_node(num_cpus=2, dashboard_agent_listen_port=0)
print("Both up")
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture(autouse=True)
def short_poll_interval(monkeypatch):
    monkeypatch.setattr(launcher, "POLL_INTERVAL_S", 0.1)


@pytest.fixture
def spec(request):
    return RayJobSpec(request.node.name, ["python", "-V"], "penwatch:test", "cpu", 2, 120)


@pytest.fixture
def launch_job():
    with ThreadPoolExecutor() as pool:
        yield lambda spec: pool.submit(run_ray_job, spec)


@pytest.fixture
def cluster(kubernetes, monkeypatch):  # noqa: F811
    monkeypatch.setenv("KUBECONFIG", str(kubernetes.write_kubeconfig("penwatch-pipeline")))
    return kubernetes


@pytest.fixture
def pod_log(cluster):
    """Yield the lines that a fake kubelet on the node `test` serves as every pod's log."""
    lines = []

    class Kubelet(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            for second, line in enumerate(lines):
                self.wfile.write(f"2025-03-02T01:00:{second:02}.000000000Z {line}\n".encode())

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.certificate, cluster.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Kubelet) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.apply([{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "test"}}])
        cluster.set_status(
            *("node", "test"),
            addresses=[{"type": "InternalIP", "address": "127.0.0.1"}],
            daemonEndpoints={"kubeletEndpoint": {"Port": server.server_port}},
        )
        yield lines
        server.shutdown()


def wait_for_job(cluster, spec):
    return wait_until(lambda: cluster.get("rayjob", spec.job_name))


def start_submitter(cluster, job):
    owner = {key: job[key] for key in ("apiVersion", "kind")} | {"blockOwnerDeletion": True}
    owner |= {key: job["metadata"][key] for key in ("name", "uid")}
    labels = {"batch.kubernetes.io/job-name": owner["name"]}
    metadata = {"name": owner["name"], "labels": labels, "ownerReferences": [owner]}
    spec = job["spec"]["submitterPodTemplate"]["spec"]
    spec = spec | {"nodeName": "test", "terminationGracePeriodSeconds": 0}
    cluster.apply([{"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}])


def finish_job(cluster, spec, deployment="Complete", job="SUCCEEDED", **status):
    cluster.set_status(
        "rayjob", spec.job_name, jobDeploymentStatus=deployment, jobStatus=job, **status
    )


def assert_deleted(cluster, spec):
    wait_until(lambda: not cluster.get("rayjob", spec.job_name), timeout_s=30)
    assert not cluster.get("pod", spec.job_name)


def start_launcher_process(spec):
    program = (
        "from penwatch.console import configure_logging; configure_logging(); "
        f"from penwatch.kube.launcher import RayJobSpec, run_ray_job; run_ray_job({spec!r})"
    )
    process = subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True)
    assert "Started" in process.stderr.readline()
    return process


def wait_for_stderr(capsys, text):
    """Wait until `text` appears on stderr, and return all the captured output."""
    chunks = []
    wait_until(lambda: chunks.append(capsys.readouterr().err) or text in "".join(chunks))
    return "".join(chunks)


def test_success_streams_each_log_line_once_and_deletes_job(
    cluster, spec, launch_job, pod_log, capsys
):
    future = launch_job(spec)
    start_submitter(cluster, wait_for_job(cluster, spec))
    pod_log.append("Decoding: 50%")
    early_log = wait_for_stderr(capsys, "Decoding: 50%")
    pod_log.append("Decoding: done")
    finish_job(cluster, spec)
    future.result()
    log = early_log + capsys.readouterr().err
    assert (log.count("Decoding: 50%"), log.count("Decoding: done")) == (1, 1)
    assert_deleted(cluster, spec)


def test_failure_reports_cause_and_deletes_job(cluster, spec, launch_job, pod_log):
    future = launch_job(spec)
    start_submitter(cluster, wait_for_job(cluster, spec))
    pod_log.append("penwatch: cannot read s3://nvr")
    finish_job(cluster, spec, "Failed", "FAILED", reason="AppFailed", message="exit code 1")
    with pytest.raises(PenwatchError, match=r"AppFailed: exit code 1\n.*cannot read s3://nvr"):
        future.result()
    assert_deleted(cluster, spec)


@pytest.mark.parametrize(("deployment", "job"), [("Complete", "STOPPED"), ("ValidationFailed", "")])
def test_stopped_or_invalid_job_raises(cluster, spec, launch_job, deployment, job):
    future = launch_job(spec)
    wait_for_job(cluster, spec)
    finish_job(cluster, spec, deployment, job)
    with pytest.raises(PenwatchError, match=job or deployment):
        future.result()


def test_timeout_deletes_job(cluster, spec):
    with pytest.raises(PenwatchError, match=r"within 1 s \(waiting for KubeRay's operator\)"):
        run_ray_job(replace(spec, timeout_s=1))
    assert_deleted(cluster, spec)


def test_sigterm_deletes_job(cluster, spec):
    with start_launcher_process(spec) as process:
        start_submitter(cluster, wait_for_job(cluster, spec))
        process.send_signal(signal.SIGTERM)
        assert "was cancelled" in process.stderr.read()
    assert process.returncode == 1
    assert_deleted(cluster, spec)


def test_orphaned_job_has_deadline_and_is_reattached(cluster, spec, launch_job, capsys):
    with start_launcher_process(spec) as process:
        process.kill()
    orphan = cluster.get("rayjob", spec.job_name)
    assert orphan["spec"]["activeDeadlineSeconds"] == spec.timeout_s
    assert orphan["spec"]["shutdownAfterJobFinishes"]
    future = launch_job(spec)
    wait_for_stderr(capsys, "Re-attaching")
    assert wait_for_job(cluster, spec)["metadata"]["uid"] == orphan["metadata"]["uid"]
    finish_job(cluster, spec)
    future.result()
    assert_deleted(cluster, spec)


def test_failed_job_is_replaced(cluster, spec, launch_job, capsys):
    cluster.apply([build_rayjob_manifest(spec, {})])
    failed = wait_for_job(cluster, spec)
    start_submitter(cluster, failed)
    finish_job(cluster, spec, "Failed", "FAILED")
    future = launch_job(spec)
    wait_for_stderr(capsys, "Started")
    assert wait_for_job(cluster, spec)["metadata"]["uid"] != failed["metadata"]["uid"]
    assert not cluster.get("pod", spec.job_name)
    finish_job(cluster, spec)
    future.result()


def test_externally_deleted_job_raises(cluster, spec, launch_job):
    future = launch_job(spec)
    wait_for_job(cluster, spec)
    cluster.run_kubectl("delete", "rayjob", spec.job_name)
    with pytest.raises(PenwatchError, match="was deleted"):
        future.result()


def test_other_service_account_is_forbidden(cluster, spec, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.write_kubeconfig("penwatch-ray")))
    with pytest.raises(PenwatchError, match=r"403.*penwatch-ray.*cannot get"):
        run_ray_job(spec)


@pytest.mark.parametrize(
    "invalid_fields", [{"workers": "tpu"}, {"max_workers": 0}, {"ray_address": "ray://head:10001"}]
)
def test_job_spec_rejects_invalid_field(spec, invalid_fields):
    with pytest.raises(SettingsError, match=next(iter(invalid_fields))):
        replace(spec, **invalid_fields)


def test_unreachable_cluster_raises(spec):
    with pytest.raises(PenwatchError, match="does not answer"):
        run_ray_job(replace(spec, ray_address=f"http://127.0.0.1:{find_free_port()}", timeout_s=1))


@pytest.fixture(scope="module")
def ray_cluster(tmp_path_factory):
    """Start a cluster like a RayJob's: token authentication, a head without CPUs, one worker."""
    home, port = tmp_path_factory.mktemp("ray"), find_free_port()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Avoids metadata requests.
    auth_variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    environment = os.environ | auth_variables | {"HOME": str(home)}
    command = [sys.executable, "-uc", TWO_NODE_CLUSTER_SCRIPT, str(port), str(find_free_port())]
    with run_process(home / "log", *command, env=environment, stdin=subprocess.PIPE) as nodes:
        wait_until(lambda: nodes.poll() or "Both up" in (home / "log").read_text(), timeout_s=180)
        assert nodes.poll() is None, (home / "log").read_text()
        yield f"http://127.0.0.1:{port}", auth_variables
        nodes.communicate(timeout=60)


@pytest.fixture
def jobs_api_spec(ray_cluster, spec, monkeypatch):
    address, auth_variables = ray_cluster
    for name, value in auth_variables.items():
        monkeypatch.setenv(name, value)
    return replace(spec, ray_address=address)


def submit_as_kuberay(spec):
    """Pass the entrypoint through Kubernetes' variable expansion, bash and `ray job submit`."""
    command = build_rayjob_manifest(spec, {})["spec"]["entrypoint"].replace("$$", "$")
    line = f"ray job submit --address {spec.ray_address} -- {command} ;"
    result = subprocess.run(["bash", "-ce", "--", line], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_entrypoint_runs_through_jobs_api(jobs_api_spec, farm):
    farm.add_recording(make_local_time("10:00"), 20, [Mount(6, 10)])
    planner = Planner(farm.site)
    plan = planner.discover_day(DAY)
    batch = PlanBatch(output=planner.output.url, site="farm", run_ids={DAY: plan.run_id})
    submit_as_kuberay(replace(jobs_api_spec, entrypoint=entrypoint.build_command("shard", batch)))
    run_ray_job(replace(jobs_api_spec, entrypoint=entrypoint.build_command("detect", batch)))
    aggregate_day(plan)
    assert_times(
        farm.read_rows("events"), [(make_local_time("10:00", 6), make_local_time("10:00", 10))]
    )


@pytest.mark.parametrize("submit", [run_ray_job, submit_as_kuberay])
def test_arguments_survive_shell_quoting(jobs_api_spec, tmp_path, submit):
    program = "import json, sys; open(sys.argv[1], 'w').write(json.dumps(sys.argv[2:]))"
    submit(
        replace(
            jobs_api_spec,
            entrypoint=["python", "-c", program, f"{tmp_path}/argv", *SHELL_SENSITIVE_ARGUMENTS],
        )
    )
    assert json.loads((tmp_path / "argv").read_text()) == SHELL_SENSITIVE_ARGUMENTS


def test_jobs_api_failure_reports_cause(jobs_api_spec):
    with pytest.raises(PenwatchError, match=r"(?s)exit code 3.*cause 42"):
        run_ray_job(
            replace(jobs_api_spec, entrypoint=["sh", "-c", "echo cause $((6 * 7)); exit 3"])
        )
    assert SubmittedJob(jobs_api_spec).get_status().phase == "absent"


def test_jobs_api_job_is_reattached_and_stopped_on_timeout(jobs_api_spec, tmp_path):
    pid_file = tmp_path / "pids"
    spec = replace(
        jobs_api_spec, entrypoint=["sh", "-c", f"echo $$ >> {shlex.quote(str(pid_file))}; sleep 99"]
    )
    SubmittedJob(spec).submit()
    wait_until(lambda: pid_file.exists() and pid_file.read_text())
    with pytest.raises(PenwatchError, match="did not finish"):
        run_ray_job(replace(spec, timeout_s=1))
    (pid,) = pid_file.read_text().split()
    wait_until(lambda: not psutil.pid_exists(int(pid)), timeout_s=10)
    assert SubmittedJob(spec).get_status().phase == "absent"


def test_jobs_api_rejects_missing_token(jobs_api_spec, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    with pytest.raises(PenwatchError, match=r"(?s)401.*Set RAY_AUTH_TOKEN"):
        run_ray_job(jobs_api_spec)
