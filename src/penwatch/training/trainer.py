"""The optimization step, with mixed precision and an exponential moving average of the weights."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from penwatch.architectures.network import Network, Targets
from penwatch.errors import PenwatchError
from penwatch.training.checkpoint import Metrics, StateDicts
from penwatch.training.recipes import Recipe

MAX_GRADIENT_NORM = 10.0
MIN_EMA_WEIGHT = 1e-3


class Trainer:
    """A network with its optimizer and averaged weights. The CUDA branches have not been run."""

    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network, self.averaged_network = network.train(), copy.deepcopy(network).eval()
        self.device, self._uses_ema = device, recipe.average_weights
        self._weights = _list_float_tensors(network)
        self._averaged_weights = _list_float_tensors(self.averaged_network)
        self._optimizer = _build_optimizer(network, recipe)
        self._half_dtype = _select_half_dtype(device) if recipe.mixed_precision else None
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._half_dtype == torch.float16)
        self._feature_module: nn.Module = _FeatureMapModule(network)
        if distributed.is_initialized():
            self._feature_module = DistributedDataParallel(self._feature_module)

    def train_step(
        self, images: Tensor, targets: Targets, learning_rate: float, step: int
    ) -> Metrics:
        """Update the weights from a batch of uint8 `images`, and return the loss terms."""
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_multiplier"]
        targets = Targets(*(tensor.to(self.device, non_blocking=True) for tensor in targets))
        with torch.autocast(self.device.type, self._half_dtype, self._half_dtype is not None):
            maps = self._feature_module(images.to(self.device, non_blocking=True) / 255)
        losses = self.network.compute_losses([output.float() for output in maps], targets)
        loss_terms = torch.stack(list(losses.values()))
        self._optimizer.zero_grad()
        self._scaler.scale(loss_terms.sum()).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM, foreach=True)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        # Average over about the last tenth of the steps so far, which suits runs of any length.
        decay = 1 - max(10 / (10 + step), MIN_EMA_WEIGHT) if self._uses_ema else 0.0
        get_ema_multi_avg_fn(decay)(self._averaged_weights, self._weights, step)
        loss_values = loss_terms.tolist()
        if not math.isfinite(sum(loss_values)):
            raise PenwatchError("Training diverged. Try a lower --set learning_rate=RATE.")
        return dict(zip(losses, loss_values, strict=True))

    def state_dict(self) -> StateDicts:
        scaler_state = self._scaler.state_dict()
        return {
            "network": self.network.state_dict(),
            "average": self.averaged_network.state_dict(),
            "optimiser": {
                f"{index}.{name}": tensor
                for index, parameter_state in self._optimizer.state_dict()["state"].items()
                for name, tensor in parameter_state.items()
            },
            "scaler": {key: torch.tensor(value) for key, value in scaler_state.items()},
        }

    def load_state_dict(self, state: StateDicts) -> None:
        self.network.load_state_dict(state["network"])
        self.averaged_network.load_state_dict(state["average"])
        weights = [weight for group in self._optimizer.param_groups for weight in group["params"]]
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in state["optimiser"].items():
            index, _, name = key.partition(".")
            if tensor.ndim:  # A fused optimizer requires the same memory layout as the weight's.
                tensor = torch.empty_like(weights[int(index)]).copy_(tensor)
            optimizer_state.setdefault(int(index), {})[name] = tensor
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": optimizer_state})
        if scaler_state := state.get("scaler"):
            self._scaler.load_state_dict({key: value.item() for key, value in scaler_state.items()})


class _FeatureMapModule(nn.Module):
    """Exposes `compute_feature_maps` as `forward`, the only method that DDP synchronizes."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.network.compute_feature_maps(images)


def _build_optimizer(network: Network, recipe: Recipe) -> torch.optim.Optimizer:
    grouped_weights: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in network.named_parameters():
        lr_multiplier = recipe.backbone_rate_share if name.startswith("backbone.") else 1.0
        weight_decay = recipe.weight_decay if weight.ndim > 1 else 0.0
        if weight.requires_grad:
            grouped_weights.setdefault((lr_multiplier, weight_decay), []).append(weight)
    param_groups: list[dict[str, Any]] = [
        {"params": weights, "lr_multiplier": lr_multiplier, "weight_decay": weight_decay}
        for (lr_multiplier, weight_decay), weights in grouped_weights.items()
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(param_groups, momentum=recipe.momentum)
    return torch.optim.AdamW(param_groups, betas=(recipe.momentum, 0.99), fused=True)


def _select_half_dtype(device: torch.device) -> torch.dtype | None:
    """Return a native 16-bit dtype, if any. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def _list_float_tensors(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
