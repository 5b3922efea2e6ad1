import cv2
import numpy as np
import pytest

from penwatch.training.request import TrainingRequest
from penwatch.training.setup import prepare_training


@pytest.fixture(scope="session")
def draw_square():
    def draw_square(left, top):
        """Return a dark 128x72 image with a bright 24x24 square at (`left`, `top`)."""
        image = np.full((72, 128, 3), 40, np.uint8)
        image[top : top + 24, left : left + 24] = 230
        return image

    return draw_square


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, draw_square):
    directory = tmp_path_factory.mktemp("squares")
    (directory / "data.yaml").write_text("names: [other, square]\nsimulated: true")
    for index, (left, top) in enumerate([(8, 8), (90, 40), (50, 20), (20, 44), (70, 4)]):
        cv2.imwrite(str(directory / f"{index}.png"), draw_square(left, top))
        label = f"1 {(left + 12) / 128} {(top + 12) / 72} {24 / 128} {24 / 72}"
        (directory / f"{index}.txt").write_text(label)
    return directory


@pytest.fixture(scope="session")
def build_plan(dataset, tmp_path_factory):
    def build_plan(checkpoint_path=None, *, epochs=2, seed=0, minutes=None, **settings):
        """Return a plan with 8 steps per epoch. By default it has a new checkpoint path."""
        request = TrainingRequest(
            width=96,
            pretrained=False,
            epochs=epochs,
            minutes=minutes,
            seed=seed,
            settings={"batch_size": 4, "validation_gap": 0} | settings,
        )
        checkpoint_path = checkpoint_path or tmp_path_factory.mktemp("plan") / "checkpoint"
        return prepare_training(dataset, request).build_plan(checkpoint_path)

    return build_plan
