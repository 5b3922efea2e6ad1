"""Classification and alignment of simulated and real frames with injected faults."""

from contextlib import suppress
from itertools import islice

import av
import cv2
import numpy as np
import pytest

from penwatch.camera_health.alignment import (
    SceneReference,
    make_thumbnail,
    select_reference_thumbnails,
)
from penwatch.camera_health.frame_content import ContentClassifier, make_preview
from penwatch.schemas.frame_stats import FrameContent
from penwatch.simulation.barn import Barn, plan_episode
from penwatch.simulation.recorder import encode
from tests.support.image_faults import (
    BLIND_FILTERS,
    USABLE_FILTERS,
    add_noise,
    add_timestamp_overlay,
    shift_image,
)

FRAME_SIZE = 640, 360
EXPECTED_CONTENT = {
    "black": FrameContent.BLACK,
    "white": FrameContent.WHITE,
    "bag": FrameContent.COVERED,
    "defocused": FrameContent.COVERED,
    "no-video": FrameContent.BLANK,
    "no-video-blue": FrameContent.BLANK,
}
RECORDER_SAMPLES = ["systime.mkv", "A231126_181503_181517.265", "pig-pen-hevc.mp4"]


def resize_image(image):
    return cv2.resize(image, FRAME_SIZE, interpolation=cv2.INTER_AREA)


def read_video_frames(path):
    """Return frames 0, 50 and 100 of the video at `path`, as far as they decode."""
    images = []
    with av.open(path) as container, suppress(av.FFmpegError):
        for frame in islice(container.decode(video=0), 0, 101, 50):
            images.append(resize_image(frame.to_ndarray(format="rgb24")))
    return images


def read_pig_pen_images(samples, split):
    paths = sorted((samples / "pig-pen/images" / split).iterdir())[5::20]
    return [resize_image(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)) for path in paths]


def render_barn_images(seed, night):
    barn, episode = Barn(seed), plan_episode(seed + 20, "dry-cows", 60, 2)
    return [barn.render(episode, "barn-3", at_s, night=night) for at_s in range(0, 60, 12)]


@pytest.fixture(scope="module")
def simulated_scenes():
    return [render_barn_images(seed, night) for seed in (11, 12) for night in (False, True)]


@pytest.fixture(scope="module")
def real_scenes(samples):
    paths = sorted(samples.glob("clips/*"))
    paths += [samples / "recorders" / name for name in RECORDER_SAMPLES]
    pig_pens = [read_pig_pen_images(samples, split) for split in ("train", "val")]
    return [*map(read_video_frames, paths), *pig_pens]


@pytest.fixture(params=["simulated_scenes", "real_scenes"])
def scenes(request):
    return request.getfixturevalue(request.param)


def classify_scenes(scenes, apply_fault):
    """Classify each scene's last image after `apply_fault` and an H.264 round trip."""
    images = [
        add_timestamp_overlay(apply_fault(scene[-1], seed), seed)
        for seed, scene in enumerate(scenes)
    ]
    decoder = av.CodecContext.create("h264", "r")
    packets = [av.Packet(frame.data) for frame in encode(images, fps=1, key_every=1)]
    frames = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
    previews = [make_preview(frame.to_ndarray(format="rgb24")) for frame in frames]
    return [ContentClassifier([]).classify_frame(preview) for preview in previews]


def to_thumbnail(image):
    return make_thumbnail(0, make_preview(image), image)


def build_reference(images):
    thumbnails = [to_thumbnail(image) for image in images]
    return SceneReference([], select_reference_thumbnails(thumbnails, []))


def align_scenes(scenes, transform):
    """Align each scene's last image, after `transform`, with its first three."""
    alignments = []
    for scene in scenes:
        reference = build_reference(add_timestamp_overlay(image, 0) for image in scene[:3])
        image = add_timestamp_overlay(transform(scene[-1]), 9)
        alignments.append(reference.align_thumbnail(to_thumbnail(image)))
    return alignments


@pytest.mark.parametrize("fault", BLIND_FILTERS)
def test_classifier_detects_fault_despite_timestamp_overlay(scenes, fault):
    assert classify_scenes(scenes, BLIND_FILTERS[fault]) == [EXPECTED_CONTENT[fault]] * len(scenes)


@pytest.mark.parametrize("fault", USABLE_FILTERS)
def test_classifier_accepts_degraded_but_usable_frames(scenes, fault):
    assert classify_scenes(scenes, USABLE_FILTERS[fault]) == [FrameContent.SCENE] * len(scenes)


def test_classifier_reports_bright_bar_on_black_as_sparse_at_any_offset():
    for left in range(0, 64, 2):
        image = np.zeros((360, 640, 3), np.uint8)
        image[:, left : left + 40] = 200
        assert ContentClassifier([]).classify_frame(make_preview(image)) == FrameContent.SPARSE


def test_classifier_excludes_ignored_regions(simulated_scenes):
    classifier = ContentClassifier([[(0, 0), (0.8, 0), (0.8, 1), (0, 1)]])
    visible, covered = simulated_scenes[0][0].copy(), simulated_scenes[0][0].copy()
    visible[:, :512], covered[:, 512:] = 114, 0
    assert classifier.classify_frame(make_preview(visible)) == FrameContent.SCENE
    assert classifier.classify_frame(make_preview(covered)) == FrameContent.BLACK


def test_classifier_reports_fully_ignored_frame_as_sparse():
    classifier = ContentClassifier([[(0, 0), (1, 0), (1, 1), (0, 1)]])
    preview = make_preview(np.zeros((360, 640, 3), np.uint8))
    assert classifier.classify_frame(preview) == FrameContent.SPARSE
    assert classifier.sample_pixels(preview) == b""


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: shift_image(image, 0.02, -0.02),
        lambda image: shift_image(image, degrees=1),
        lambda image: add_noise(image * 0.2 + 5, 2),
        lambda image: 255 - image,
    ],
    ids=["translated", "rotated", "dimmed", "inverted"],
)
def test_alignment_tolerates_shake_and_lighting_changes(scenes, transform):
    assert {alignment.status for alignment in align_scenes(scenes, transform)} == {"in_place"}


@pytest.mark.parametrize(
    ("shift", "expected"),
    [({"right": -0.08}, 0.08), ({"down": 0.1}, 0.1), ({"degrees": 10}, 0.09), ({"zoom": 1.2}, 0.1)],
)
def test_alignment_measures_displacement(scenes, shift, expected):
    alignments = align_scenes(scenes, lambda image: shift_image(image, **shift))
    displacements = [alignment.displacement for alignment in alignments]
    assert displacements == pytest.approx([expected] * len(scenes), abs=0.03)


def test_alignment_tolerates_infrared_and_eight_months_of_wear(real_scenes):
    """One pig pen split is in color and the other in infrared."""
    _, dairy_2022, dairy_2023, *_, pigs_train, pigs_val = real_scenes
    for before, after in (pigs_train, pigs_val), (pigs_val, pigs_train), (dairy_2022, dairy_2023):
        reference = build_reference(before)
        statuses = {reference.align_thumbnail(to_thumbnail(image)).status for image in after}
        assert statuses == {"in_place"}
