import math
import os
import platform
import subprocess
import sys

import pytest
from onnx import helper

from penwatch.architectures.quantization import _find_box_decoding_nodes
from penwatch.training.finalize import TOLERANCES, find_int8_regression
from penwatch.training.request import TrainingRequest

FLOAT_METRICS = dict.fromkeys(TOLERANCES, 0.9) | {"cpu_ms": 8.0}


@pytest.mark.parametrize(
    ("overrides", "is_accepted"),
    [
        ({}, True),
        ({"recall": 0.89, "map50_95": 0.88}, True),
        ({"recall": 0.885}, False),
        ({"trigger_recall": 0.885}, False),
        ({"precision": 0.885}, False),
        ({"mean_score": 0.87}, False),
        ({"map50": math.nan}, False),
        ({"cpu_ms": 7.5}, False),
    ],
)
def test_find_int8_regression_requires_speedup_and_equal_accuracy(overrides, is_accepted):
    int8_metrics = FLOAT_METRICS | {"cpu_ms": 5.0} | overrides
    assert (find_int8_regression(FLOAT_METRICS, int8_metrics) is None) == is_accepted


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, True),
        ({"minutes": 15}, True),
        ({"minutes": 1}, False),
        ({"minutes": 1, "int8": True}, True),
        ({"int8": False}, False),
    ],
)
def test_should_quantize_defaults_to_false_for_short_time_limit(arguments, expected):
    assert TrainingRequest(**arguments).should_quantize == expected


def test_find_box_decoding_nodes_returns_nodes_after_last_convolution():
    nodes = [
        helper.make_node(op_type, [f"value{index}"], [f"value{index + 1}"], f"{op_type}{index}")
        for index, op_type in enumerate(["Sub", "Conv", "Relu", "Conv", "Exp", "Mul"])
    ]
    model = helper.make_model(helper.make_graph(nodes, "", [], []))
    assert _find_box_decoding_nodes(model) == ["Mul5", "Exp4"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="requires an x86 processor")
def test_supports_int8_accepts_only_7_bit_weights_on_avx2():
    script = """
from penwatch.inference.openvino_runtime import supports_int8
print(supports_int8(7), supports_int8(8))
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    stdout = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert stdout == b"True False\n"
