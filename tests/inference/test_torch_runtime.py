"""Half-precision inference with `TorchRuntime`."""

import numpy as np
import pytest
import torch

from penwatch.architectures.compact import Compact
from penwatch.errors import PenwatchError
from penwatch.inference.torch_runtime import TorchRuntime

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])

PIXELS = np.random.default_rng(0).integers(256, size=(2, 64, 96, 3), dtype=np.uint8)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Compact(1).eval().requires_grad_(False)


def test_predict_falls_back_to_float32_after_overflow(network, device):
    network.heads[0][0][0].weight *= 1e7
    network.heads[0][1].weight /= 1e7
    expected = network(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255)
    runtime = TorchRuntime(network, device, torch.float16)
    np.testing.assert_allclose(runtime.predict(PIXELS), expected, rtol=0.01, atol=0.01)
    assert runtime.dtype == torch.float32


def test_predict_raises_on_nan_weights(network, device):
    network.heads[0][1].bias[4] = torch.nan
    with pytest.raises(PenwatchError, match="NaN or infinity"):
        TorchRuntime(network, device, torch.float16).predict(PIXELS)


def test_predict_does_not_overwrite_earlier_output(network, device):
    runtime = TorchRuntime(network, device, torch.float16)
    first_output = runtime.predict(PIXELS)
    first_copy = first_output.copy()
    assert not np.array_equal(runtime.predict(255 - PIXELS), first_copy)
    np.testing.assert_array_equal(first_output, first_copy)
    assert runtime.dtype == torch.float16
