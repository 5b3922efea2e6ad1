"""Read ONNX graphs with OpenVINO alone, and import third-party graphs as model directories."""

import ast
import shutil
from pathlib import Path
from typing import Any

import openvino as ov
from openvino.frontend import FrontEndManager

from penwatch.errors import SettingsError
from penwatch.schemas.model_card import GRAPH_FILE, ModelCard

DEFAULT_SIDE_PX = 640


def import_graph(path: Path, model_directory: Path) -> ModelCard:
    """Copy the ONNX graph at `path`, in the common YOLO layout, and write a card for it."""
    graph = read_graph(path)
    classes = _read_class_names(graph, path)
    width, height = _read_input_size(graph, path)
    _check_output(graph, path, width, height, len(classes))
    model_directory.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, model_directory / GRAPH_FILE)
    try:
        read_graph(model_directory / GRAPH_FILE)
    except SettingsError:
        raise SettingsError(f"{path} has external weights. Export it as a single file.") from None
    card = ModelCard(
        classes=classes,
        mount_classes=classes if len(classes) == 1 else [],
        input_width=width,
        input_height=height,
    )
    card.write(model_directory)
    return card


def read_graph(path: Path) -> ov.Model:
    """Read the ONNX file at `path`, or raise `SettingsError`."""
    if not path.is_file():
        raise SettingsError(f"The model file {path} does not exist.")
    # Core.read_model would try every frontend, and the other frontends log errors.
    frontend = FrontEndManager().load_by_framework("onnx")
    try:
        return frontend.convert(frontend.load(str(path)))
    except Exception as error:  # OpenVINO's exceptions have no narrower base class.
        raise SettingsError(
            f"{path} is not an ONNX graph that OpenVINO can read. Export it again."
        ) from error


def fix_input_shape(graph: ov.Model, width: int, height: int) -> int:
    """Make the input shape of `graph` static, and return its batch size.

    A dynamic batch size becomes 1, so that an image's result cannot depend on its batch.
    """
    batch_size = _get_length(graph.input().partial_shape[0], 1)
    if graph.input().partial_shape.is_dynamic:
        graph.reshape([batch_size, 3, height, width])
    return batch_size


def _get_length(dimension: ov.Dimension, default: int) -> int:
    return dimension.get_length() if dimension.is_static else default


def _is_compatible(shape: ov.PartialShape, rank: int, channels: int) -> bool:
    return _get_length(shape.rank, 0) == rank and _get_length(shape[1], channels) == channels


def _read_metadata(graph: ov.Model, key: str) -> Any:
    """Parse the metadata value for `key`, which exporters write as a Python or JSON literal."""
    if not graph.has_rt_info(["framework", key]):
        return None
    try:
        return ast.literal_eval(graph.get_rt_info(["framework", key]).astype(str))
    except ValueError, SyntaxError:
        return None


def _read_class_names(graph: ov.Model, path: Path) -> list[str]:
    names = _read_metadata(graph, "names")
    if isinstance(names, dict):
        names_by_id = {str(class_id): name for class_id, name in names.items()}
        names = [names_by_id.get(str(class_id)) for class_id in range(len(names_by_id))]
    if not isinstance(names, list) or not names or None in names:
        raise SettingsError(
            f"{path} does not name its classes. Add `names` metadata such as {{0: 'mounting'}}."
        )
    return [str(name) for name in names]


def _read_input_size(graph: ov.Model, path: Path) -> tuple[int, int]:
    has_float_input = len(graph.inputs) == 1 and graph.input().element_type.is_real()
    if not has_float_input or not _is_compatible(graph.input().partial_shape, rank=4, channels=3):
        raise SettingsError(f"{path} must have one float input of shape (batch, 3, height, width).")
    match _read_metadata(graph, "imgsz"):
        case [int(height), int(width)]:
            pass
        case _:
            height = width = DEFAULT_SIDE_PX
    shape = graph.input().partial_shape
    return _get_length(shape[3], width), _get_length(shape[2], height)


def _check_output(graph: ov.Model, path: Path, width: int, height: int, class_count: int) -> None:
    try:
        fix_input_shape(graph, width, height)
    except RuntimeError as error:
        raise SettingsError(
            f"{path} does not accept {width}x{height} images. Export it at a fixed size."
        ) from error
    shapes = [output.partial_shape for output in graph.outputs]
    if len(shapes) != 1 or not _is_compatible(shapes[0], rank=3, channels=4 + class_count):
        raise SettingsError(
            f"{path} outputs {', '.join(map(str, shapes))}, but the common YOLO layout for its "
            f"classes is one output of shape (batch, {4 + class_count}, predictions). "
            "Export it as a plain detector, without NMS."
        )
