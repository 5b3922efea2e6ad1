"""Detect data leakage: identical files, near-duplicate images and frames of the same clip."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from penwatch.datasets.dataset import THUMBNAIL_SIDE_PX, Example
from penwatch.datasets.files import parse_clip_id, parse_photo_id
from penwatch.errors import SettingsError

MAX_PIXEL_DIFFERENCE = 5
"""In gray levels, at any thumbnail pixel. A mean would not separate the frames of a fixed camera,
which differ only where an animal has moved."""
MAX_RESIZED_PIXEL_DIFFERENCE = 18
"""For images of different sizes: resizing shifts edges. One camera's frames share a size."""


@dataclass(frozen=True)
class DuplicateIndex:
    """The signatures of a set of images, at 1 KB per image."""

    thumbnails: NDArray[np.uint8]
    areas_px: NDArray[np.int64]
    photo_ids: frozenset[str]
    clip_ids: frozenset[str]

    @classmethod
    def from_examples(cls, examples: list[Example]) -> Self:
        thumbnails = np.array([example.thumbnail.pixels for example in examples], np.uint8)
        return cls(
            thumbnails.reshape(-1, THUMBNAIL_SIDE_PX**2),
            np.array([example.thumbnail.source_area_px for example in examples], np.int64),
            frozenset(filter(None, (parse_photo_id(example.path) for example in examples))),
            frozenset(filter(None, (parse_clip_id(example.path) for example in examples))),
        )

    @classmethod
    def from_file(cls, file: Path) -> Self:
        try:
            with np.load(file, allow_pickle=False) as arrays:
                photos, clips = (frozenset(arrays[key].tolist()) for key in ("photos", "clips"))
                return cls(arrays["thumbnails"], arrays["areas_px"], photos, clips)
        except OSError, EOFError, ValueError, KeyError, BadZipFile:
            raise SettingsError(f"{file} is corrupt. Restore or remove it.") from None

    def to_file(self, file: Path) -> None:
        photos, clips = (np.array(sorted(ids), str) for ids in (self.photo_ids, self.clip_ids))
        np.savez_compressed(
            file, thumbnails=self.thumbnails, areas_px=self.areas_px, photos=photos, clips=clips
        )

    def merge(self, other: DuplicateIndex) -> DuplicateIndex:
        return DuplicateIndex(
            np.concatenate([self.thumbnails, other.thumbnails]),
            np.concatenate([self.areas_px, other.areas_px]),
            self.photo_ids | other.photo_ids,
            self.clip_ids | other.clip_ids,
        )

    def has_duplicate(self, example: Example) -> bool:
        if parse_photo_id(example.path) in self.photo_ids:
            return True
        pixels, matches = example.thumbnail.pixels.astype(np.int16), np.arange(len(self.areas_px))
        is_resized = self.areas_px != example.thumbnail.source_area_px
        tolerances = np.where(is_resized, MAX_RESIZED_PIXEL_DIFFERENCE, MAX_PIXEL_DIFFERENCE)
        for columns in (slice(None, None, 37), slice(None)):  # A sparse pass rejects most images.
            differences = np.abs(self.thumbnails[matches, columns] - pixels[columns]).max(1)
            matches = matches[differences <= tolerances[matches]]
        return len(matches) > 0


def remove_leaks(
    examples: list[Example], split: str, index: DuplicateIndex, source: str
) -> tuple[list[Example], list[str]]:
    """Return the `examples` that are not in `index`, and warnings naming `split` and `source`."""
    unique = [example for example in examples if not index.has_duplicate(example)]
    kept = [example for example in unique if parse_clip_id(example.path) not in index.clip_ids]
    excluded_counts = {
        f"they duplicate {source}": len(examples) - len(unique),
        f"their clips are also in {source}": len(unique) - len(kept),
    }
    return kept, [
        f"Excluded {count} of {len(examples)} {split} images: {reason}."
        for reason, count in excluded_counts.items()
        if count
    ]
