"""Prepare the splits, batches, model card and initial weights for a training request."""

import hashlib
import math
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from penwatch.architectures import dinov2
from penwatch.architectures.catalog import find_architecture, parse_options
from penwatch.architectures.compact import Compact
from penwatch.architectures.hub import download_weights
from penwatch.architectures.network import Network
from penwatch.architectures.serialization import load_network
from penwatch.datasets import Dataset, DatasetSplit, read_dataset, read_image, split_dataset
from penwatch.datasets.dataset import filter_positives
from penwatch.errors import SettingsError
from penwatch.registry import fetch_model
from penwatch.schemas.model_card import ModelCard
from penwatch.training.batches import BatchSource
from penwatch.training.loop import Budget, TrainingPlan
from penwatch.training.recipes import Recipe, choose_recipe
from penwatch.training.request import TrainingRequest
from penwatch.verification.negatives import UnlabeledFrame, list_unlabeled_frames

PAPER_FRACTIONS = (0.7, 0.2, 0.1)
TRAIN_VAL_FRACTIONS = (0.9, 0.1)
DEFAULT_ARCHITECTURE = "compact"
NO_NEGATIVES_WARNING = (
    "Every training image has a box, so the model may detect any animal as a mount. "
    "Add unlabelled images of the same animals not mounting."
)


@dataclass(frozen=True)
class BaseCheckpoint:
    """A model to fine-tune."""

    version: str
    card: ModelCard
    weights: dict[str, Tensor]


@dataclass(frozen=True)
class TrainingSetup:
    request: TrainingRequest
    dataset: Dataset
    split: DatasetSplit
    recipe: Recipe
    batches: BatchSource
    card: ModelCard
    network: Network
    unlabeled: list[UnlabeledFrame]

    @property
    def warnings(self) -> list[str]:
        has_negatives = len(filter_positives(self.split.train)) < len(self.split.train)
        if self.card.mount_classes and not has_negatives:
            return [*self.split.notes, NO_NEGATIVES_WARNING]
        return self.split.notes

    @property
    def budget(self) -> Budget:
        request = self.request
        has_epoch_limit = request.epochs or "epochs" in request.settings or not request.minutes
        epochs = self.recipe.epochs if has_epoch_limit else math.inf
        return Budget(epochs * self.batches.steps_per_epoch, 60 * (request.minutes or math.inf))

    @property
    def key(self) -> str:
        """The checkpoint key. A run can resume another only if their keys are equal."""
        inputs = (self.card, self.recipe, self.budget, self.request.seed)
        return f"{self.request.name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"

    def build_plan(self, checkpoint_path: Path) -> TrainingPlan:
        return TrainingPlan(
            network=self.network,
            batches=self.batches,
            val_examples=self.split.val,
            is_held_out=self.split.held_out,
            recipe=self.recipe,
            budget=self.budget,
            seed=self.request.seed,
            checkpoint_path=checkpoint_path.absolute(),
        )


def prepare_training(source: str | Path, request: TrainingRequest) -> TrainingSetup:
    """Validate `request` against the dataset at `source`, and build the inputs of training."""
    base = _fetch_base_checkpoint(request.start_from, request) if request.start_from else None
    card = _build_initial_card(request, base)
    network_class, recipe = find_architecture(card.architecture), _resolve_recipe(request, card)
    network_class.options_type.parse_values(card.options)  # Fail before reading the dataset.
    dataset = read_dataset(source)
    if request.classes:
        dataset = dataset.select_classes(request.classes)
    split = split_for_recipe(recipe, dataset)
    for example in split.val:
        read_image(example.path)  # A corrupt image must fail now, not after training.
    batches = BatchSource(split.train, (card.input_width, card.input_height), recipe, request.seed)
    dataset_fields = {
        "options": network_class.fit_options(batches.box_sizes_px, request.seed, card.options),
        "classes": dataset.classes,
        "mount_classes": dataset.classes if request.classes or len(dataset.classes) == 1 else [],
        "data_fingerprint": dataset.compute_fingerprint(),
        "simulated": dataset.simulated,
    }
    card = card.model_copy(update=dataset_fields)
    network = _initialize_network(card, request.seed, base)
    unlabeled = _prepare_verifier(request, card, split)
    return TrainingSetup(request, dataset, split, recipe, batches, card, network, unlabeled)


def _prepare_verifier(
    request: TrainingRequest, card: ModelCard, split: DatasetSplit
) -> list[UnlabeledFrame]:
    """Return the frames of `request.negatives`. Bad input must fail now, not after training."""
    if request.negatives and not card.mount_classes:
        raise SettingsError("--negatives needs --classes, as the dataset has several classes.")
    if request.should_fit_verifier and card.mount_classes:
        download_weights(dinov2.REPOSITORY)
    if not request.negatives:
        return []
    return list_unlabeled_frames(request.negatives, split.test)


def split_for_recipe(recipe: Recipe, dataset: Dataset) -> DatasetSplit:
    """Split `dataset` without the training seed, so all model versions hold out the same images.

    Models are evaluated on `val` if there is no `test`. Where possible, such a `val` becomes the
    test split, and model selection uses a new validation split from `train`.
    """
    fractions = PAPER_FRACTIONS if recipe.split == "7:2:1" else None
    split = split_dataset(dataset, fractions)
    uses_dataset_val = bool(set(filter_positives(split.val)) & set(dataset.val))
    if recipe.split == "given" or not uses_dataset_val or filter_positives(dataset.test):
        return split
    val_as_test = replace(dataset, val=[], test=dataset.val)
    new_split = split_dataset(val_as_test, fractions or TRAIN_VAL_FRACTIONS)
    if not new_split.held_out:
        return split
    warning = f"Kept {len(new_split.test)} val images as test data, excluded from model selection."
    return replace(new_split, notes=[warning, *new_split.notes])


def _fetch_base_checkpoint(reference: str, request: TrainingRequest) -> BaseCheckpoint:
    with TemporaryDirectory() as scratch:
        path, version = fetch_model(reference, Path(scratch), tracking_uri=request.tracking_uri)
        card = ModelCard.read(path)
        if card.architecture is None:
            raise SettingsError(f"{reference} is an imported graph with no weights to fine-tune.")
        if request.architecture not in (None, card.architecture):
            raise SettingsError(f"{reference} is a {card.architecture} model. Omit --architecture.")
        return BaseCheckpoint(version, card, load_network(path, card).state_dict())


def _build_initial_card(request: TrainingRequest, base: BaseCheckpoint | None) -> ModelCard:
    """Return a card with the fields that do not depend on the dataset."""
    if base:
        card = base.card
    else:
        architecture = request.architecture or DEFAULT_ARCHITECTURE
        network_class = find_architecture(architecture)
        width, height = network_class.default_size
        card = ModelCard(
            architecture=architecture,
            classes=["unknown"],
            input_width=width,
            input_height=height,
            pretrained=request.pretrained and network_class.has_pretrained_weights,
        )
    width, height = request.resolve_input_size(card.input_width, card.input_height)
    options = request.options
    if isinstance(options, list):
        options = parse_options(str(card.architecture), options)
    request_fields = {
        "options": {**card.options, **options},
        "species": request.species or card.species,
        "input_width": width,
        "input_height": height,
        "started_from": base.version if base else None,
        "int8": False,
        "verifier": None,
    }
    return card.model_copy(update=request_fields)


def _resolve_recipe(request: TrainingRequest, card: ModelCard) -> Recipe:
    settings = {**request.settings} | ({"epochs": request.epochs} if request.epochs else {})
    if not card.pretrained and not card.started_from:
        settings.setdefault("backbone_rate_share", 1)
    recipe = choose_recipe(request.recipe or str(card.architecture), settings)
    if recipe.batch_size < 2 * request.workers:
        raise SettingsError(
            f"--workers {request.workers} needs two images per worker, but batch_size is "
            f"{recipe.batch_size}. Add --set batch_size={2 * request.workers} or more."
        )
    return recipe


def _initialize_network(card: ModelCard, seed: int, base: BaseCheckpoint | None) -> Network:
    torch.manual_seed(seed)
    network = find_architecture(card.architecture)(len(card.classes), **card.options)
    if base:
        _load_base_weights(network, card, base)
    elif card.pretrained:
        network.load_pretrained_weights()
    if card.pretrained and isinstance(network, Compact):
        network.freeze_first_layers()
    return network


def _load_base_weights(network: Network, card: ModelCard, base: BaseCheckpoint) -> None:
    """Load `base.weights`, except those whose shape changes with the class count."""
    with torch.device("meta"):
        base_network = type(network)(len(base.card.classes), **card.options)
    if _get_shapes(base_network.state_dict()) != _get_shapes(base.weights):
        raise SettingsError(f"The weights of {base.version} do not fit --option {card.options}.")
    shapes = _get_shapes(network.state_dict())
    weights = {key: tensor for key, tensor in base.weights.items() if tensor.shape == shapes[key]}
    network.load_state_dict(weights, strict=False)


def _get_shapes(state_dict: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in state_dict.items()}
