"""Training hyperparameters, selected by `--recipe` and overridden by `--set`.

Field names are `--set` keys, and a recipe's `repr` is hashed into the checkpoint key.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from penwatch.errors import SettingsError

Fraction = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=1, le=10)]
"""The bound of a random multiplier, which lies between 1 / factor and factor."""


class Augmentation(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A `*_share` is a probability per image, and a `most_*` is a maximum. Defaults are no-ops."""

    crop: bool = False
    """Train on crops a few boxes wide instead of the whole input."""
    crop_to_box_ratio: Factor = 2
    on_box_share: Fraction = 0
    step_back_share: Fraction = 0
    """The probability of zooming out. It applies only to a dataset of close-ups."""
    mosaic_share: Fraction = 0
    most_zoom: Factor = 1
    most_stretch: Factor = 1
    most_shift: float = Field(0, ge=0, le=0.5)
    flip_share: Fraction = 0
    vertical_flip_share: Fraction = 0
    quarter_turn_share: Fraction = 0
    tilt_share: Fraction = 0
    most_turn_deg: float = Field(0, ge=0, le=180)
    most_perspective: float = Field(0, ge=0, le=0.5)

    clutter_share: Fraction = 0
    grey_share: Fraction = 0
    infrared_share: Fraction = 0
    negative_share: Fraction = 0
    most_hue_shift: float = Field(0, ge=0, le=0.5)
    most_saturation: Factor = 1
    most_tint: Factor = 1
    most_gain: Factor = 1
    most_gamma: Factor = 1
    most_contrast: Factor = 1
    shadow_share: Fraction = 0
    rails_share: Fraction = 0
    blur_share: Fraction = 0
    sharpen_share: Fraction = 0
    noise_share: Fraction = 0
    jpeg_share: Fraction = 0


class Recipe(Augmentation, frozen=True):
    epochs: int = Field(gt=0)
    batch_size: int = Field(ge=2)
    optimiser: Literal["sgd", "adamw"]
    learning_rate: float = Field(gt=0)
    backbone_rate_share: Fraction = 1
    """The backbone's learning rate multiplier. It defaults to 1 for random initial weights."""
    momentum: float = Field(0.9, gt=0, lt=1)
    weight_decay: float = Field(ge=0)
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup_share: Fraction = 0.05
    final_rate_share: Fraction = 0.02
    mixed_precision: bool = True
    average_weights: bool = True
    split: Literal["carve", "given", "7:2:1"] = "carve"
    validation_gap: float = Field(0, ge=0)
    """The minimum number of training images between validations, per validation image."""


COMPACT = Recipe(
    epochs=30,
    batch_size=16,
    optimiser="adamw",
    learning_rate=2e-3,
    backbone_rate_share=0.3,
    weight_decay=0.05,
    validation_gap=150,
    crop=True,
    on_box_share=0.7,
    step_back_share=0.5,
    mosaic_share=0.3,
    most_zoom=2.1,
    most_stretch=1.3,
    flip_share=0.5,
    vertical_flip_share=0.2,
    quarter_turn_share=0.2,
    tilt_share=0.4,
    most_turn_deg=25,
    most_perspective=0.2,
    clutter_share=0.7,
    grey_share=0.15,
    infrared_share=0.3,
    negative_share=0.04,
    most_hue_shift=0.08,
    most_saturation=2,
    most_tint=1.2,
    most_gain=1.5,
    most_gamma=2,
    most_contrast=1.6,
    shadow_share=0.4,
    rails_share=0.15,
    blur_share=0.3,
    sharpen_share=0.15,
    noise_share=0.25,
    jpeg_share=0.2,
)
SAME_CAMERAS = Recipe(
    epochs=30,
    batch_size=16,
    optimiser="adamw",
    learning_rate=2e-3,
    weight_decay=0.05,
    validation_gap=50,
    crop=True,
    on_box_share=0.7,
    most_zoom=1.3,
    most_stretch=1.12,
    flip_share=0.5,
    grey_share=0.25,
    infrared_share=0.1,
    most_tint=1.08,
    most_gain=1.3,
    most_gamma=1.4,
    blur_share=0.1,
    noise_share=0.1,
)
"""Mild augmentation that converges faster, for a model that runs on its training cameras."""
EWE_YOLOV3 = Recipe(
    epochs=100,
    batch_size=10,
    optimiser="sgd",
    learning_rate=1e-3,
    weight_decay=5e-4,
    schedule="constant",
    warmup_share=0,
    split="7:2:1",
    validation_gap=50,
    flip_share=0.5,
    most_shift=0.15,
    most_gain=1.4,
)
CEBD_YOLO = Recipe(
    epochs=200,
    batch_size=40,
    optimiser="sgd",
    learning_rate=0.01,
    momentum=0.937,
    weight_decay=5e-4,
    warmup_share=0.015,
    final_rate_share=0.1,
    validation_gap=50,
    mosaic_share=1,
    most_zoom=1.5,
    most_shift=0.1,
    flip_share=0.5,
    most_hue_shift=0.015,
    most_saturation=1.7,
    most_gain=1.4,
)
RECIPES = {
    "compact": COMPACT,
    "same-cameras": SAME_CAMERAS,
    "ewe-yolov3": EWE_YOLOV3,
    "cebd-yolo": CEBD_YOLO,
}


DEMO_TRAINING: dict[str, Any] = {
    "species": "cattle",
    "width": 320,
    "epochs": 9,
    "int8": False,
    "recipe": "same-cameras",
    "settings": {"split": "given", "crop_to_box_ratio": 1.3, "validation_gap": 1000},
}
"""`train` arguments for the simulator's dataset. Without a time limit, a seed is reproducible."""


def choose_recipe(name: str, settings: Mapping[str, Any]) -> Recipe:
    """Return the recipe `name`, with the validated overrides in `settings`.

    >>> choose_recipe("cebd-yolo", {"batch_size": "8"}).batch_size
    8
    """
    if name not in RECIPES:
        raise SettingsError(f"The recipe {name!r} is unknown. Choose from: {', '.join(RECIPES)}.")
    try:
        return Recipe.model_validate({**RECIPES[name].model_dump(), **settings})
    except ValidationError as error:
        first_error = error.errors()[0]
    key = str(first_error["loc"][0])
    if key not in Recipe.model_fields:
        valid_keys = ", ".join(sorted(Recipe.model_fields))
        raise SettingsError(f"A recipe has no setting {key!r}. Choose from: {valid_keys}.")
    raise SettingsError(f"The setting {key} cannot be {settings[key]!r}. {first_error['msg']}.")
