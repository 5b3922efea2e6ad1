"""Expected values derived from the paper's text. Parameter counts cannot verify these blocks."""

import math

import pytest
import torch
from torch import nn

from penwatch.architectures.cebd_yolo import ASPP, C3DAB, C3SAB, DAB, SAB


def set_unit_weights(block):
    """Make every convolution sum its inputs, and every batch normalization an identity."""
    for module in block.requires_grad_(False).modules():
        if isinstance(module, nn.Conv2d):
            module.weight.fill_(1)
        if isinstance(module, nn.BatchNorm2d):
            module.running_var.fill_(1 - module.eps)
    return block.eval()


def silu(value):
    return value / (1 + math.exp(-value))


def test_sab_amplifies_top_channels_by_margin_over_next():
    features = torch.tensor([[3.0, 5], [1, 1], [6, 0], [2, 2]])[:, None]
    # The means are 4, 1, 3 and 2. Subtracting the third highest, then ReLU, gives 2, 0, 1, 0.
    expected = torch.tensor([[9.0, 15], [1, 1], [12, 0], [2, 2]])[:, None]
    actual = SAB(top_k=2)(torch.stack([features, features.flip(0)]))
    torch.testing.assert_close(actual, torch.stack([expected, expected.flip(0)]))


def test_c3sab_applies_sab_to_c3_output():
    block = set_unit_weights(C3SAB(1, 2, depth=1, top_fraction=0.5))
    block[0].fuse[0].weight.copy_(torch.eye(2)[..., None, None])
    # The channels pass four and two convolutions. Only the second, which is higher, is amplified.
    deep, bypass = silu(silu(silu(silu(2)))), silu(silu(2))
    actual = block(torch.full((1, 1, 1, 1), 2.0)).flatten()
    assert actual.tolist() == pytest.approx([deep, bypass * (1 + bypass - deep)], rel=1e-5)


def compute_dab_impulse_response(value):
    block, impulse = set_unit_weights(DAB(2)), torch.zeros(1, 2, 5, 5)
    block.narrow[0].weight.zero_()[0, 0, 1, 1] = 1
    impulse[0, 0, 2, 2] = value
    return block(impulse)[0]


IMPULSE_RESPONSE = torch.tensor(
    [
        [1.0, 0, 1, 0, 1],
        [0.0, 1, 1, 1, 0],
        [1.0, 1, 2, 1, 1],
        [0.0, 1, 1, 1, 0],
        [1.0, 0, 1, 0, 1],
    ]
)
"""The sum of the local branch (3x3 cells) and the dilated branch (every second cell of 5x5)."""


def test_dab_adds_local_and_dilated_branches_to_input():
    expected = torch.stack([IMPULSE_RESPONSE, IMPULSE_RESPONSE])
    expected[0, 2, 2] += 1
    torch.testing.assert_close(compute_dab_impulse_response(1), expected)


def test_dab_applies_four_prelus():
    torch.testing.assert_close(compute_dab_impulse_response(-(4**4))[1], -IMPULSE_RESPONSE)


def test_dab_branches_are_depthwise():
    impulse = torch.tensor([1.0, 0]).view(1, 2, 1, 1)
    assert set_unit_weights(DAB(4)).local(impulse).flatten().tolist() == pytest.approx([1, 0])


def test_c3dab_applies_dab_to_c3_output():
    c3_output = silu(silu(silu(silu(2))) + silu(2))
    # Each of DAB's two branches sums C3's two equal channels, and the input is added: 4 + 1.
    actual = set_unit_weights(C3DAB(1, 2, depth=1))(torch.full((1, 1, 1, 1), 2.0)).flatten()
    assert actual.tolist() == pytest.approx([5 * c3_output] * 2, rel=1e-5)


def test_aspp_samples_at_dilation_rates():
    block, impulse = set_unit_weights(ASPP(1, (1, 5, 9, 13))), torch.zeros(1, 1, 1, 31)
    for parameter in block.whole.parameters():
        parameter.zero_()
    impulse[..., 15] = 1
    offsets = block(impulse).flatten().nonzero().flatten() - 15
    assert offsets.tolist() == [-13, -9, -5, 0, 5, 9, 13]
