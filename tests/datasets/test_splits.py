from pathlib import Path

import cv2
import pytest

from penwatch.datasets import read_dataset, read_image, split_dataset
from penwatch.datasets.files import parse_clip_id
from penwatch.datasets.frame_extraction import extract_frames
from penwatch.errors import SettingsError
from tests.datasets.files import YOLO_ROW, write_files
from tests.support import color_detector


def build_dataset(root, images):
    labels = {str(Path(name).with_suffix(".txt")): YOLO_ROW for name in images}
    return read_dataset(write_files(root, {"classes.txt": "a"} | images | labels))


def list_stems(examples):
    return [example.path.stem for example in examples]


@pytest.mark.parametrize(
    ("name", "expected_id"),
    [
        ("ch01_20250301080000_0012.jpg", "ch01_20250301080000"),
        ("barn_frame_12.jpg", "barn"),
        ("barn_mp4-12_jpg.rf.0a1b.jpg", "barn_mp4"),
        ("clip3/0012.jpg", "clip3"),
        ("IMG_0012.jpg", None),
        ("frame_0012.jpg", None),
        ("cam1_0012.jpg", None),
        ("cam1_20250301_080000.jpg", None),
    ],
)
def test_parse_clip_id_requires_unambiguous_name(name, expected_id):
    assert parse_clip_id(Path(name)) == expected_id


@pytest.mark.parametrize("template", ["clip{}_{}.png", "cam_2025-03-1{}_{}.png"])
def test_split_dataset_keeps_groups_whole_and_is_seeded(tmp_path, template):
    images = {template.format(*divmod(index, 4)): index for index in range(40)}
    dataset = build_dataset(tmp_path, images)
    results = [split_dataset(dataset, (0.7, 0.2, 0.1), seed) for seed in (0, 0, 1)]
    for result in results:
        splits = result.train, result.val, result.test
        assert list(map(len, splits)) == [28, 8, 4]
        groups = [{stem.rpartition("_")[0] for stem in list_stems(split)} for split in splits]
        assert list(map(len, groups)) == [7, 2, 1]
    assert results[0].val == results[1].val != results[2].val


@pytest.mark.parametrize("fractions", [(7, 2, 1), (1, 0, 0), (0.5,), (0.9, 0.2, -0.1)])
def test_split_dataset_rejects_invalid_fractions(tmp_path, fractions):
    with pytest.raises(SettingsError, match="add up to 1"):
        split_dataset(build_dataset(tmp_path, {"a.png": 1}), fractions)


def test_split_dataset_removes_duplicates_but_keeps_new_fixed_camera_frames(tmp_path):
    def render_frame(left):
        small_mount = color_detector.Mount(0, 1, (left, 0.4, left + 0.04, 0.46))
        return color_detector.render_frame(0, [small_mount], (640, 360))

    images = {
        "train/a.png": render_frame(0.2),
        "train/clip1_1.png": render_frame(0.8),
        "val/exact.png": render_frame(0.2),
        "val/encoded.jpg": render_frame(0.2),
        "val/resized.jpg": cv2.resize(render_frame(0.2), (213, 120)),
        "val/moved.png": render_frame(0.22),
        "val/clip1_2.png": render_frame(0.7),
        "test/again.jpg": render_frame(0.22),
        "test/new.png": render_frame(0.5),
    }
    split = split_dataset(build_dataset(tmp_path, images))
    assert (list_stems(split.val), list_stems(split.test)) == (["moved"], ["new"])
    assert split.notes == [
        "Excluded 3 of 5 val images: they duplicate train.",
        "Excluded 1 of 5 val images: their clips are also in train.",
        "Excluded 1 of 2 test images: they duplicate val.",
    ]


def test_split_dataset_keeps_val_of_real_fixed_camera(samples):
    split = split_dataset(read_dataset(samples / "pig-pen"))
    assert (len(split.train), len(split.val), split.notes) == (302, 101, [])


def test_extract_frames_writes_every_third_frame_with_clip_id(tmp_path):
    clips = [tmp_path / hour / "06.56.mp4" for hour in ("17", "18")]
    for clip in clips:
        clip.parent.mkdir()
        color_detector.write_recording(clip, 1, [color_detector.Mount(0.6, 0.7)])
    assert list(extract_frames(clips, tmp_path / "out").values()) == [4, 4]
    files = sorted((tmp_path / "out").iterdir())
    assert list(map(parse_clip_id, files)) == ["17-06.56.mp4"] * 4 + ["18-06.56.mp4"] * 4
    assert [read_image(file)[48, 36, 0] > 200 for file in files[:4]] == [False, False, True, False]


def test_extract_frames_rejects_corrupt_clip_and_never_overwrites(tmp_path):
    write_files(tmp_path, {"broken.mp4": "not video", "out/a_frame000000.jpg": 1})
    with pytest.raises(SettingsError, match=r"broken\.mp4 is unreadable"):
        extract_frames([tmp_path / "broken.mp4"], tmp_path / "out")
    with pytest.raises(SettingsError, match="is a different image"):
        extract_frames([color_detector.write_recording(tmp_path / "a.mp4", 1)], tmp_path / "out")
