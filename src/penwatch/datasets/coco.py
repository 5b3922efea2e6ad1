"""Read COCO JSON datasets: one label file in total, or one per split."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError

from penwatch.datasets.dataset import SPLITS, Dataset, Example, read_bytes
from penwatch.datasets.files import ImageIndex, infer_split, list_files, normalize_text
from penwatch.datasets.pixel_boxes import PixelBox, build_example
from penwatch.errors import SettingsError


class _Record(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    """Ids are coerced to strings, because tools write the same id as both 7 and "7"."""


class _Image(_Record):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(_Record):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = False


class _Category(_Record):
    id: str
    name: str
    supercategory: str | None = None


class _Document(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category]


def read_coco(path: Path) -> Dataset | None:
    """Read the directory or JSON file `path`. Return None if it contains no COCO labels."""
    files = list_files(path, {".json"}) if path.is_dir() else [path]
    documents = {file: document for file in files if (document := _parse_document(file))}
    if not documents:
        return None
    root = path if path.is_dir() else path.parent
    index = ImageIndex(root.parent if root.name == "annotations" else root)
    classes = _list_classes(documents.values())
    splits: dict[str, dict[Path, Example]] = {split: {} for split in SPLITS}
    for file, document in documents.items():
        file_split = infer_split(file, index.root)
        for example in _iter_examples(file, document, classes, index):
            split = file_split or infer_split(example.path.parent, index.root) or "train"
            splits[split][example.path] = example
    train, val, test = (list(examples.values()) for examples in splits.values())
    return Dataset(classes, train, val, test)


def _parse_document(file: Path) -> _Document | None:
    try:
        content = json.loads(read_bytes(file))
        is_coco = isinstance(content, dict) and {"images", "categories"} <= content.keys()
        return _Document.model_validate(content) if is_coco else None
    except ValidationError as error:
        details = error.errors()[0]
        field_path = ".".join(map(str, details["loc"]))
        raise SettingsError(f"{file} is not valid COCO: {field_path}: {details['msg']}.") from None
    except ValueError as error:
        raise SettingsError(f"{file} is not UTF-8 JSON: {error}.") from None


def _list_classes(documents: Collection[_Document]) -> list[str]:
    """Merge categories by name, because ids differ between files. Drop Roboflow's unused parent."""
    used_names = set()
    for document in documents:
        used_ids = {annotation.category_id for annotation in document.annotations}
        used_names |= {category.name for category in document.categories if category.id in used_ids}
    categories = [category for document in documents for category in document.categories]
    parents = {entry.supercategory for entry in categories if entry.supercategory != entry.name}
    names = [entry.name for entry in categories if entry.name not in parents - used_names]
    return list(dict.fromkeys(map(normalize_text, names)))


def _iter_examples(
    file: Path, document: _Document, classes: list[str], index: ImageIndex
) -> Iterator[Example]:
    boxes = _group_boxes(file, document, classes)
    for image in document.images:
        path = index.find_image(image.file_name, file, infer_split(file, index.root))
        if path is None:
            raise SettingsError(f"{file} lists {image.file_name}, which is not in {index.root}.")
        yield build_example(path, boxes[image.id], (image.width or 0, image.height or 0), file)


def _group_boxes(file: Path, document: _Document, classes: list[str]) -> dict[str, list[PixelBox]]:
    class_names = {category.id: normalize_text(category.name) for category in document.categories}
    image_ids = {image.id for image in document.images}
    if len(image_ids) < len(document.images):
        raise SettingsError(f"{file} contains a duplicate image id. Export it again.")
    boxes_by_image = defaultdict(list)
    for index, annotation in enumerate(document.annotations):
        if annotation.category_id not in class_names or annotation.image_id not in image_ids:
            raise SettingsError(
                f"{file}: annotation {index} has category_id={annotation.category_id} and "
                f"image_id={annotation.image_id}, but the file does not define both."
            )
        x, y, width, height = annotation.bbox
        if not annotation.iscrowd:
            class_id = classes.index(class_names[annotation.category_id])
            boxes_by_image[annotation.image_id].append((class_id, x, y, x + width, y + height))
    return boxes_by_image
