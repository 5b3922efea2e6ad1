"""A job on an existing Ray cluster, through Ray's Jobs API."""

import os
import shlex
import time
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests

from penwatch.errors import PenwatchError
from penwatch.kube.job_spec import REQUEST_TIMEOUT_S, JobStatus, RayJobSpec, UnreachableError

STOP_TIMEOUT_S = 20


class SubmittedJob:
    """Uses HTTP directly: Ray's client has no timeouts, and RAY_ADDRESS overrides its address."""

    def __init__(self, spec: RayJobSpec) -> None:
        self._spec, self._name = spec, spec.job_name
        self._log_offset = 0

    def get_status(self) -> JobStatus:
        job = self._send_request("GET", self._name)
        if job is None:
            return JobStatus("absent")
        if job["status"] in ("FAILED", "STOPPED"):
            return JobStatus("failed", job.get("message") or job["status"])
        return JobStatus("succeeded" if job["status"] == "SUCCEEDED" else "live", job["status"])

    def submit(self) -> None:
        body = {"submission_id": self._name, "entrypoint": shlex.join(self._spec.entrypoint)}
        if self._send_request("POST", "", body) is None:
            raise PenwatchError(f"{self._spec.ray_address} is not Ray's Jobs API (port 8265).")

    def read_new_logs(self) -> str:
        logs = (self._send_request("GET", f"{self._name}/logs") or {}).get("logs", "")
        new_logs, self._log_offset = logs[self._log_offset :], len(logs)
        return new_logs

    def delete(self) -> None:
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while self.get_status().phase == "live" and time.monotonic() < deadline:
            self._send_request("POST", f"{self._name}/stop")
            time.sleep(0.5)
        self._send_request("DELETE", self._name)

    def _send_request(self, method: str, path: str, body: Any = None) -> Any:
        """Return the response's JSON, or None for a 404."""
        address = self._spec.ray_address.rstrip("/")
        url = f"{address}/api/jobs/{path}"
        try:
            response = requests.request(
                method, url, json=body, headers=_build_auth_header(), timeout=REQUEST_TIMEOUT_S
            )
        except requests.RequestException as error:
            raise UnreachableError(f"Ray at {address} does not answer: {error}") from None
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        if response.ok:
            return response.json()
        message = f"Ray at {address} answered {response.status_code}: {response.text.strip()}"
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise PenwatchError(
                f"{message}\nSet RAY_AUTH_TOKEN and RAY_AUTH_MODE as on the cluster."
            )
        if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise UnreachableError(message)
        raise PenwatchError(message)


def _build_auth_header() -> dict[str, str]:
    """Read the token from where Ray does. It is optional, as the cluster may not require one."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return {}
    token_path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    token = os.environ.get("RAY_AUTH_TOKEN") or (
        token_path.read_text() if token_path.is_file() else ""
    )
    return {"Authorization": f"Bearer {token.strip()}"} if token.strip() else {}
