"""Run any ONNX graph on the CPU with OpenVINO, without importing torch or onnx."""

import os
import platform
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import openvino as ov
from numpy.typing import NDArray
from openvino import opset13 as ops
from openvino.preprocess import PrePostProcessor

from penwatch.architectures.graphs import fix_input_shape, read_graph
from penwatch.schemas.boxes import Floats
from penwatch.schemas.model_card import GRAPH_FILE, INT8_FILE, ModelCard


class OpenVinoRuntime:
    """The graph in `directory`, compiled in the fastest precision that this CPU supports."""

    def __init__(self, directory: Path, card: ModelCard, threads: int) -> None:
        self.precision = _select_precision(card)
        graph = read_graph(directory / (INT8_FILE if self.precision == "int8" else GRAPH_FILE))
        self.batch_size = fix_input_shape(graph, card.input_width, card.input_height)
        compiled = compile_graph(add_uint8_input(graph), threads, self.precision)
        self._request = compiled.create_infer_request()
        self._input_buffer = self._request.get_input_tensor().data
        self._input_buffer.fill(0)

    def predict(self, batch: NDArray[np.uint8]) -> Floats:
        for image, planes in zip(batch, self._input_buffer, strict=False):
            # On a mismatch, OpenCV would silently leave the previous image in the buffer.
            if image.shape != (shape := (*planes.shape[1:], 3)) or image.dtype != np.uint8:
                raise ValueError(f"Expected a uint8 {shape} image, got {image.dtype} {image.shape}")
            cv2.split(image, list(planes))  # Several times faster than OpenVINO's transpose.
        return self._request.infer()[0][: len(batch)]


def get_thread_count() -> int:
    """Return `OMP_NUM_THREADS`, or else the number of cores that this process may use."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdigit() else os.process_cpu_count() or 1


@cache
def supports_int8(weight_bits: int) -> bool:
    """Return whether this CPU has fast and exact 8-bit convolutions for `weight_bits`.

    Without VNNI or AMX, x86 accumulates in 16 bits, which saturate. Computing the largest sum
    tests OpenVINO's actual kernel, on any operating system and under any instruction set limit.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    channels, max_weight = 32, min(2 ** (weight_bits - 1), 127)
    low, high = np.float32(0), np.float32(1)
    pixels = ops.parameter([1, channels, 8, 8], ov.Type.f32)
    quantized = ops.fake_quantize(pixels, low, high, low, high, 256)
    weights = ops.constant(np.full((channels, channels, 3, 3), max_weight, np.int8))
    scaled = ops.multiply(ops.convert(weights, ov.Type.f32), high / max_weight)
    sums = ops.convolution(quantized, scaled, [1, 1], [0, 0], [0, 0], [1, 1])
    compiled = compile_graph(ov.Model([sums], [pixels]), threads=1, precision="int8")
    return np.allclose(compiled(np.ones(pixels.shape, np.float32))[0], 9 * channels, rtol=1e-3)


def _select_precision(card: ModelCard) -> str:
    """Choose bfloat16 only for penwatch's graphs: it rounds a coordinate near 640 to 4 pixels.

    Those graphs decode boxes after their last convolution, which OpenVINO leaves in float32. A
    third-party graph may compute coordinates in any layer, so all of it runs in float32.
    """
    if card.int8 and supports_int8(card.int8_weight_bits):
        return "int8"
    has_bfloat16 = "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return "bfloat16" if has_bfloat16 and card.architecture else "float32"


def compile_graph(
    graph: ov.Model, threads: int, precision: str, streams: int = 1
) -> ov.CompiledModel:
    """Compile `graph` for `streams` concurrent requests, which share `threads`."""
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # Pinned workers would all choose the same core.
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
    }
    return ov.Core().compile_model(graph, "CPU", config)


def add_uint8_input(graph: ov.Model) -> ov.Model:
    """Move input scaling into `graph`, where it is fused with the network's normalization."""
    processor = PrePostProcessor(graph)
    processor.input().tensor().set_element_type(ov.Type.u8)
    processor.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
    for index in range(len(graph.outputs)):
        processor.output(index).tensor().set_element_type(ov.Type.f32)
    return processor.build()
