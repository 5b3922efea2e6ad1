"""The tuned peer: Ultralytics YOLO11n on OpenVINO at 5 fps. Prints its multiple of real time.

It runs in its own environment (`make .tools/peer/.installed`). Its weights are random, which
costs the same as trained ones and produces no boxes for non-maximum suppression.
"""

import os
import sys
import time
from itertools import islice
from pathlib import Path

SAMPLE_FPS, SAMPLE_S, WARM_UP_FRAMES = 5, 120, 10
INPUT_SIZE = 384, 640


def main(video: str, fps: int, cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    os.chdir(cache)
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_VERBOSE": "false", "YOLO_CONFIG_DIR": str(cache)}
    from ultralytics import YOLO

    model_directory = cache / "yolo11n_openvino_model"
    if not model_directory.exists():
        YOLO("yolo11n.yaml").export(format="openvino", imgsz=INPUT_SIZE)
    model = YOLO(model_directory, task="detect")
    results = model.predict(video, stream=True, vid_stride=fps // SAMPLE_FPS, imgsz=INPUT_SIZE)
    list(islice(results, WARM_UP_FRAMES))
    started = time.monotonic()
    frame_count = sum(1 for _ in islice(results, SAMPLE_S * SAMPLE_FPS))
    print(frame_count / SAMPLE_FPS / (time.monotonic() - started))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
