"""File rendezvous for single-machine training. PyTorch's TCP store listens on every interface."""

import os
import sys
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch import distributed


@dataclass
class FileRendezvousConfig(TorchConfig):
    path: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        world_size, execute = len(worker_group), worker_group.execute_single_async
        arguments = backend_config.backend, backend_config.path, world_size
        ray.get([execute(rank, _join_group, *arguments, rank) for rank in range(world_size)])


def _join_group(backend: str, store_path: str, world_size: int, rank: int) -> None:
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
    store = distributed.FileStore(store_path, world_size)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)
