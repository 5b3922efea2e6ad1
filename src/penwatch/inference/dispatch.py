"""Dispatch inference jobs: to the tasks that decode, or to a pool of actors."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

from penwatch.errors import SettingsError
from penwatch.execution.executor import Executor, JobFunction
from penwatch.schemas.plan import Plan, ResolvedModel
from penwatch.schemas.recordings import Chunk
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_output

MIN_LONG_CHUNK_BYTES = 4_000_000
_worker_by_run_id: dict[str, JobFunction] = {}  # Holds only this process's latest run.


class InferenceConfig(NamedTuple):
    """The part of a plan that is sent with each inference job."""

    run_id: str
    archive: str
    output: Output
    model: ResolvedModel

    @classmethod
    def from_plan(cls, plan: Plan) -> Self:
        return cls(plan.run_id, plan.site.archive, get_output(plan.site), plan.model)


def run_inference_on_actors(
    plan: Plan, executor: Executor, label: str, jobs: Sequence[Any], *, is_long: bool = False
) -> None:
    """Run `jobs` on actors that each load the model once. `label` names the progress bar."""
    if jobs:
        device = choose_device(plan, executor)
        factory = partial(_create_worker, InferenceConfig.from_plan(plan), device)
        executor.run_on_actors(label, factory, jobs, is_long=is_long, use_gpu=device == "cuda")


def run_cpu_inference(config: InferenceConfig, job: Any) -> None:
    """Scan or confirm `job` in a task. The process loads the model once per `config.run_id`."""
    if config.run_id not in _worker_by_run_id:
        _worker_by_run_id.clear()
        _worker_by_run_id[config.run_id] = _create_worker(config, "cpu")
    _worker_by_run_id[config.run_id](job)


def choose_device(plan: Plan, executor: Executor) -> str:
    """Resolve the site's `device` to "cpu" or "cuda", given the GPUs of `executor`."""
    device = plan.site.device
    if device == "auto":
        can_use_gpu = plan.model.card.architecture and find_spec("torch") and executor.has_gpu()
        return "cuda" if can_use_gpu else "cpu"
    if device == "cuda" and not executor.is_remote and not executor.has_gpu():
        raise SettingsError("The site file sets device: cuda, but this machine has no GPU.")
    return device


def count_bytes(chunk: Chunk) -> int:
    return sum(part.end_byte - part.first_byte for part in chunk.parts)


def are_chunks_long(chunks: Sequence[Chunk]) -> bool:
    """Estimate from their sizes whether all `chunks` are long. Durations need decoding."""
    return all(count_bytes(chunk) >= MIN_LONG_CHUNK_BYTES for chunk in chunks)


def _create_worker(config: InferenceConfig, device: str) -> JobFunction:
    from penwatch.inference.worker import InferenceWorker

    return InferenceWorker(config.archive, config.output, config.model, device)
