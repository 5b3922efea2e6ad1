"""The components of the `retrain` pipeline."""

from kfp.dsl import Markdown, Metrics, Output

from components.base import component, torch_component


@component
def check_dataset(
    dataset: str,
    site: str,
    classes: list,
    name: str,
    species: str,
    counts: Output[Metrics],
    summary: Output[Markdown],
) -> str:
    """Validate the dataset, building it from a site's verdicts unless one is given."""
    from penwatch.kube import retraining, step_result

    with step_result.exit_on_error():
        result = retraining.check_dataset(dataset, site, classes, name, species)
        return result.write_artifacts(counts, summary)


@torch_component
def train(
    dataset: str,
    site: str,
    name: str,
    classes: list,
    species: str,
    architecture: str,
    recipe: str,
    start_from: str,
    pretrained: bool,
    width: int,
    epochs: int,
    minutes: float,
    gpus: int,
    counts: Output[Metrics],
    summary: Output[Markdown],
) -> int:
    """Train a detector, track it in MLflow and register it."""
    from penwatch.kube import retraining, step_result

    with step_result.exit_on_error():
        return retraining.train_model(
            dataset,
            site=site,
            name=name,
            classes=classes,
            species=species,
            architecture=architecture,
            recipe=recipe,
            start_from=start_from,
            pretrained=pretrained,
            width=int(width),
            epochs=int(epochs),
            minutes=minutes,
            gpus=int(gpus),
        ).write_artifacts(counts, summary)


@component
def evaluate(
    name: str,
    version: int,
    dataset: str,
    classes: list,
    counts: Output[Metrics],
    summary: Output[Markdown],
) -> None:
    """Evaluate the new version on held-out images."""
    from penwatch.kube import retraining, step_result

    with step_result.exit_on_error():
        result = retraining.evaluate_model(name, int(version), dataset, classes)
        result.write_artifacts(counts, summary)


@component
def challenge(
    name: str,
    version: int,
    classes: list,
    promote: bool,
    tolerance: float,
    counts: Output[Metrics],
    summary: Output[Markdown],
) -> str:
    """Set @challenger and, if `promote` is set, promote it unless it regresses."""
    from penwatch.kube import retraining, step_result

    with step_result.exit_on_error():
        result = retraining.challenge_champion(name, int(version), classes, promote, tolerance)
        return result.write_artifacts(counts, summary)
