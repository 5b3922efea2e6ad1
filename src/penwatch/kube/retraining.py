"""The steps of the `retrain` pipeline."""

from importlib.util import find_spec
from typing import Any

from penwatch import promotion, registry, training
from penwatch.datasets import read_dataset
from penwatch.datasets.dataset import filter_positives
from penwatch.errors import SettingsError
from penwatch.evaluation import images
from penwatch.evaluation.metrics import Metrics
from penwatch.kube.step_result import StepResult
from penwatch.kube.steps import find_site_file, load_named_site
from penwatch.labeling.dataset import build_dataset
from penwatch.registry.versions import check_model_name


def check_dataset(
    dataset: str, site: str, classes: list[str], name: str, species: str
) -> StepResult[str]:
    """Return the validated dataset's URL, so that bad input fails before a GPU node starts."""
    check_model_name(name)
    if species not in ("", "cattle", "sheep"):
        raise SettingsError(f"species must be cattle or sheep, not {species!r}.")
    if bool(dataset) == bool(site):
        raise SettingsError("Set either site, to train on its verdicts, or dataset.")
    version = build_dataset(load_named_site(site)) if site else None
    dataset = version.dataset if version else dataset
    if not dataset.startswith("s3://"):
        raise SettingsError(f"dataset must be an s3:// URL, not {dataset!r}.")
    data = read_dataset(dataset)
    data = data.select_classes(classes) if classes else data
    if not filter_positives(data.examples):
        raise SettingsError(f"No image in {dataset} has a box of {', '.join(data.classes)}.")
    counts = {f"{split}_pictures": len(examples) for split, examples in data.splits.items()}
    counts["boxes"] = sum(len(example.boxes) for example in data.examples)
    summary = (
        f"{dataset}: {len(data.examples)} images with {counts['boxes']} boxes of "
        f"{', '.join(data.classes)}. Fingerprint {data.compute_fingerprint()}."
    )
    return StepResult(dataset, counts, f"{version}\n{summary}" if version else summary)


def train_model(
    dataset: str, *, site: str, pretrained: bool, gpus: int, **settings: Any
) -> StepResult[int]:
    """Train and return the new version. Kubeflow has no None, so falsy `settings` are omitted.

    The shards of any `site` are the verifier's negatives.
    """
    _check_hardware(gpus)
    settings["negatives"] = site and pretrained and find_site_file(site)
    overrides = {key: value for key, value in settings.items() if value}
    result = training.train(dataset, pretrained=pretrained, **overrides)
    counts = _select_metrics(result, "version", "train_pictures", "epochs", "duration_s")
    return StepResult(result.version, counts, result.format_summary())


def evaluate_model(name: str, version: int, dataset: str, classes: list[str]) -> StepResult[None]:
    """Evaluate `version` of the model `name` on the held-out images of `dataset`."""
    reference = registry.get_version(name, version).reference
    [result] = images.evaluate_models([reference], dataset, classes or None)
    return StepResult(None, _select_metrics(result, *Metrics._fields, "pictures"), str(result))


def challenge_champion(
    name: str, version: int, classes: list[str], promote: bool, tolerance: float
) -> StepResult[str]:
    """Set `@challenger`, and promote it if `promote` is set. A refusal does not fail the step."""
    challenger = registry.get_version(name, version)
    if "champion" not in challenger.aliases:  # A retried step may have promoted it already.
        registry.set_challenger(name, version)
    if not promote:
        summary = f"{challenger} is models:/{name}@challenger."
        return StepResult("challenger", {"promoted": 0}, summary)
    options = promotion.ComparisonOptions(classes=classes or None, tolerance=tolerance)
    decision = promotion.promote_version(name, version, options)
    counts = {"promoted": 0 if decision.outcome == "refused" else 1}
    return StepResult(decision.outcome, counts, str(decision))


def _check_hardware(gpus: int) -> None:
    """Fail early, because the trainer would silently fall back to the CPU on a GPU node."""
    if not find_spec("torch"):
        raise SettingsError("Training needs the CUDA image. Use `penwatch schedule --gpu-image`.")
    import torch

    if gpus and not torch.cuda.is_available():
        raise SettingsError("PyTorch finds no GPU. Check the node's driver, or set gpus to 0.")


def _select_metrics(result: object, *names: str) -> dict[str, float]:
    return {name: getattr(result, name) for name in names}
