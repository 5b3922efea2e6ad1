"""A `compact` model of input width 640 for the benchmarks' barn, trained once and cached."""

from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.footage import CACHE_DIRECTORY, SENSOR_NOISE, Stream
from penwatch.schemas.model_card import CARD_FILE
from penwatch.simulation import Barn, plan_episode, write_dataset
from penwatch.simulation.scene import CAMERAS
from penwatch.video.preprocessing import encode_jpeg

IMAGE_COUNT = 2000
UNLABELED_EPISODE_COUNT, EPISODE_S, FRAME_INTERVAL_S = 400, 45, 4.5
EPISODES_PER_MOUNT = 20
RANDOM_STREAM = 4  # No dataset or footage uses it.
TRAINING = {
    "species": "cattle",
    "width": 640,
    "epochs": 7,
    "recipe": "same-cameras",
    "settings": {"split": "given", "crop_to_box_ratio": 1.3, "validation_gap": 1000},
}


def get_trained_model() -> Path:
    directory = CACHE_DIRECTORY / "model"
    if not (directory / CARD_FILE).exists():
        with ProcessPoolExecutor(1) as pool:  # PyTorch's threads must not outlive the training.
            pool.submit(_train_model, directory).result()
    return directory


def _train_model(directory: Path) -> None:
    from penwatch.training import train

    barn = Barn(Stream.look_seed, noise=SENSOR_NOISE)
    with TemporaryDirectory() as scratch:
        dataset, negatives = Path(scratch, "dataset"), Path(scratch, "negatives")
        write_dataset(dataset, barn, seed=0, image_count=IMAGE_COUNT)
        _write_unlabeled_frames(negatives, barn)
        tracking_uri = f"sqlite:///{scratch}/mlflow.db"
        result = train(
            dataset, negatives=negatives, out=directory, tracking_uri=tracking_uri, **TRAINING
        )
    print(result.format_summary(), flush=True)


def _write_unlabeled_frames(directory: Path, barn: Barn) -> None:
    """Write frames of ordinary footage, in which a few real mounts are left unlabeled."""
    directory.mkdir()
    for index, camera in enumerate(islice(cycle(CAMERAS), UNLABELED_EPISODE_COUNT)):
        mount_count = int(index % EPISODES_PER_MOUNT == 0)
        episode = plan_episode([RANDOM_STREAM, index], CAMERAS[camera].pen, EPISODE_S, mount_count)
        for step in range(round(EPISODE_S / FRAME_INTERVAL_S)):
            image = barn.render(episode, camera, step * FRAME_INTERVAL_S, night=index // 3 % 2 == 0)
            (directory / f"{index}-{step}.jpg").write_bytes(encode_jpeg(image, quality=80))
