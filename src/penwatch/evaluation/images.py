"""Evaluate models on held-out images, with the detector that the nightly run uses."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from penwatch.console import track_progress
from penwatch.datasets import Dataset, Example, read_dataset, read_image, split_dataset
from penwatch.datasets.dataset import filter_positives
from penwatch.datasets.duplicates import DuplicateIndex, remove_leaks
from penwatch.datasets.splits import TEST_INDEX_FILE, TRAIN_INDEX_FILE
from penwatch.errors import SettingsError
from penwatch.evaluation.metrics import MIN_EVALUATION_SCORE, Metrics, score_detections
from penwatch.inference.openvino_runtime import get_thread_count, supports_int8
from penwatch.inference.verifier import VerifiedDetector
from penwatch.registry import LocalModel, fetch_model
from penwatch.schemas.boxes import Detections
from penwatch.schemas.model_card import ModelCard


class Evaluation(BaseModel):
    """One model's box metrics. The field names are the `--json` keys of `penwatch evaluate`."""

    model_version: str
    precision: float
    recall: float
    f1: float
    map50: float
    map50_95: float
    threshold: float
    dataset: str
    classes: list[str]
    side: str
    held_out: bool
    pictures: int
    boxes: int
    notes: list[str]

    @property
    def basis(self) -> str:
        images = f"{self.pictures} {self.side} images of {self.dataset}"
        return f"{images}, with {self.boxes} boxes of {', '.join(self.classes)}"

    def __str__(self) -> str:
        names = *Metrics._fields, "threshold"
        rows = (f"  {name:<11}{getattr(self, name):.3f}" for name in names)
        return "\n".join([f"{self.model_version} on {self.basis}:", *rows, *self.notes])


class _Selection(NamedTuple):
    split: str
    examples: list[Example]
    held_out: bool
    """False if every labeled image is a training image of one of the models."""
    warnings: list[str]


def evaluate_models(
    references: Sequence[str],
    source: str | Path,
    classes: list[str] | None = None,
    *,
    tracking_uri: str | None = None,
) -> list[Evaluation]:
    """Score the models in `references` on the same held-out images of the dataset at `source`.

    `classes` defaults to those that the first model shares with the dataset.
    """
    with TemporaryDirectory() as scratch:
        models = [
            fetch_model(reference, Path(scratch, str(index)), tracking_uri=tracking_uri)
            for index, reference in enumerate(references)
        ]
        dataset = read_dataset(source)
        classes = list(dict.fromkeys(classes or _infer_classes(models[0], dataset)))
        selection = _select_images(dataset, classes, models)
        return [_evaluate_model(model, selection, classes, dataset.source) for model in models]


def _infer_classes(model: LocalModel, dataset: Dataset) -> list[str]:
    model_classes = ModelCard.read(model.directory).classes
    if shared := [name for name in dataset.classes if name in model_classes]:
        return shared
    if len(dataset.classes) == 1:
        return dataset.classes
    raise SettingsError(
        f"{model.version} detects {', '.join(model_classes)}, but the dataset labels "
        f"{', '.join(dataset.classes)}. Pass the mount class with --classes."
    )


def _select_images(dataset: Dataset, classes: list[str], models: list[LocalModel]) -> _Selection:
    """Select the first split that has a box of `classes` after training images are excluded."""
    subset, warnings, indexes = dataset.select_classes(classes), [], {}
    for model in models:
        if index := _load_train_index(model, dataset):
            indexes[f"the training set of {model.version}"] = index
            continue
        warnings.append(f"{model.version} has no record of its training images.")
        if filter_positives(subset.val + subset.test):
            indexes["train"] = DuplicateIndex.from_examples(subset.train)
    candidates = _iter_splits(subset, models)
    splits = [(name, examples) for name, examples in candidates if filter_positives(examples)]
    if not splits:
        raise SettingsError(f"No image in {dataset.source} has a box of {', '.join(classes)}.")
    for name, examples in splits:
        for source, index in indexes.items():
            examples, leak_warnings = remove_leaks(examples, name, index, source)
            warnings += leak_warnings
        if filter_positives(examples):
            return _Selection(name, examples, True, warnings)
    warnings.append("No labeled image is held out: the metrics are from training images.")
    return _Selection(*splits[0], False, warnings)


def _iter_splits(dataset: Dataset, models: list[LocalModel]) -> Iterator[tuple[str, list[Example]]]:
    yield "test", dataset.test
    yield "val", dataset.val
    for model in models:
        if (model.directory / TEST_INDEX_FILE).is_file():
            index = DuplicateIndex.from_file(model.directory / TEST_INDEX_FILE)
            if len(index.thumbnails):
                yield "carved test", list(filter(index.has_duplicate, dataset.train))
    yield "train" if dataset.val or dataset.test else "unsplit", dataset.train


def _load_train_index(model: LocalModel, dataset: Dataset) -> DuplicateIndex | None:
    """Read the model's index, or rebuild it if its card has the fingerprint of `dataset`."""
    if (model.directory / TRAIN_INDEX_FILE).is_file():
        return DuplicateIndex.from_file(model.directory / TRAIN_INDEX_FILE)
    card = ModelCard.read(model.directory)
    if card.data_fingerprint and set(card.classes) <= set(dataset.classes):
        subset = dataset.select_classes(card.classes)
        if subset.compute_fingerprint() == card.data_fingerprint:
            return DuplicateIndex.from_examples(split_dataset(subset).train)
    return None


def _evaluate_model(
    model: LocalModel, selection: _Selection, classes: list[str], source: str
) -> Evaluation:
    card = ModelCard.read(model.directory)
    class_ids = _map_classes(card, model.version, classes)
    detections = _detect_boxes(model, selection.examples, class_ids, merge=len(classes) == 1)
    notes = selection.warnings + [
        f"The class {name!r} of {model.version} is mapped to {classes[0]!r}."
        for name in class_ids
        if name not in classes
    ]
    if card.simulated:
        notes.append(f"{model.version} was trained on simulated footage.")
    if card.int8 and supports_int8(card.int8_weight_bits):
        notes.append(f"{model.version} ran in int8.")
    elif card.int8:
        notes.append(f"{model.version} ran in float: this CPU does not support its int8 graph.")
    return Evaluation(
        model_version=model.version,
        **score_detections(detections, selection.examples, card.threshold)._asdict(),
        threshold=card.threshold,
        dataset=source,
        classes=classes,
        side=selection.split,
        held_out=selection.held_out,
        pictures=len(selection.examples),
        boxes=sum(len(example.boxes) for example in selection.examples),
        notes=notes,
    )


def _map_classes(card: ModelCard, version: str, classes: list[str]) -> dict[str, int]:
    """Map model class names to indexes in `classes`. A single class may differ in name."""
    if set(classes) <= set(card.classes):
        return {name: index for index, name in enumerate(classes)}
    if len(classes) == 1 and (card.mount_classes or len(card.classes) == 1):
        return dict.fromkeys(card.mount_classes or card.classes, 0)
    raise SettingsError(
        f"{version} detects {', '.join(card.classes)}, not {', '.join(classes)}. Pass --classes."
    )


def _detect_boxes(
    model: LocalModel, examples: list[Example], class_ids: dict[str, int], *, merge: bool
) -> list[Detections]:
    """Detect the classes in `class_ids` and renumber them. `merge` treats them as one class."""
    merged_classes = list(class_ids) if merge else None
    detector = VerifiedDetector(model.directory, classes=merged_classes, threads=get_thread_count())
    id_map = np.array([class_ids.get(name, -1) for name in detector.card.classes])
    results = []
    with track_progress(f"Evaluating {model.version}", len(examples)) as report_progress:
        for example in examples:
            [raw] = detector.detect([read_image(example.path)], MIN_EVALUATION_SCORE)
            ids = id_map[raw.classes]
            results.append(Detections(raw.boxes[ids >= 0], raw.scores[ids >= 0], ids[ids >= 0]))
            report_progress(len(results))
    return results
