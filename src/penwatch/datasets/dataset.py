"""The in-memory dataset that every label format is read into."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from penwatch.errors import SettingsError
from penwatch.schemas.boxes import Floats, Image

SPLITS = ("train", "val", "test")
THUMBNAIL_SIDE_PX = 32


class Thumbnail(NamedTuple):
    """A grayscale signature of an image that survives resizing and re-encoding."""

    pixels: NDArray[np.uint8]
    source_area_px: int


@dataclass(frozen=True, eq=False)
class Example:
    """An image and its boxes. An example without boxes is a negative."""

    path: Path
    boxes: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    classes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    hard_negatives: Floats = field(default_factory=lambda: np.zeros((0, 4)))
    """Hard negatives: boxes of rejected detections, which training crops oversample."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(read_bytes(self.path)).hexdigest()

    @cached_property
    def thumbnail(self) -> Thumbnail:
        image = read_image(self.path)
        resized = cv2.resize(image, (THUMBNAIL_SIDE_PX,) * 2, interpolation=cv2.INTER_AREA)
        gray = cv2.cvtColor(resized, cv2.COLOR_RGB2GRAY)
        return Thumbnail(np.asarray(gray, np.uint8).ravel(), image.shape[0] * image.shape[1])


@dataclass(frozen=True)
class Dataset:
    """Class names and the examples of each split. `source` is an absolute path or s3:// URL."""

    classes: list[str]
    train: list[Example]
    val: list[Example]
    test: list[Example] = field(default_factory=list)
    simulated: bool = False
    source: str = ""

    @property
    def splits(self) -> dict[str, list[Example]]:
        return dict(zip(SPLITS, (self.train, self.val, self.test), strict=True))

    @property
    def examples(self) -> list[Example]:
        return self.train + self.val + self.test

    def select_classes(self, names: list[str]) -> Self:
        """Return every image with only the boxes of the classes `names`, renumbered from 0."""
        names = list(dict.fromkeys(names))
        for name in names:
            if name not in self.classes:
                known = ", ".join(self.classes)
                raise SettingsError(f"The dataset has no class {name!r}. Its classes are: {known}.")
        id_map = np.array([names.index(name) if name in names else -1 for name in self.classes])

        def remap_classes(example: Example) -> Example:
            ids = id_map[example.classes]
            return replace(example, boxes=example.boxes[ids >= 0], classes=ids[ids >= 0])

        train, val, test = (list(map(remap_classes, split)) for split in self.splits.values())
        return replace(self, classes=names, train=train, val=val, test=test)

    def compute_fingerprint(self) -> str:
        """Return a digest of the images, boxes, classes and splits. It ignores file names."""
        rows = sorted(
            f"{split} {example.digest} {example.classes.tolist()} {example.boxes.round(5).tolist()}"
            for split, examples in self.splits.items()
            for example in examples
        )
        return hashlib.sha256("\n".join([*self.classes, *rows]).encode()).hexdigest()[:16]


def filter_positives(examples: list[Example]) -> list[Example]:
    """Return the `examples` that have at least one box."""
    return [example for example in examples if len(example.boxes)]


def read_image(path: Path) -> Image:
    """Read the image at `path` as RGB and apply its EXIF orientation, as labeling tools do."""
    data = np.frombuffer(read_bytes(path), np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if len(data) else None
    if image is None:
        raise SettingsError(f"{path} is not a readable image. Replace or remove it.")
    return np.asarray(image, np.uint8)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None
