"""Run the training loop in process or on Ray Train. Multi-GPU training has not been run."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from penwatch.console import track_progress
from penwatch.errors import PenwatchError, SettingsError
from penwatch.execution.executor import RayExecutor
from penwatch.training.checkpoint import read_history
from penwatch.training.loop import TrainingPlan, run_training_loop

POLL_INTERVAL_S = 5


def run_training(plan: TrainingPlan, worker_count: int) -> None:
    with track_progress("Training", 1) as on_progress:
        if worker_count == 1:
            device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
            run_training_loop(plan, device, on_progress)
            return
        with RayExecutor() as executor, _poll_progress(plan.checkpoint_path, on_progress):
            _fit_on_ray(plan, worker_count, executor)


def _fit_on_ray(plan: TrainingPlan, worker_count: int, executor: RayExecutor) -> None:
    is_embedded, use_gpu = not executor.is_remote, executor.has_gpu()
    resource = "GPU" if use_gpu else "CPU"
    if (available_count := executor.count_resource(resource)) < worker_count:
        raise SettingsError(
            f"--workers {worker_count} needs as many {resource}s, but Ray has {available_count}."
        )
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    from penwatch.training.rendezvous import FileRendezvousConfig

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    cpus = None if use_gpu else {"CPU": available_count // worker_count if is_embedded else 1}
    scaling = ScalingConfig(num_workers=worker_count, use_gpu=use_gpu, resources_per_worker=cpus)
    with TemporaryDirectory(dir=plan.checkpoint_path.parent) as scratch:
        rendezvous = FileRendezvousConfig("nccl" if use_gpu else "gloo", path=f"{scratch}/store")
        trainer = TorchTrainer(
            _run_worker,
            train_loop_config={"plan": plan},
            torch_config=rendezvous if is_embedded else None,
            scaling_config=scaling,
            run_config=RunConfig(storage_path=scratch),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            cause = str(error).strip().rpartition("\n")[2].rstrip(".")
            raise PenwatchError(
                f"A training worker failed: {cause}. --resume continues from the last checkpoint."
            ) from error


def _run_worker(config: dict[str, TrainingPlan]) -> None:
    from ray.train.torch import get_device

    run_training_loop(config["plan"], get_device())


@contextmanager
def _poll_progress(checkpoint_path: Path, on_progress: Callable[[float], None]) -> Iterator[None]:
    """Report progress from the checkpoints that rank 0 writes."""
    stop_event = threading.Event()

    def poll_checkpoint() -> None:
        while not stop_event.wait(POLL_INTERVAL_S):
            on_progress(read_history(checkpoint_path).spent)

    thread = threading.Thread(target=poll_checkpoint, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
