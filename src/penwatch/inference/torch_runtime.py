"""Run penwatch's architectures in PyTorch."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from penwatch.architectures.blocks import optimize_for_inference
from penwatch.architectures.network import Network
from penwatch.architectures.serialization import load_network
from penwatch.errors import PenwatchError, SettingsError
from penwatch.schemas.boxes import Floats
from penwatch.schemas.model_card import ModelCard

BATCH_SIZE = 32


class TorchRuntime:
    """Runs `network` on `device` in `dtype`, and falls back to float32 after an overflow."""

    batch_size = BATCH_SIZE

    def __init__(self, network: Network, device: str, dtype: torch.dtype) -> None:
        self._source_network, self._device = network, device
        self._set_dtype(dtype)

    @classmethod
    def load(cls, directory: Path, card: ModelCard, device: str) -> Self:
        """Load the model in `directory` in half precision."""
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise SettingsError(f"PyTorch finds no GPU for the device {device!r}. Use cpu.")
        return cls(load_network(directory, card), device, torch.float16)

    @torch.inference_mode()
    def predict(self, batch: NDArray[np.uint8]) -> Floats:
        pixels = torch.from_numpy(batch).to(self._device).permute(0, 3, 1, 2)
        output = self.network(pixels.to(self.dtype) / 255)
        # A NaN score passes no threshold, so it would be reported as an empty pen.
        if output.isfinite().all():
            # Copying from a GPU to pinned memory is far faster, and PyTorch caches the buffer.
            host_buffer = torch.empty(output.shape, dtype=output.dtype, pin_memory=output.is_cuda)
            return host_buffer.copy_(output).numpy()
        if self.dtype == torch.float32:
            raise PenwatchError("The model outputs NaN or infinity in float32. Retrain it.")
        self._set_dtype(torch.float32)
        return self.predict(batch)

    def _set_dtype(self, dtype: torch.dtype) -> None:
        self.network = optimize_for_inference(self._source_network, self._device, dtype)
        self.dtype, self.precision = dtype, str(dtype).removeprefix("torch.")
