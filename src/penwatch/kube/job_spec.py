"""The specification of a Ray job, and the protocol that both job backends implement."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from penwatch.errors import SettingsError

REQUEST_TIMEOUT_S = 15
MAX_NAME_LENGTH = 47
"""KubeRay's limit, which reserves space for the suffixes of the objects that it creates."""


@dataclass(frozen=True)
class RayJobSpec:
    name: str
    """An idempotency key: equal for every attempt at this job, and unique to it."""
    entrypoint: list[str]
    image: str
    workers: Literal["cpu", "gpu"]
    max_workers: int
    timeout_s: int
    ray_address: str = ""
    """The Jobs API of an existing cluster, such as `http://ray:8265`. Empty for a RayJob."""

    def __post_init__(self) -> None:
        if self.workers not in ("cpu", "gpu"):
            raise SettingsError(f"workers is {self.workers!r}. Use cpu or gpu.")
        if self.max_workers < 1 or self.timeout_s < 1:
            raise SettingsError(
                f"max_workers={self.max_workers} and timeout_s={self.timeout_s} must be at least 1."
            )
        if self.ray_address and not self.ray_address.startswith(("http://", "https://")):
            raise SettingsError(
                f"ray_address is {self.ray_address!r}. Use Ray's Jobs API, as http://HOST:8265."
            )

    @property
    def job_name(self) -> str:
        """A DNS label. The digest distinguishes names that are equal after truncation."""
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:10]
        slug = "-".join(re.findall("[a-z0-9]+", self.name.lower()))
        return f"{f'pw-{slug}'[: MAX_NAME_LENGTH - len(digest) - 1].rstrip('-')}-{digest}"


class JobStatus(NamedTuple):
    phase: Literal["absent", "live", "succeeded", "failed"]
    detail: str = ""


class UnreachableError(Exception):
    """A transient failure to reach the server."""


class RemoteJob(Protocol):
    def get_status(self) -> JobStatus: ...

    def submit(self) -> None: ...

    def read_new_logs(self) -> str:
        """Return the job's output since the previous call."""

    def delete(self) -> None:
        """Stop the job and release its name. Do nothing if it does not exist."""
