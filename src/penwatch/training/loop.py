"""The training loop, its learning rate schedule, and validation and checkpointing within it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed

from penwatch.architectures.network import Network
from penwatch.datasets import Example
from penwatch.training.batches import BatchSource, choose_loader_count, iter_batches
from penwatch.training.checkpoint import History, read_history, read_state_dicts, write_checkpoint
from penwatch.training.recipes import Recipe
from penwatch.training.trainer import Trainer
from penwatch.training.validation import is_within_tolerance_of_best, validate_network

CHECKPOINT_INTERVAL_S = 60


@dataclass(frozen=True)
class Budget:
    """Step and time limits. The `repr` is hashed into the checkpoint key, so it cannot change."""

    steps: float = math.inf
    seconds: float = math.inf

    def compute_progress(self, step_count: int, elapsed_s: float) -> float:
        """Return progress toward the nearer limit, so a slow machine completes the schedule."""
        time_progress = elapsed_s / self.seconds
        if math.isfinite(self.steps):
            # The first steps are slow. Discounting early time keeps the schedule driven by steps,
            # and therefore reproducible, in a run that will finish within its time limit.
            time_progress = (time_progress - 0.1) / 0.9
        return max(step_count / self.steps, time_progress)


def compute_learning_rate(recipe: Recipe, progress: float) -> float:
    """Return the rate at `progress` (0 to 1): a linear warm-up, then the recipe's schedule."""
    warmup = min(1, 0.05 + progress / recipe.warmup_share) if recipe.warmup_share else 1
    decay = (1 + math.cos(math.pi * progress)) / 2 if recipe.schedule == "cosine" else 1
    final_fraction = recipe.final_rate_share
    return recipe.learning_rate * warmup * (final_fraction + (1 - final_fraction) * decay)


@dataclass(frozen=True)
class TrainingPlan:
    """The input of a training worker. It excludes the test split."""

    network: Network
    batches: BatchSource
    val_examples: list[Example]
    is_held_out: bool
    recipe: Recipe
    budget: Budget
    seed: int
    checkpoint_path: Path


def run_training_loop(
    plan: TrainingPlan, device: torch.device, on_progress: Callable[[float], None] = lambda _: None
) -> None:
    """Train until the budget is used, resuming from and writing to `plan.checkpoint_path`.

    The checkpoint's `chosen` state dict holds the weights that validation selected.
    """
    rank, world_size = 0, 1
    if distributed.is_initialized():
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
    trainer = Trainer(plan.network, plan.recipe, device)
    history = read_history(plan.checkpoint_path)
    best_weights: dict[str, Tensor] = {}
    if history.steps:
        state_dicts = read_state_dicts(plan.checkpoint_path)
        trainer.load_state_dict(state_dicts)
        best_weights = state_dicts.get("chosen", {})
        del state_dicts  # Free the copies of the weights.
    loader_count = choose_loader_count(device, world_size)
    batches = iter_batches(plan.batches, history.steps, rank, world_size, loader_count)
    start_time, last_checkpoint_s = time.monotonic() - history.seconds, history.seconds
    while history.spent < 1:
        step, learning_rate = history.steps, compute_learning_rate(plan.recipe, history.spent)
        wait_start_time = time.monotonic()
        images, targets = next(batches)
        history.waiting_s += time.monotonic() - wait_start_time
        torch.manual_seed(np.random.default_rng([plan.seed, 2, step, rank]).integers(2**63))
        epoch = step // plan.batches.steps_per_epoch + 1
        losses = trainer.train_step(images, targets, learning_rate, step)
        history.add_step(epoch, losses, learning_rate)
        history.seconds = _broadcast_elapsed_time(time.monotonic() - start_time, device)
        history.spent = min(plan.budget.compute_progress(history.steps, history.seconds), 1)
        if rank != 0:
            continue
        is_done = history.spent >= 1
        if is_done or _is_validation_due(plan, history, epoch):
            best_weights = _validate_epoch(plan, history, epoch, trainer) or best_weights
        if is_done or history.seconds - last_checkpoint_s >= CHECKPOINT_INTERVAL_S:
            state = trainer.state_dict() | {"chosen": best_weights}
            write_checkpoint(plan.checkpoint_path, history, state)
            last_checkpoint_s = history.seconds
        on_progress(history.spent)


def _is_validation_due(plan: TrainingPlan, history: History, epoch: int) -> bool:
    steps_per_epoch = plan.batches.steps_per_epoch
    unvalidated_epochs = epoch - max(history.validations, default=0)
    image_count = unvalidated_epochs * steps_per_epoch * plan.recipe.batch_size
    is_epoch_end = history.steps % steps_per_epoch == 0
    return is_epoch_end and image_count >= plan.recipe.validation_gap * len(plan.val_examples)


def _validate_epoch(
    plan: TrainingPlan, history: History, epoch: int, trainer: Trainer
) -> dict[str, Tensor] | None:
    """Record validation metrics in `history`. Return the weights if they are the new best."""
    network = trainer.averaged_network
    metrics = validate_network(network, plan.val_examples, plan.batches.input_size, trainer.device)
    is_best = is_within_tolerance_of_best(metrics, history.validations.values())
    history.validations[epoch] = metrics
    if plan.is_held_out and not is_best:
        return None
    history.chosen_epoch = epoch
    return {key: tensor.clone() for key, tensor in network.state_dict().items()}


def _broadcast_elapsed_time(elapsed_s: float, device: torch.device) -> float:
    """Return rank 0's `elapsed_s`, so that all workers stop at the same step."""
    if not distributed.is_initialized():
        return elapsed_s
    tensor = torch.tensor(elapsed_s, dtype=torch.float64, device=device)
    distributed.broadcast(tensor, 0)
    return tensor.item()
