"""Format a dataset's label files: YOLO, COCO, and a CSV of each label's provenance."""

import csv
import io
import json
import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from penwatch.clock import SAMPLE_PERIOD_US, to_datetime
from penwatch.datasets.dataset import SPLITS
from penwatch.datasets.files import format_frame_name
from penwatch.datasets.yolo import HARD_NEGATIVES_DIRECTORY
from penwatch.labeling.labels import LabeledFrame
from penwatch.schemas.boxes import format_yolo_row
from penwatch.schemas.stored import compute_digest

CLASS_NAME = "mounting"
ORIGIN_COLUMNS = "picture", "side", "date", "role", "verdict_id", "verdict", "box_labelled_by"
ImageSizes = Mapping[str, tuple[int, int]]  # Width and height in pixels, by `DatasetEntry.path`.


class DatasetEntry(NamedTuple):
    path: str  # Of the image, relative to the dataset's root.
    frame: LabeledFrame
    split: str

    @classmethod
    def from_frame(cls, frame: LabeledFrame, split: str) -> Self:
        """Name the image as a frame of a clip, which is how training groups related images."""
        slug = re.sub(r"[^A-Za-z0-9-]+", "-", frame.camera).strip("-")[:40].lower()
        camera = slug if slug == frame.camera else f"{slug}-{compute_digest(frame.camera)[:6]}"
        clip = f"{to_datetime(frame.clip_start_us):%Y%m%dT%H%M%SZ}_{camera}"
        name = format_frame_name(clip, frame.at_us // SAMPLE_PERIOD_US % 10**6)
        return cls(f"images/{split}/{name}", frame, split)


def build_label_files(entries: list[DatasetEntry], sizes_px: ImageSizes) -> dict[str, str]:
    """Return the text of every label file, by path relative to the dataset's root."""
    files = {}
    for path, frame, _ in entries:
        name = f"{path.removeprefix('images/').removesuffix('.jpg')}.txt"
        files[f"labels/{name}"] = "".join(format_yolo_row(label.box) for label in frame.labels)
        if frame.verdict and frame.role == "rejected" and frame.verdict.item.region.box:
            files[f"{HARD_NEGATIVES_DIRECTORY}/{name}"] = format_yolo_row(
                frame.verdict.item.region.box
            )
    for split in list_splits(entries):
        split_entries = [entry for entry in entries if entry.split == split]
        files[f"annotations/{split}.json"] = _format_coco(split_entries, sizes_px)
    return files | {"origins.csv": _format_origins(entries)}


def format_data_yaml(entries: list[DatasetEntry], simulated: bool) -> str:
    splits = "".join(f"{split}: images/{split}\n" for split in list_splits(entries))
    return f"{splits}names: [{CLASS_NAME}]\n" + ("simulated: true\n" if simulated else "")


def list_splits(entries: list[DatasetEntry]) -> list[str]:
    return [split for split in SPLITS if any(entry.split == split for entry in entries)]


def _format_coco(entries: list[DatasetEntry], sizes_px: ImageSizes) -> str:
    images, annotations = [], list[dict[str, object]]()
    for image_id, entry in enumerate(entries, 1):
        width, height = sizes_px[entry.path]
        name = entry.path.rpartition("/")[2]
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        for (left, top, right, bottom), source in entry.frame.labels:
            box_width, box_height = (right - left) * width, (bottom - top) * height
            box_px = left * width, top * height, box_width, box_height
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": 1,
                "bbox": [round(value, 2) for value in box_px],
                "area": round(box_width * box_height, 2),
                "iscrowd": 0,
                "attributes": {"labelled_by": source},
            }
            annotations.append(annotation)
    categories = [{"id": 1, "name": CLASS_NAME}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def _format_origins(entries: list[DatasetEntry]) -> str:
    """Return a CSV row per box, in label file order, and one per image without boxes."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(ORIGIN_COLUMNS)
    for path, frame, split in entries:
        verdict_id, answer = (frame.verdict.id, frame.verdict.answer) if frame.verdict else ("", "")
        for source in [str(label.source) for label in frame.labels] or [""]:
            writer.writerow([path, split, frame.date, frame.role, verdict_id, answer, source])
    return buffer.getvalue()
