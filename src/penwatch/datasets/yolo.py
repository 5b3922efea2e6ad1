"""Read YOLO datasets: images, label files and class names."""

from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, YAMLError

from penwatch.datasets.dataset import SPLITS, Dataset, Example
from penwatch.datasets.files import infer_split, list_images, read_lines
from penwatch.errors import SettingsError
from penwatch.schemas.boxes import Floats

MAX_OUT_OF_BOUNDS = 0.5
"""A normalized coordinate further outside the image than this is probably in pixels."""
HARD_NEGATIVES_DIRECTORY = "lookalikes"
CONFIG_FILES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")


def read_yolo(path: Path) -> Dataset | None:
    """Read the directory or data.yaml at `path`. Return None if it declares no classes."""
    root = path if path.is_dir() else path.parent
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        return None
    config_files = [root / name for name in CONFIG_FILES] if path.is_dir() else [path]
    config = next((_read_config(file) for file in config_files if file.is_file()), {})
    class_lists = {file.parent: _read_list(file) for file in sorted(root.rglob("classes.txt"))}
    root_classes = _parse_class_names(config, root) or class_lists.get(root, [])
    classes = list(dict.fromkeys(chain(root_classes, *class_lists.values())))
    if not classes:
        return None
    # A classes.txt beside the labels overrides data.yaml; one in the root does not.
    class_lists[root] = root_classes

    def read_example(image_path: Path) -> Example:
        file = _find_label_file(image_path)
        if file is None:
            return Example(image_path)
        directories = file.parent, image_path.parent, *file.parents
        names = next(filter(None, map(class_lists.get, directories)), root_classes or classes)
        boxes, local_ids = _read_label_rows(file, len(names))
        class_ids = np.array([classes.index(names[local_id]) for local_id in local_ids], np.int64)
        return Example(image_path, boxes, class_ids, _read_hard_negatives(root, file))

    paths = {split: _list_split_images(root, config, split) for split in SPLITS}
    if not paths["train"]:
        paths["train"] = sorted(set(list_images(root)) - {*paths["val"], *paths["test"]})
    train, val, test = (list(map(read_example, paths[split])) for split in SPLITS)
    return Dataset(classes, train, val, test, simulated=config.get("simulated") is True)


def is_normalized(coordinates: Floats) -> bool:
    return bool((np.abs(coordinates - 0.5) <= 0.5 + MAX_OUT_OF_BOUNDS).all())


def _read_label_rows(file: Path, class_count: int) -> tuple[Floats, list[int]]:
    """Return the boxes and class ids in `file`, without duplicate rows or empty boxes."""
    rows = {}
    for number, line in enumerate(read_lines(file), 1):
        if not line.strip():
            continue
        try:
            class_id, box = _parse_row(line, class_count)
        except ValueError as error:
            raise SettingsError(f"{file}, line {number}: {error}. Correct or remove it.") from None
        if (box[2:] > box[:2]).all():
            rows[class_id, *box] = box
    return np.array(list(rows.values())).reshape(-1, 4), [class_id for class_id, *_ in rows]


def _parse_row(line: str, class_count: int) -> tuple[int, Floats]:
    # In a space-separated row, a comma inside a token is a decimal mark. Otherwise it separates.
    tokens = [token.strip(",").replace(",", ".") for token in line.split() if token.strip(",")]
    if len(tokens) < 5:
        tokens = line.replace(",", " ").split()
    values = np.array([float(token) for token in tokens])
    if len(values) in (5, 6):  # A sixth value is a model's confidence.
        center, size = values[1:3], values[3:5]
        box = np.concatenate([center - size / 2, center + size / 2])
    elif len(values) >= 7 and len(values) % 2:
        vertices = values[1:].reshape(-1, 2)
        box = np.concatenate([vertices.min(0), vertices.max(0)])
    else:
        raise ValueError("expected a class id, then a box or a polygon")
    if values[0] not in range(class_count):
        raise ValueError(f"class id {tokens[0]} is not in the range 0 to {class_count - 1}")
    if not is_normalized(box):
        raise ValueError("coordinates must be fractions of the image size")
    return int(values[0]), box.clip(0, 1)


def _read_hard_negatives(root: Path, label_file: Path) -> Floats:
    """Read the file that mirrors `label_file` in a separate tree, which other tools ignore."""
    if label_file.is_relative_to(root / "labels"):
        file = root / HARD_NEGATIVES_DIRECTORY / label_file.relative_to(root / "labels")
        if file.is_file():
            return _read_label_rows(file, class_count=1)[0]
    return np.zeros((0, 4))


def _read_config(file: Path) -> dict[str, Any]:
    try:
        config = YAML(typ="safe").load("\n".join(read_lines(file)))
    except YAMLError as error:
        raise SettingsError(f"{file} is not YAML: {getattr(error, 'problem', error)}.") from None
    if not isinstance(config, dict):
        raise SettingsError(f"{file} must be a mapping with keys such as `names` and `train`.")
    return config


def _read_list(file: Path) -> list[str]:
    return [line.strip() for line in read_lines(file) if line.strip()]


def _parse_class_names(config: dict[str, Any], root: Path) -> list[str]:
    names = config.get("names") or []
    if isinstance(names, dict):
        names_by_id = {str(key): name for key, name in names.items()}
        names = [names_by_id.get(str(index)) for index in range(len(names_by_id))]
    if not isinstance(names, list) or None in names:
        raise SettingsError(f"`names` in {root} must list the classes, numbered from 0.")
    return [str(name) for name in names]


def _list_split_images(root: Path, config: dict[str, Any], split: str) -> list[Path]:
    """Return the images that `config` declares for `split`, or else those in its directories."""
    declared = config.get(split) or []
    entries = declared if isinstance(declared, list) else [declared]
    paths = [path for entry in entries for path in _resolve_entry(root, config, str(entry))]
    return paths or [path for path in list_images(root) if infer_split(path.parent, root) == split]


def _resolve_entry(root: Path, config: dict[str, Any], entry: str) -> list[Path]:
    """List the images of `entry`, despite a `path` on another machine or Roboflow's extra `../`."""
    entry = entry.replace("\\", "/")
    base = root / str(config.get("path") or "")
    for candidate in (root / entry.removeprefix("../"), base / entry, root / entry):
        if candidate.is_file():
            return [candidate.parent / line.replace("\\", "/") for line in _read_list(candidate)]
        if paths := list_images(candidate):
            return paths
    return []


def _find_label_file(image_path: Path) -> Path | None:
    """Search a `labels` tree that mirrors the `images` directory, then beside `image_path`."""
    candidates = [image_path]
    if images := next((path for path in image_path.parents if path.name.lower() == "images"), None):
        relative_path = image_path.relative_to(images)
        candidates[:0] = [images.with_name(name) / relative_path for name in ("labels", "Labels")]
    files = (path.with_suffix(suffix) for path in candidates for suffix in (".txt", ".TXT"))
    return next((file for file in files if file.is_file()), None)
