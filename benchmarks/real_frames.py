"""Rank a model's boxes on real barn frames, and run it over real clips.

python -m benchmarks.real_frames MODEL_DIRECTORY SAMPLES_DIRECTORY

The samples hold a dataset, `barn-frames`, and recordings named as a recorder's, in `clips`.
"""

import argparse
import datetime as dt
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import measure_command
from benchmarks.running import PENWATCH_PATH
from penwatch.datasets import read_dataset, read_image
from penwatch.evaluation.metrics import MIN_EVALUATION_SCORE
from penwatch.inference.detector import Detector
from penwatch.inference.verifier import VerifiedDetector
from penwatch.schemas.boxes import compute_pairwise_iou
from penwatch.site import load_site
from penwatch.storage.plans import get_output
from penwatch.tables.parquet import read_rows

MIN_PAIR_IOU = 0.3
FULL_FRAME = [[0, 0], [1, 0], [1, 1], [0, 1]]


def rank_boxes(detector: Detector | VerifiedDetector, dataset: Path) -> str:
    """Compare each mount's best box with the wrong boxes of all frames."""
    mount_scores, wrong_scores = {}, []
    for example in read_dataset(dataset).examples:
        [detections] = detector.detect([read_image(example.path)], MIN_EVALUATION_SCORE)
        ious = compute_pairwise_iou(detections.boxes, example.boxes).max(1, initial=0)
        wrong_scores += detections.scores[ious < MIN_PAIR_IOU].tolist()
        if len(example.boxes):
            mount_scores[example.path.stem] = detections.scores[ious >= MIN_PAIR_IOU].max(initial=0)
    above_count = sum(score > max(wrong_scores) for score in mount_scores.values())
    false_count = sum(score >= detector.card.threshold for score in wrong_scores)
    scores = ", ".join(f"{name} {score:.3f}" for name, score in mount_scores.items())
    return (
        f"{above_count} of {len(mount_scores)} mounts ({scores}) outscore every wrong box "
        f"({max(wrong_scores):.3f}); {false_count} wrong boxes reach {detector.card.threshold}"
    )


def print_clip_events(model: Path, clips: Path) -> None:
    names = [path.stem.split("_") for path in clips.glob("*.mp4")]
    cameras = {name: {"files": f"{name}_*", "pens": {name: FULL_FRAME}} for name, _ in names}
    settings = {"site": "clips", "timezone": "UTC", "archive": str(clips), "output": "output"}
    with TemporaryDirectory() as directory:
        site_file = Path(directory, "site.yaml")
        site_file.write_text(json.dumps(settings | {"model": str(model), "cameras": cameras}))
        for date in sorted({dt.date.fromisoformat(timestamp[:8]) for _, timestamp in names}):
            measure_command([PENWATCH_PATH, "run", site_file, "--date", date])
            for table in "events", "uncounted":
                for row in read_rows(get_output(load_site(site_file)), table, date):
                    print(
                        f"{table}: {row['recording']} at {row['offset_s']:.1f} s "
                        f"for {row['duration_s']:.1f} s, score {row['confidence']:.2f}"
                    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path)
    args = parser.parse_args()
    for detector_class in Detector, VerifiedDetector:
        detector = detector_class(args.model, threads=2)
        print(f"{detector_class.__name__}: {rank_boxes(detector, args.samples / 'barn-frames')}")
    print_clip_events(args.model.resolve(), args.samples.resolve() / "clips")


if __name__ == "__main__":
    main()
