"""Save and restore the state of a training run, as one safetensors file."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from penwatch.errors import PenwatchError, SettingsError

StateDicts = dict[str, dict[str, Tensor]]
Metrics = dict[str, float]


class History(BaseModel):
    """A checkpoint's non-tensor state. Field names are stored. Epochs count from 1."""

    steps: int = 0
    seconds: float = 0
    waiting_s: float = 0
    """The part of `seconds` spent blocked on the data loader."""
    spent: float = 0
    """The fraction of the budget that is used."""
    loss_sums: dict[int, Metrics] = {}
    steps_by_epoch: dict[int, int] = {}
    rates: dict[int, float] = {}
    validations: dict[int, Metrics] = {}
    chosen_epoch: int = 0

    def add_step(self, epoch: int, losses: Metrics, learning_rate: float) -> None:
        sums = self.loss_sums.get(epoch, {})
        self.loss_sums[epoch] = {name: sums.get(name, 0) + loss for name, loss in losses.items()}
        self.steps_by_epoch[epoch] = self.steps_by_epoch.get(epoch, 0) + 1
        self.rates[epoch] = learning_rate
        self.steps += 1

    def get_mean_losses(self, epoch: int) -> Metrics:
        step_count = self.steps_by_epoch[epoch]
        return {name: total / step_count for name, total in self.loss_sums[epoch].items()}


def write_checkpoint(path: Path, history: History, state_dicts: StateDicts) -> None:
    """Replace the checkpoint at `path` atomically."""
    tensors = {
        f"{name}/{key}": tensor.detach().cpu().contiguous()
        for name, state_dict in state_dicts.items()
        for key, tensor in state_dict.items()
    }
    partial_path = path.with_suffix(".partial")
    try:
        partial_path.write_bytes(save(tensors, {"history": history.model_dump_json()}))
        partial_path.replace(path)
    except OSError as error:
        raise PenwatchError(f"Cannot write the checkpoint {path}: {error.strerror}.") from None


def read_history(path: Path) -> History:
    """Return the checkpoint's history, or an empty one if `path` does not exist."""
    if not path.exists():
        return History()
    try:
        with safe_open(path, "pt") as checkpoint:
            return History.model_validate_json((checkpoint.metadata() or {}).get("history", ""))
    except OSError, SafetensorError, ValidationError:
        raise SettingsError(f"{path} is not a checkpoint. Train without --resume.") from None


def read_state_dicts(path: Path) -> StateDicts:
    state_dicts: StateDicts = {}
    for qualified_key, tensor in load(path.read_bytes()).items():
        name, _, key = qualified_key.partition("/")
        state_dicts.setdefault(name, {})[key] = tensor
    return state_dicts


@contextmanager
def lock_checkpoint(directory: Path, key: str, resume: bool) -> Iterator[Path]:
    """Yield a checkpoint path for `key` that no other run has locked. Delete it on success."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in itertools.count():
        path = directory / f"{key}-{index}.safetensors"
        lock = FileLock(path.with_suffix(".lock"))
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    try:
        if not resume:
            path.unlink(missing_ok=True)
        yield path
        path.unlink(missing_ok=True)
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
