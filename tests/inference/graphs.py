"""Minimal ONNX graphs with known outputs."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def write_graph(path, predictions, *, names="{0: 'mounting'}", shape=("batch", 3, 64, 128)):
    """Write a graph that outputs `predictions`, with scores scaled by the maximum pixel value."""
    rows = np.float32(predictions).T[None]
    is_box = (np.arange(rows.shape[1]) < 4)[None, :, None]
    constants = {
        "boxes": rows * is_box,
        "scores": rows * ~is_box,
        "gain_shape": np.int64([-1, 1, 1]),
    }
    nodes = [
        helper.make_node("ReduceMax", ["images"], ["max_pixel"], axes=[1, 2, 3]),
        helper.make_node("Reshape", ["max_pixel", "gain_shape"], ["gain"]),
        helper.make_node("Mul", ["gain", "scores"], ["scaled"]),
        helper.make_node("Add", ["scaled", "boxes"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "constant_detector",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, (shape[0], *rows.shape[1:]))],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    if names:
        helper.set_model_props(model, {"names": names})
    onnx.save(model, path)
    return path
