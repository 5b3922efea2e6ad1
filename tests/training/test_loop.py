import itertools
from dataclasses import replace

import pytest
import torch

from penwatch.errors import SettingsError
from penwatch.training import loop
from penwatch.training.batches import iter_batches
from penwatch.training.checkpoint import lock_checkpoint, read_history, read_state_dicts
from penwatch.training.distributed import run_training
from penwatch.training.loop import Budget


def train_on_cpu(plan, on_progress=lambda _: None):
    loop.run_training_loop(plan, torch.device("cpu"), on_progress)
    return read_state_dicts(plan.checkpoint_path)


def are_weights_equal(expected, actual):
    return all(torch.equal(tensor, actual[key]) for key, tensor in expected.items())


@pytest.fixture(scope="module")
def one_epoch_state(build_plan):
    return train_on_cpu(build_plan(epochs=1, seed=3))


@pytest.mark.parametrize(("seed", "is_equal"), [(3, True), (4, False)])
def test_training_loop_weights_are_determined_by_seed(build_plan, one_epoch_state, seed, is_equal):
    state = train_on_cpu(build_plan(epochs=1, seed=seed))
    assert are_weights_equal(one_epoch_state["chosen"], state["chosen"]) == is_equal


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_training_loop_resumes_to_same_weights(build_plan, monkeypatch, optimizer):
    def interrupt_at_step_11(progress):
        if progress >= 11 / 16:
            raise KeyboardInterrupt
        if progress >= 10 / 16:
            monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)

    reference, interrupted = build_plan(optimiser=optimizer), build_plan(optimiser=optimizer)
    expected = train_on_cpu(reference)
    with pytest.raises(KeyboardInterrupt):
        train_on_cpu(interrupted, interrupt_at_step_11)
    monkeypatch.undo()
    resumed, progress_values = build_plan(interrupted.checkpoint_path, optimiser=optimizer), []
    actual = train_on_cpu(resumed, progress_values.append)
    assert progress_values == [step / 16 for step in range(12, 17)]
    for name in ("network", "average", "chosen"):
        assert are_weights_equal(expected[name], actual[name]), name
    expected_losses = read_history(reference.checkpoint_path).loss_sums
    assert read_history(resumed.checkpoint_path).loss_sums == expected_losses


def test_training_loop_selects_earlier_epoch_with_higher_map(build_plan, monkeypatch):
    map_by_epoch, weights_by_epoch = iter([0.3, 0.8, 0.5]), []

    def fake_validate_network(network, *_):
        weights_by_epoch.append({key: value.clone() for key, value in network.state_dict().items()})
        return dict.fromkeys(["map50", "map50_95"], next(map_by_epoch))

    monkeypatch.setattr(loop, "validate_network", fake_validate_network)
    selected = train_on_cpu(replace(build_plan(epochs=3), is_held_out=True))["chosen"]
    is_selected = [are_weights_equal(selected, weights) for weights in weights_by_epoch]
    assert is_selected == [False, True, False]


def test_training_loop_averages_weights_unless_disabled(build_plan, one_epoch_state):
    key = "heads.0.1.weight"
    assert not torch.equal(one_epoch_state["chosen"][key], one_epoch_state["network"][key])
    state = train_on_cpu(build_plan(epochs=1, average_weights=False))
    assert torch.equal(state["chosen"][key], state["network"][key])


def test_training_loop_stops_at_time_limit(build_plan):
    plan = build_plan(epochs=None, minutes=0.01)
    train_on_cpu(plan)
    history = read_history(plan.checkpoint_path)
    assert history.seconds >= 0.6
    assert history.steps < plan.recipe.epochs * 8


def test_budget_progress_follows_nearer_limit():
    assert Budget(steps=100, seconds=60).compute_progress(1, 3) == 0.01
    assert Budget(steps=100, seconds=60).compute_progress(50, 60) == pytest.approx(1)
    assert Budget(seconds=60).compute_progress(50, 15) == 0.25


def test_batches_are_independent_of_loader_count_and_world_size(build_plan):
    source = build_plan().batches
    batches = iter_batches(source, first_step=5, rank=0, world_size=1, loader_count=2)
    for step, (images, targets) in enumerate(itertools.islice(batches, 3), 5):
        _, expected_targets = source.get_batch(step)
        assert torch.equal(targets.boxes_px, expected_targets.boxes_px)
        for rank in range(2):
            rank_images, _ = source.get_batch(step, rank, world_size=2)
            assert torch.equal(images[rank::2], rank_images)


def test_run_training_averages_gradients_of_two_ray_workers(build_plan, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    plan = build_plan(optimiser="sgd", learning_rate=0.1, mixed_precision=False, warmup_share=0)
    run_training(replace(plan, budget=Budget(steps=1)), worker_count=2)

    network, key = plan.network.train(), "heads.0.1.bias"
    for rank in range(2):
        images, targets = plan.batches.get_batch(0, rank, world_size=2)
        losses = network.compute_losses(network.compute_feature_maps(images / 255), targets)
        (sum(losses.values()) / 2).backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
    bias = network.get_parameter(key)
    update = read_state_dicts(plan.checkpoint_path)["network"][key] - bias
    torch.testing.assert_close(update, -0.1 * bias.grad, rtol=0.02, atol=1e-6)


def test_lock_checkpoint_gives_concurrent_runs_distinct_paths(tmp_path):
    with (
        lock_checkpoint(tmp_path, "key", resume=True) as first_path,
        lock_checkpoint(tmp_path, "key", resume=True) as second_path,
    ):
        assert first_path != second_path
        first_path.touch()
    assert list(tmp_path.iterdir()) == []


def test_read_history_rejects_corrupt_checkpoint(tmp_path):
    (tmp_path / "checkpoint").write_text("corrupt")
    with pytest.raises(SettingsError, match="without --resume"):
        read_history(tmp_path / "checkpoint")
