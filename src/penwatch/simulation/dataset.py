"""Generate a labeled dataset of the simulated barn, in YOLO's directory layout."""

from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from penwatch.schemas.boxes import Image, format_yolo_row
from penwatch.simulation.barn import Barn, Episode, plan_episode
from penwatch.simulation.herd import RISE_S
from penwatch.simulation.scene import CAMERAS

_DATA_YAML = "train: images/train\nval: images/val\nnames: [mounting]\nsimulated: true\n"
_RNG_STREAMS = {"train": 1, "val": 2}  # Footage uses stream 0, so no episode is shared.
_EPISODE_DURATION_S = 36.0
_MOUNTS_PER_EPISODE = 3
_NIGHT_PROBABILITY = 0.45


def write_dataset(
    directory: Path,
    barn: Barn | None = None,
    *,
    seed: int = 0,
    image_count: int = 1500,
    val_fraction: float = 0.1,
    varied: bool = False,
) -> Path:
    """Write JPEG images and their labels to `directory`, and return the path of `data.yaml`.

    Three images in five show a mount, each a different one. The rest have an empty label file.
    If `varied`, pairs face in any direction and every other episode is crowded.
    """
    barn = barn or Barn()
    val_count = round(image_count * val_fraction)
    for split, split_size in (("train", image_count - val_count), ("val", val_count)):
        images, labels = directory / "images" / split, directory / "labels" / split
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        examples = _generate_examples(barn, _RNG_STREAMS[split], seed, varied)
        for index, (image, boxes) in enumerate(islice(examples, split_size)):
            bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
            _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])
            (images / f"{split}-{index:05d}.jpg").write_bytes(jpeg.tobytes())
            (labels / f"{split}-{index:05d}.txt").write_text("".join(map(format_yolo_row, boxes)))
    (directory / "data.yaml").write_text(_DATA_YAML)
    return directory / "data.yaml"


def _generate_examples(
    barn: Barn, stream: int, seed: int, varied: bool
) -> Iterator[tuple[Image, np.ndarray]]:
    rng = np.random.default_rng([stream, seed])
    for index, camera in enumerate(cycle(CAMERAS)):
        pen = CAMERAS[camera].pen
        options = {"crowded": varied and index % 2 == 1, "any_heading": varied}
        episode = plan_episode(
            [stream, seed, index], pen, _EPISODE_DURATION_S, _MOUNTS_PER_EPISODE, **options
        )
        for at_s in _sample_times(rng, episode):
            image = barn.render(episode, camera, at_s, night=rng.random() < _NIGHT_PROBABILITY)
            yield image, barn.find_boxes(episode, camera, at_s)


def _sample_times(rng: np.random.Generator, episode: Episode) -> list[float]:
    """Sample a time in each mount, one in the chin rest before the last, and one between two."""
    first, second, *_ = mounts = episode.herd.mounts
    inset_s = RISE_S / 4
    during_s = [rng.uniform(mount.started_s + inset_s, mount.ended_s - inset_s) for mount in mounts]
    chin_rest_s = mounts[-1].started_s - rng.uniform(inset_s, 1.0)
    between_s = rng.uniform(first.ended_s + RISE_S, second.started_s - RISE_S)
    return [*during_s, chin_rest_s, between_s]
