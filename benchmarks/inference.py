"""Measure an architecture's frames per second in PyTorch, with random weights.

    python -m benchmarks.inference cebd-yolo --device cuda --compile
    python -m benchmarks.inference cebd-yolo --option size=n

`network` is the forward pass and box decoding. `with_copies` adds moving bytes to the device and
predictions back, as a run does. Neither includes decoding video or non-maximum suppression.
"""

import argparse
import json
import platform
import time
from collections.abc import Callable

import numpy as np
import torch

from penwatch.architectures.catalog import find_architecture, parse_options, resolve_input_size
from penwatch.errors import SettingsError
from penwatch.inference.torch_runtime import BATCH_SIZE, TorchRuntime

WARM_UP_CALLS = 3


def measure_call_rate(function: Callable[[], object], device: str, seconds: float) -> float:
    def call_and_synchronize() -> None:
        function()
        torch.get_device_module(device).synchronize()

    for _ in range(WARM_UP_CALLS):
        call_and_synchronize()
    call_count, started = 0, time.perf_counter()
    while not call_count or time.perf_counter() - started < seconds:
        call_and_synchronize()
        call_count += 1
    return call_count / (time.perf_counter() - started)


def run_benchmark(args: argparse.Namespace) -> dict[str, object]:
    use_gpu = args.device == "cuda"
    if use_gpu and not torch.cuda.is_available():
        raise SettingsError("PyTorch finds no GPU. Use --device cpu.")
    options = parse_options(args.architecture, args.option)
    width, height = resolve_input_size(args.architecture, args.width, args.height)
    dtype, batch_size = (torch.float16, BATCH_SIZE) if use_gpu else (torch.float32, 1)
    batch_size = max(args.batch or batch_size, 1)
    model = find_architecture(args.architecture)(1, **options)
    runtime = TorchRuntime(model, args.device, dtype)
    network = runtime.network
    if args.compile:
        network.compile(dynamic=False)
    pixels = np.random.default_rng(0).integers(
        256, size=(batch_size, height, width, 3), dtype=np.uint8
    )
    with torch.inference_mode():
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(args.device, dtype) / 255
        network_rate = measure_call_rate(lambda: network(images), args.device, args.seconds)
        runtime_rate = measure_call_rate(lambda: runtime.predict(pixels), args.device, args.seconds)
    return {
        "architecture": args.architecture,
        "options": options,
        "input": f"{batch_size}x3x{height}x{width} {dtype}",
        "device": torch.cuda.get_device_name() if use_gpu else platform.machine(),
        "threads": torch.get_num_threads(),
        "compiled": args.compile,
        "network_fps": round(batch_size * network_rate, 1),
        "with_copies_fps": round(batch_size * runtime_rate, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("architecture")
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--width", type=int)
    parser.add_argument("--height", type=int)
    parser.add_argument("--batch", type=int, help=f"default: 1 on cpu, {BATCH_SIZE} on cuda")
    parser.add_argument("--seconds", type=float, default=5, help="for each of the two measurements")
    parser.add_argument("--compile", action="store_true", help="fuse layers with torch.compile")
    try:
        print(json.dumps(run_benchmark(parser.parse_args()), indent=2))
    except SettingsError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
