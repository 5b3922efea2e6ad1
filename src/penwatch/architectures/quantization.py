"""Post-training int8 quantization of an ONNX graph, with NNCF."""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnx

from penwatch.schemas.boxes import Image

QUANTIZED_OP_TYPES = {"Conv", "ConvTranspose", "MatMul", "Gemm"}
WEIGHT_BITS = 7
"""With 8 bits, accumulators overflow on processors without VNNI or AMX."""


def quantize_graph(source: Path, target: Path, images: Sequence[Image]) -> None:
    """Write an int8 copy of `source` to `target`, calibrated on the letterboxed `images`."""
    graph = onnx.load(source)
    input_name = graph.graph.input[0].name
    # Importing NNCF warns of a missing CUDA compiler, which it does not need here.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    # NNCF draws progress bars on standard output, which is reserved for `--json`.
    with redirect_stdout(io.StringIO()):
        import nncf
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet

        nncf.set_log_level(logging.ERROR)
        quantized = nncf.quantize(
            graph,
            nncf.Dataset(images, lambda image: {input_name: _to_input_array(image)}),
            subset_size=len(images),
            target_device=nncf.TargetDevice.CPU,
            ignored_scope=nncf.Scope(names=_find_box_decoding_nodes(graph), validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=nncf.OverflowFix.ENABLE,
                # The default averages per-image ranges, which clips the activations of rare mounts.
                activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
                disable_bias_correction=True,
            ),
        )
    onnx.save(quantized, target)


def _to_input_array(image: Image) -> np.ndarray:
    return image.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255


def _find_box_decoding_nodes(graph: onnx.ModelProto) -> list[str]:
    """Return the nodes that feed no convolution. They decode predictions, and stay in float."""
    quantized_inputs: set[str] = set()
    names = []
    for node in reversed(graph.graph.node):
        if node.op_type in QUANTIZED_OP_TYPES or quantized_inputs.intersection(node.output):
            quantized_inputs.update(node.input)
        else:
            names.append(node.name)
    return names
