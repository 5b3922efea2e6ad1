"""The training job: prepare, train, finalize, log and register."""

import logging
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from penwatch.architectures.serialization import save_model
from penwatch.registry import register_model, start_run
from penwatch.registry.model_files import copy_model
from penwatch.training.checkpoint import lock_checkpoint, read_history, read_state_dicts
from penwatch.training.distributed import run_training
from penwatch.training.finalize import finalize_model
from penwatch.training.reporting import log_training_params, log_training_results
from penwatch.training.request import TrainingRequest
from penwatch.training.setup import prepare_training
from penwatch.training.summary import TrainingResult

logger = logging.getLogger(__name__)


def train(dataset: str | Path, **arguments: Any) -> TrainingResult:
    """Train a detector on `dataset` and register it as a new version, without promoting it.

    `dataset` is a directory or an S3 URL. `arguments` are the fields of `TrainingRequest`.
    """
    start_time, request = time.monotonic(), TrainingRequest(**arguments)
    setup = prepare_training(dataset, request)
    for warning in setup.warnings:
        logger.warning("%s", warning)
    name, tracking_uri = request.name, request.tracking_uri
    with (
        lock_checkpoint(request.checkpoint_directory, setup.key, request.resume) as checkpoint_path,
        start_run(name, tracking_uri=tracking_uri) as run,
        TemporaryDirectory() as scratch,
    ):
        log_training_params(run, setup, _read_first_step(checkpoint_path, request.resume))
        run_training(setup.build_plan(checkpoint_path), request.workers)
        history, model_directory = read_history(checkpoint_path), Path(scratch)
        setup.network.load_state_dict(read_state_dicts(checkpoint_path)["chosen"])
        save_model(setup.network, setup.card, model_directory)
        evaluation = finalize_model(model_directory, setup)
        setup.split.write_duplicate_indexes(model_directory)
        if request.output_directory:  # Copy first, so that an MLflow outage cannot lose the model.
            copy_model(model_directory, request.output_directory)
        log_training_results(run, setup, history, evaluation)
        registered = register_model(model_directory, name, tracking_uri=tracking_uri, run_id=run.id)
    return TrainingResult(
        name=name,
        version=registered.version,
        run_id=run.id,
        folder=request.output_directory,
        simulated=setup.card.simulated,
        train_pictures=len(setup.split.train),
        val_pictures=len(setup.split.val),
        held_out=setup.split.held_out,
        notes=setup.warnings,
        epochs=round(history.steps / setup.batches.steps_per_epoch, 1),
        chosen_epoch=history.chosen_epoch,
        duration_s=round(time.monotonic() - start_time, 1),
        threshold=evaluation.threshold,
        int8=evaluation.int8.validation is not None,
        int8_note=evaluation.int8.message,
        verifier=evaluation.verifier,
        verifier_note=evaluation.verifier_note,
        test=evaluation.test_metrics,
        **evaluation.metrics,
    )


def _read_first_step(checkpoint_path: Path, resume: bool) -> int:
    history = read_history(checkpoint_path)
    if history.steps:
        logger.info("Resuming from step %s, at %.0f%%.", history.steps, 100 * history.spent)
    elif resume:
        logger.warning("No checkpoint matches this dataset and these settings: starting at step 0.")
    return history.steps
