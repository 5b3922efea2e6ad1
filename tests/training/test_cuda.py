"""Training and detection on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from penwatch.execution.executor import RayExecutor
from penwatch.inference.detector import Detector
from penwatch.schemas.boxes import compute_pairwise_iou
from penwatch.training import distributed, loop, train, trainer
from penwatch.training.checkpoint import read_history, read_state_dicts

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

CUDA = torch.device("cuda")
SMALL_NETWORK = {
    "options": {"width": 0.125, "depth": 0.1},
    "settings": {"batch_size": 8, "learning_rate": 0.02, "schedule": "cosine"},
    "epochs": 30,
}
ARGUMENTS = {"compact": {"epochs": 12}, "ewe-yolov3": SMALL_NETWORK, "cebd-yolo": SMALL_NETWORK}


@pytest.fixture(scope="module", params=ARGUMENTS)
def model_directory(request, dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    return train(
        dataset,
        architecture=request.param,
        classes=["square"],
        width=128,
        pretrained=False,
        out=directory / "model",
        tracking_uri=f"sqlite:///{directory}/mlflow.db",
        **ARGUMENTS[request.param],
    ).folder


def test_cuda_detections_are_within_one_pixel_of_cpu(model_directory, draw_square):
    corners = [(20 + 2 * index, 10 + index % 30) for index in range(35)]  # More than one batch.
    images, scale = [draw_square(*corner) for corner in corners], np.array([128, 72, 128, 72])
    cpu_results = Detector(model_directory, device="cpu").detect(images, 0.05)
    cuda_results = Detector(model_directory, device="cuda").detect(images, 0.05)
    errors_px = []
    for (left, top), expected, actual in zip(corners, cpu_results, cuda_results, strict=True):
        assert (
            compute_pairwise_iou(
                actual.boxes[:1] * scale, np.array([[left, top, left + 24, top + 24]])
            )
            > 0.4
        )
        np.testing.assert_allclose(actual.scores[0], expected.scores[0], atol=0.03)
        errors_px.append(np.max(abs(actual.boxes[0] - expected.boxes[0]) * scale))
    # If two cells have almost equal scores, rounding can change which one survives NMS.
    assert np.quantile(errors_px, 0.8) < 1


@pytest.mark.parametrize("half_dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_training_loop_resumes_to_same_state(build_plan, monkeypatch, optimizer, half_dtype):
    def interrupt_at_step_13(progress):
        if progress >= 13 / 16:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "_select_half_dtype", lambda _: half_dtype)
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    reference, interrupted = build_plan(optimiser=optimizer), build_plan(optimiser=optimizer)
    loop.run_training_loop(reference, CUDA)
    with pytest.raises(KeyboardInterrupt):
        loop.run_training_loop(interrupted, CUDA, interrupt_at_step_13)
    resumed, progress_values = build_plan(interrupted.checkpoint_path, optimiser=optimizer), []
    loop.run_training_loop(resumed, CUDA, progress_values.append)
    assert progress_values == [14 / 16, 15 / 16, 1]
    torch.testing.assert_close(
        read_state_dicts(resumed.checkpoint_path), read_state_dicts(reference.checkpoint_path)
    )


def test_ray_gpu_worker_has_same_losses_as_local_training(build_plan):
    local_plan = replace(build_plan(mixed_precision=False), budget=loop.Budget(steps=1))
    ray_plan = replace(build_plan(mixed_precision=False), budget=loop.Budget(steps=1))
    loop.run_training_loop(local_plan, CUDA)
    with RayExecutor("local") as executor:
        distributed._fit_on_ray(ray_plan, 1, executor)
    expected = read_history(local_plan.checkpoint_path).get_mean_losses(1)
    actual = read_history(ray_plan.checkpoint_path).get_mean_losses(1)
    assert actual == pytest.approx(expected, rel=0.01)
