"""Save a network to a model directory, and load it again."""

import copy
import io
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from penwatch.architectures.catalog import find_architecture
from penwatch.architectures.network import Network
from penwatch.errors import SettingsError
from penwatch.schemas.model_card import GRAPH_FILE, WEIGHTS_FILE, ModelCard

OPSET_VERSION = 17


def save_model(network: Network, card: ModelCard, directory: Path) -> None:
    """Write the float32 weights, the ONNX graph and `card` to `directory`."""
    network = copy.deepcopy(network).to("cpu", torch.float32).eval()
    directory.mkdir(parents=True, exist_ok=True)
    weights = {key: tensor.contiguous() for key, tensor in network.state_dict().items()}
    (directory / WEIGHTS_FILE).write_bytes(save(weights))
    onnx.save(_export_detector(network, card), directory / GRAPH_FILE)
    card.write(directory)


def load_network(directory: Path, card: ModelCard) -> Network:
    """Return the network in `directory`, which `card` describes, in evaluation mode."""
    network = find_architecture(card.architecture)(len(card.classes), **card.options)
    try:
        network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise SettingsError(
            f"{directory / WEIGHTS_FILE} is missing or is not a {card.architecture} network."
        ) from error
    return network.eval()


def _export_detector(network: Network, card: ModelCard) -> onnx.ModelProto:
    """Export with the class names as metadata, so the .onnx file also works without a card."""
    graph = export_graph(
        network,
        torch.zeros(1, 3, card.input_height, card.input_width),
        input_names=["images"],
        output_names=["predictions"],
        dynamic_axes={"images": {0: "batch"}, "predictions": {0: "batch"}},
    )
    onnx.helper.set_model_props(graph, {"names": repr(dict(enumerate(card.classes)))})
    return graph


def export_graph(module: nn.Module, example: Tensor, **options: Any) -> onnx.ModelProto:
    """Trace `module` on the input `example`. `options` are those of `torch.onnx.export`."""
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but faster. It warns that it fixes the image size.
        deprecated = "You are using the legacy TorchScript|The feature will be removed"
        warnings.filterwarnings("ignore", deprecated, DeprecationWarning)
        constant_size = "Converting a tensor to a Python|Iterating over a tensor"
        warnings.filterwarnings("ignore", constant_size, torch.jit.TracerWarning)
        torch.onnx.export(
            module, (example,), buffer, dynamo=False, opset_version=OPSET_VERSION, **options
        )
    return onnx.load_from_string(buffer.getvalue())
