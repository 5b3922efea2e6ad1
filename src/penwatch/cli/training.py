"""`penwatch frames`, `train`, `evaluate`, `score` and `calibrate`."""

import datetime as dt
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from penwatch.cli import options
from penwatch.cli.options import AsJson, Classes, DatasetUrl, SiteFile, print_result, split_names
from penwatch.errors import SettingsError

DEFAULT_PLOT_PATH = Path("calibration.svg")


def export_frames(
    clips: Annotated[list[Path], Argument(description="Video files.", metavar="CLIP...")],
    out: Annotated[Path, Option(description="Output directory for the images.")],
    every: Annotated[int, Option(description="Frame stride.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Extract frames from clips as images for labelling."""
    from penwatch.datasets.frame_extraction import extract_frames

    counts = extract_frames(clips, out, every)
    image_count = sum(counts.values())
    result = {"out": out, "pictures": image_count, "clips": counts}
    print_result(result, f"Wrote {image_count} images to {out}.", as_json)


def evaluate_model(
    model: Annotated[str, Argument(description=options.MODEL_HELP)],
    dataset: DatasetUrl,
    classes: Classes = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a model on a dataset's held-out images."""
    from penwatch.evaluation import images

    [result] = images.evaluate_models([model], dataset, split_names(classes))
    options.print_model(result, as_json)


def score_events(
    site_file: SiteFile,
    truth: Annotated[Path, Argument(description="A CSV file of pen, started_at and ended_at.")],
    date: options.FirstDate = None,
    to: options.LastDate = None,
    heats: Annotated[
        bool, Option("--heats", description="The file lists known heats: pen, and time or date.")
    ] = False,
    inseminations: Annotated[
        bool, Option("--inseminations", description="The file lists inseminations, likewise.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score the published events against known mounts, or the heats against farm records."""
    from penwatch.evaluation.events import score_published_events
    from penwatch.evaluation.heats import RecordKind, score_published_heats
    from penwatch.evaluation.truth import read_heat_times, read_truth

    if heats and inseminations:
        raise SettingsError("Pass either --heats or --inseminations, not both.")
    site, dates = options.load_site(site_file), options.expand_date_range(date, to)
    if heats or inseminations:
        kind: RecordKind = "heats" if heats else "inseminations"
        known = read_heat_times(truth, site)
        options.print_model(score_published_heats(site, known, kind, dates), as_json)
    else:
        options.print_model(score_published_events(site, read_truth(truth, site), dates), as_json)


def calibrate_thresholds(
    site_file: SiteFile,
    max_false_alarms: Annotated[float, Option(description="The limit per camera-day.")] = 1,
    truth: Annotated[
        Path | None, Option(description="A CSV file of every mount. Default: use the verdicts.")
    ] = None,
    date: Annotated[
        dt.date | None, options.make_date_option("First day. Default: the labelled days.")
    ] = None,
    to: options.LastDate = None,
    plot: Annotated[Path, Option(description="Output .svg file.")] = DEFAULT_PLOT_PATH,
    as_json: AsJson = False,
) -> None:
    """Recommend a threshold for each camera from its stored tracks, without publishing."""
    from penwatch.calibration.plot import render_plot
    from penwatch.calibration.selection import calibrate_site
    from penwatch.evaluation.truth import read_truth

    if plot.suffix.lower() != ".svg":
        raise SettingsError(f"--plot must name a .svg file, not {plot}.")
    site, dates = options.load_site(site_file), options.expand_date_range(date, to)
    result = calibrate_site(
        site, max_false_alarms, read_truth(truth, site) if truth else None, dates
    )
    with options.prepare_output_file(plot):
        plot.write_text(render_plot(result), "utf-8")
    document = result.model_dump(mode="json") | {"plot": plot}
    print_result(document, f"{result}\n\nWrote {plot}.", as_json)


def train_model(
    dataset: DatasetUrl,
    name: options.ModelName = "mounting",
    architecture: Annotated[
        str | None, Option(description="compact (the default), ewe-yolov3 or cebd-yolo.")
    ] = None,
    option: options.ArchitectureOptions = None,
    recipe: Annotated[
        str | None, Option(description="same-cameras, or an architecture. Default: --architecture.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", description="Recipe override, as in batch_size=8."),
    ] = None,
    classes: Annotated[list[str] | None, Option(description="Classes to learn as mounts.")] = None,
    out: Annotated[Path | None, Option(description="Also write the model directory here.")] = None,
    species: options.TargetSpecies = None,
    width: Annotated[
        int | None, Option(description="Input width, a multiple of 32. Default: per architecture.")
    ] = None,
    height: Annotated[int | None, Option(description="Input height. Default: fits 16:9.")] = None,
    epochs: Annotated[int | None, Option(description="Passes over the training split.")] = None,
    minutes: Annotated[float | None, Option(description="Time budget of the schedule.")] = None,
    seed: Annotated[int, Option(description="Seed of weights, order and augmentation.")] = 0,
    start_from: Annotated[
        str | None, Option("--from", metavar="MODEL", description="Model to fine-tune.")
    ] = None,
    int8: Annotated[
        bool | None,
        Option(description="Add an int8 graph if as accurate. Default: on, unless --minutes < 5."),
    ] = None,
    verifier: Annotated[bool, Option(description="Fit a verifier to the detector's boxes.")] = True,
    negatives: options.Negatives = None,
    workers: Annotated[int, Option(description="Data-parallel Ray workers.")] = 1,
    resume: Annotated[bool, Option("--resume", description="Resume an interrupted run.")] = False,
    checkpoints: Annotated[
        Path | None, Option(description="Directory. Default: ~/.cache/penwatch/checkpoints.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a detector, track it in MLflow and register it."""
    options.require_extra("torch", "torch", "timm")
    from penwatch import training

    result = training.train(
        dataset,
        name=name,
        architecture=architecture,
        options=option or [],
        recipe=recipe,
        settings=dict(map(_parse_override, overrides or [])),
        classes=split_names(classes),
        out=out,
        species=species.value if species else None,
        width=width,
        height=height,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
        start_from=start_from,
        int8=int8,
        verifier=verifier,
        negatives=negatives,
        workers=workers,
        resume=resume,
        checkpoints=checkpoints,
    )
    print_result(asdict(result), result.format_summary(), as_json)


def _parse_override(pair: str) -> tuple[str, str]:
    key, separator, value = pair.partition("=")
    if not separator:
        raise SettingsError(f"--set takes KEY=VALUE, such as batch_size=8, not {pair!r}.")
    return key.strip(), value.strip()
