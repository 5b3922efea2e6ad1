"""A deterministic ONNX detector and footage for it, in which a colored rectangle is a mount."""

from datetime import datetime
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from penwatch.simulation.recorder import encode, write_hikvision, write_mp4

WIDTH, HEIGHT = 160, 96
LEFT_BOX, RIGHT_BOX = (0.1, 0.3, 0.35, 0.7), (0.6, 0.3, 0.85, 0.7)


class Mount(NamedTuple):
    start_s: float
    end_s: float
    box: tuple = LEFT_BOX
    channel: int = 0
    """The RGB channel. The detector finds one rectangle per channel."""
    score: float = 0.9


def write_detector(path, names="{0: 'mounting'}"):
    """Write a model that scores a channel's excess over the other two, and boxes that region."""
    nodes, constants = [], {}

    def add_constant(value):
        name = f"c{len(constants)}"
        constants[name] = value
        return name

    def add_node(op_type, *inputs, **attributes):
        input_names = [value if isinstance(value, str) else add_constant(value) for value in inputs]
        nodes.append(helper.make_node(op_type, input_names, [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def permute_channels(order):
        return add_node("Gather", "images", np.int64(order), axis=1)

    def reduce_max(values, *axes):
        return add_node("ReduceMax", values, axes=axes, keepdims=0)

    other_channels_max = add_node("Max", permute_channels([1, 2, 0]), permute_channels([2, 0, 1]))
    excess = add_node("Sub", "images", other_channels_max)
    excess = add_node("AveragePool", excess, kernel_shape=[5, 5], pads=[2] * 4, count_include_pad=1)
    score = reduce_max(excess, 2, 3)
    half_max = add_node("Mul", add_node("ReduceMax", excess, axes=[2, 3]), np.float32(0.5))
    mask = add_node("Cast", add_node("Greater", excess, half_max), to=TensorProto.FLOAT)
    centers, sizes = [], []
    for reduced_axis, length in (2, WIDTH), (3, HEIGHT):
        profile, indexes = reduce_max(mask, reduced_axis), np.arange(length, dtype=np.float32)
        last = reduce_max(add_node("Mul", profile, indexes + 1), 2)
        first = add_node(
            "Sub", np.float32(length), reduce_max(add_node("Mul", profile, length - indexes), 2)
        )
        centers.append(add_node("Mul", add_node("Add", first, last), np.float32(0.5)))
        sizes.append(add_node("Sub", last, first))
    rows = [add_node("Unsqueeze", value, np.int64([1])) for value in (*centers, *sizes, score)]
    output = add_node("Concat", *rows, axis=1)
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, (1, 3, HEIGHT, WIDTH))],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, (1, 5, 3))],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {"names": names})
    onnx.save(model, path)
    return path


@cache
def _render_floor(width, height):
    tiles = np.random.default_rng(0).integers(80, 150, (12, 20), np.uint8)
    gray = tiles[np.arange(height) * 12 // height][:, np.arange(width) * 20 // width]
    return np.dstack([gray] * 3)


def render_frame(at_s, mounts, size=(WIDTH, HEIGHT)):
    """Render a gray tiled floor, a moving dark shape, and the `mounts` active at `at_s`."""
    width, height = size
    image = _render_floor(width, height).copy()
    x = int((at_s * 0.07) % 0.9 * width)
    image[height * 8 // 10 :, x : x + width // 10] = 30
    for mount in mounts:
        if mount.start_s <= at_s + 1e-6 < mount.end_s:
            left, top, right, bottom = (np.array(mount.box) * (size * 2)).round().astype(int)
            image[top:bottom, left:right] = 10
            image[top:bottom, left:right, mount.channel] = 10 + 255 * mount.score
    return image


def encode_frames(duration_s, mounts=(), *, fps=10, key_s=2, size=(WIDTH, HEIGHT), **options):
    images = (render_frame(index / fps, mounts, size) for index in range(round(duration_s * fps)))
    return list(encode(images, fps=fps, key_every=round(key_s * fps), crf=18, **options))


def write_recording(
    path, duration_s, mounts=(), *, container="mp4", codec="h264", clock=None, **options
):
    frames = encode_frames(duration_s, mounts, codec=codec, **options)
    if container == "mp4":
        write_mp4(path, frames, codec=codec, width=WIDTH, height=HEIGHT)
    else:
        write_hikvision(path, frames, codec=codec, started_at=clock)
    return path


def format_recording_name(channel, clock: datetime):
    return f"ch{channel:02}_{clock:%Y%m%d%H%M%S}.mp4"
