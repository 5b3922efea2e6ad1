"""`penwatch models`: the registry, promotion and model analysis."""

import datetime as dt
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from penwatch.cli import options
from penwatch.cli.options import AsJson, Classes, DatasetUrl, print_result, split_names
from penwatch.errors import PenwatchError, SettingsError

if TYPE_CHECKING:
    from penwatch.datasets import Dataset
    from penwatch.promotion import ComparisonOptions
    from penwatch.registry import RegisteredVersion

ARCHITECTURE_HELP = "compact, ewe-yolov3 or cebd-yolo."
DEFAULT_ACTIVATION_PATH = Path("activation.png")
InputSize = Annotated[int | None, Option(description="Input pixels. Default: the architecture's.")]
ModelReference = Annotated[str, Argument(description="NAME, NAME/3 or NAME@challenger.")]
VersionNumber = Annotated[int | None, Argument(description="Default: the latest.", ge=1)]
ComparisonDataset = Annotated[
    str | None, Option(description="Compare on its held-out images. Default: the challenger's.")
]
ComparisonSite = Annotated[
    Path | None, Option("--site", description="Also compare on this site's footage.")
]
ComparisonTruth = Annotated[Path | None, Option(description="Ground-truth CSV for --site.")]
Tolerance = Annotated[float, Option(description="Allowed drop in recall, f1, map50, event recall.")]
FalseAlarmTolerance = Annotated[
    float, Option(description="Allowed increase in false alarms per camera-day.")
]
app = Typer(description="Manage and analyse models.", no_args_is_help=True, rich_markup_mode=None)


@app.command("promote")
def promote_model(
    model: ModelReference = "mounting",
    version: VersionNumber = None,
    dataset: ComparisonDataset = None,
    classes: Classes = None,
    site_file: ComparisonSite = None,
    truth: ComparisonTruth = None,
    date: options.FirstDate = None,
    to: options.LastDate = None,
    tolerance: Tolerance = 0,
    false_alarm_tolerance: FalseAlarmTolerance = 0,
    force: Annotated[bool, Option("--force", description="Override regressions.")] = False,
    allow_simulated: Annotated[
        bool, Option("--allow-simulated", description="Accept simulated training data.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Make a version the champion, unless it regresses against the current champion."""
    from penwatch import promotion

    name, selector = _parse_model_reference(model, version)
    dates = options.expand_date_range(date, to)
    comparison = _build_comparison_options(
        dataset, classes, site_file, truth, dates, tolerance, false_alarm_tolerance
    )
    decision = promotion.promote_version(
        name, selector, comparison, force=force, allow_simulated=allow_simulated
    )
    options.print_model(decision, as_json)
    if decision.outcome == "refused":
        regressions = ", ".join(
            f"{metric.name} {metric.champion:.3f} to {metric.challenger:.3f}"
            for metric in decision.regressions
        )
        reason = regressions or "its validation recall is 0"
        raise PenwatchError(f"Promotion refused: {reason}. --force overrides this.")


@app.command("compare")
def compare_model(
    model: ModelReference = "mounting",
    version: VersionNumber = None,
    dataset: ComparisonDataset = None,
    classes: Classes = None,
    site_file: ComparisonSite = None,
    truth: ComparisonTruth = None,
    date: options.FirstDate = None,
    to: options.LastDate = None,
    tolerance: Tolerance = 0,
    false_alarm_tolerance: FalseAlarmTolerance = 0,
    as_json: AsJson = False,
) -> None:
    """Compare a version with the champion as `promote` does, without changing the registry."""
    from penwatch import promotion

    name, selector = _parse_model_reference(model, version)
    dates = options.expand_date_range(date, to)
    comparison = _build_comparison_options(
        dataset, classes, site_file, truth, dates, tolerance, false_alarm_tolerance
    )
    options.print_model(promotion.compare_with_champion(name, selector, comparison), as_json)


def _build_comparison_options(
    dataset: str | None,
    classes: list[str] | None,
    site_file: Path | None,
    truth: Path | None,
    dates: list[dt.date] | None,
    tolerance: float,
    false_alarm_tolerance: float,
) -> ComparisonOptions:
    from penwatch.evaluation.truth import read_truth
    from penwatch.promotion import ComparisonOptions

    if truth and not site_file:
        raise SettingsError("--truth needs --site, the site file of its footage.")
    site = options.load_site(site_file) if site_file else None
    return ComparisonOptions(
        dataset=dataset,
        classes=split_names(classes),
        site=site,
        truth=read_truth(truth, site) if truth and site else None,
        dates=dates,
        tolerance=tolerance,
        false_alarm_tolerance=false_alarm_tolerance,
    )


def _parse_model_reference(model: str, version: int | None) -> tuple[str, int | str | None]:
    name, *suffix = re.split(r"/|(?=@)", model.removeprefix("models:/"), maxsplit=1)
    if suffix and version:
        raise SettingsError(f"Give the version once, not as both {model} and {version}.")
    return name, suffix[0] if suffix else version


@app.command("rollback")
def roll_back_model(
    name: Annotated[str, Argument(description="The registered model.")] = "mounting",
    as_json: AsJson = False,
) -> None:
    """Restore the previous champion. Repeat it to go further back."""
    from penwatch import promotion

    options.print_model(promotion.roll_back_promotion(name), as_json)


@app.command("import")
def import_model(
    file: Annotated[Path, Argument(description="An .onnx file or a model directory.")],
    name: options.ModelName = "mounting",
    species: options.TargetSpecies = None,
    classes: Annotated[list[str] | None, Option(description="Classes that denote a mount.")] = None,
    threshold: Annotated[float | None, Option(description="Minimum detection score.")] = None,
    as_json: AsJson = False,
) -> None:
    """Register an externally trained detector, without promoting it."""
    from penwatch import registry

    species_name = species.value if species else None
    version = registry.import_model(
        file, name, species=species_name, classes=split_names(classes), threshold=threshold
    )
    text = f"Registered {version}. To use it: penwatch models promote {name} {version.version}"
    print_result(asdict(version), text, as_json)


@app.command("refit")
def refit_model(
    model: Annotated[str, Argument(description=options.MODEL_HELP)],
    site_file: Annotated[
        Path | None, Option("--site", description="Fit to this site's verdicts.")
    ] = None,
    dataset: Annotated[str | None, Option(description="Fit to this dataset instead.")] = None,
    negatives: options.Negatives = None,
    classes: Annotated[list[str] | None, Option(description="The dataset's mount classes.")] = None,
    name: options.ModelName = "mounting",
    as_json: AsJson = False,
) -> None:
    """Fit a model's verifier again, or add one, and register the result without promoting it."""
    from penwatch.labeling.dataset import build_dataset
    from penwatch.verification.refit import refit_verifier

    if site_file and not dataset:
        dataset = build_dataset(options.load_site(site_file)).dataset
    elif site_file or not dataset:
        raise SettingsError("Pass either --site, to fit to its verdicts, or --dataset.")
    result = refit_verifier(model, dataset, name, classes=split_names(classes), negatives=negatives)
    print_result(asdict(result), str(result), as_json)


@app.command("list")
def list_models(
    name: Annotated[str | None, Argument(description="Default: every model.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the registered versions."""
    from penwatch.registry import list_versions

    versions = list_versions(name)
    lines = [*map(_format_version, versions)] or ["No model is registered. Run `penwatch train`."]
    print_result([asdict(version) for version in versions], "\n".join(lines), as_json)


def _format_version(version: RegisteredVersion) -> str:
    columns = [
        f"{version!s:<20}",
        f"{version.created_at:%Y-%m-%d %H:%M} UTC",
        version.tags.get("architecture", "onnx"),
        version.tags.get("species", ""),
        "verifier" if "verifier" in version.tags else "",
        "simulated" if version.simulated else "",
        version.tags.get("promotion", "").replace("_", " "),
        *(f"@{alias}" for alias in version.aliases),
    ]
    return "  ".join(filter(None, columns))


@app.command("describe")
def describe_model(
    architecture: Annotated[str, Argument(description=ARCHITECTURE_HELP)],
    option: options.ArchitectureOptions = None,
    class_count: Annotated[int, Option(ge=1, le=10_000, description="Classes to predict.")] = 1,
    width: InputSize = None,
    height: InputSize = None,
    as_json: AsJson = False,
) -> None:
    """Print an architecture's parameter count, prediction count and size."""
    options.require_extra("torch", "torch", "timm")
    from penwatch.architectures import catalog

    settings = catalog.parse_options(architecture, option or [])
    summary = catalog.describe_architecture(architecture, settings, class_count, width, height)
    print_result(asdict(summary), summary.format_summary(), as_json)


@app.command("activation")
def draw_activation_map(
    model: Annotated[str, Argument(description="A model directory, or models:/NAME@champion.")],
    image_path: Annotated[Path, Argument(description="The input image.")],
    out: Annotated[Path, Option(description="Output .png or .jpg file.")] = DEFAULT_ACTIVATION_PATH,
    classes: Classes = None,
    as_json: AsJson = False,
) -> None:
    """Overlay a model's class activation map on an image."""
    options.require_extra("torch", "torch", "timm")
    _check_image_suffix("--out", out)
    if out.resolve() == image_path.resolve():
        raise SettingsError(f"--out {out} would overwrite the input image. Choose another path.")
    import cv2

    from penwatch.datasets import read_image
    from penwatch.evaluation.activation_maps import explain_prediction

    image = read_image(image_path)
    activation = explain_prediction(model, image, split_names(classes) or [])
    _, encoded = cv2.imencode(out.suffix, activation.draw_overlay(image)[..., ::-1])
    with options.prepare_output_file(out):
        out.write_bytes(encoded.tobytes())
    result = {"out": out, "class": activation.class_name, "score": activation.score}
    text = f"Wrote {out}. The best box is {activation.class_name}, at {activation.score:.2f}."
    print_result(result | {"peak": activation.find_peak()}, text, as_json)


@app.command("anchors")
def cluster_anchors(
    dataset: DatasetUrl,
    architecture: Annotated[str, Option(description=ARCHITECTURE_HELP)] = "ewe-yolov3",
    classes: Classes = None,
    width: InputSize = None,
    height: InputSize = None,
    max_anchor_count: Annotated[int, Option("--most", ge=1, le=50, description="Maximum k.")] = 15,
    seed: Annotated[int, Option(ge=0, description="Random seed for clustering.")] = 0,
    plot: Annotated[Path | None, Option(description="Also plot to this .png file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Cluster the training boxes into k anchors, and print the mean IoU for each k."""
    options.require_extra("torch", "torch", "timm", "matplotlib")
    if plot:
        _check_image_suffix("--plot", plot)
    from penwatch.architectures.catalog import resolve_input_size
    from penwatch.evaluation.anchor_curve import compute_anchor_curve, plot_curve

    size = resolve_input_size(architecture, width, height)
    examples = _load_dataset(dataset, classes).train
    curve = compute_anchor_curve(examples, size, max_anchor_count, seed)
    if plot:
        with options.prepare_output_file(plot):
            plot_curve(curve, plot)
    lines = [f" k  mean IoU  anchors at {size[0]}x{size[1]}", *map(str, curve)]
    print_result([asdict(point) for point in curve], "\n".join(lines), as_json)


@app.command("similarity")
def score_similarity(dataset: DatasetUrl, classes: Classes = None, as_json: AsJson = False) -> None:
    """Compare each positive image with its most similar negative, by SSIM and MSE."""
    options.require_extra("torch", "skimage")
    from penwatch.evaluation.similarity import compare_with_negatives

    comparison = compare_with_negatives(_load_dataset(dataset, classes).examples)
    print_result(asdict(comparison), comparison.format_summary(), as_json)


def _load_dataset(source: str, classes: list[str] | None) -> Dataset:
    from penwatch.datasets import read_dataset

    dataset, names = read_dataset(source), split_names(classes)
    return dataset.select_classes(names) if names else dataset


def _check_image_suffix(option: str, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise SettingsError(f"{option} must name a .png or .jpg file, not {path}.")
