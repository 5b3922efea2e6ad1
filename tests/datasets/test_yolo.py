import numpy as np
import pytest
from PIL import ExifTags, Image

from penwatch.datasets import read_dataset, read_image, split_dataset
from penwatch.errors import SettingsError
from tests.datasets.files import EXPECTED_BOX, YOLO_ROW, write_files


def read_single_example(root, label):
    files = {"data.yaml": "names: [a]", "images/train/x.y.JPG": 0, "labels/train/x.y.txt": label}
    [example] = read_dataset(write_files(root, files)).train
    return example


def list_class_ids(dataset):
    return [example.classes.tolist() for example in dataset.train + dataset.val]


@pytest.mark.parametrize(
    ("label", "expected_boxes"),
    [
        (f"\ufeff{YOLO_ROW}\r\n\r\n{YOLO_ROW}\r\n", [EXPECTED_BOX]),
        ("0,0.5,0.5,0.2,0.4", [EXPECTED_BOX]),
        ("0, 0.5, 0.5, 0.2, 0.4", [EXPECTED_BOX]),
        ("0 0,5 0,5 0,2 0,4", [EXPECTED_BOX]),
        ("0 0.4 0.3 0.6 0.5 0.5 0.7", [EXPECTED_BOX]),
        ("0 0.95 0.5 0.2 1.02", [[0.85, 0, 1, 1]]),
        ("0 0.5 0.5 0 0", []),
        ("", []),
    ],
)
def test_read_yolo_parses_row_variants(tmp_path, label, expected_boxes):
    example = read_single_example(tmp_path, label)
    np.testing.assert_allclose(example.boxes, np.reshape(expected_boxes, (-1, 4)))


@pytest.mark.parametrize("row", ["3 .5 .5 .2 .2", "0 320 200 50 50", "0 .5 .5", "0 nan 1 1 1", "x"])
def test_read_yolo_reports_file_and_line_of_invalid_row(tmp_path, row):
    with pytest.raises(SettingsError, match=r"x\.y\.txt, line 2"):
        read_single_example(tmp_path, f"{YOLO_ROW}\n{row}")


def test_read_yolo_uses_class_order_of_each_directory(tmp_path):
    files = {"train/classes.txt": "爬跨\ncow", "train/a.png": 1, "train/a.txt": YOLO_ROW}
    files |= {"val/classes.txt": "cow\n爬跨", "val/a.png": 2, "val/a.txt": YOLO_ROW, "val/b.png": 3}
    dataset = read_dataset(write_files(tmp_path, files))
    assert dataset.classes == ["爬跨", "cow"]
    assert list_class_ids(dataset) == [[0], [1], []]
    cows = dataset.select_classes(["cow"])
    assert list_class_ids(cows) == [[], [0], []]
    assert cows.compute_fingerprint() != dataset.compute_fingerprint()


def test_read_yolo_loads_three_roboflow_splits(tmp_path):
    directories = ["train", "valid", "test"]
    files = {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: {0: a}"}
    for seed, directory in enumerate(directories):
        files |= {f"{directory}/images/a.jpg": seed, f"{directory}/labels/a.txt": YOLO_ROW}
    split = split_dataset(read_dataset(write_files(tmp_path, files) / "data.yaml"))
    examples = split.train + split.val + split.test
    assert [example.path.parent.parent.name for example in examples] == directories


def test_read_image_applies_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (32, 16)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").shape == (32, 16, 3)


@pytest.mark.parametrize(("image_count", "expected_val"), [(5, []), (20, ["f17", "f18", "f19"])])
def test_split_dataset_holds_out_last_frames_given_min_scenes(tmp_path, image_count, expected_val):
    files = {"classes.txt": "a"}
    for index in range(image_count):
        files |= {f"images/f{index}.png": index, f"labels/f{index}.txt": YOLO_ROW}
    split = split_dataset(read_dataset(write_files(tmp_path, files)))
    assert split.held_out == bool(expected_val)
    held_out = [example for example in split.val if example not in split.train]
    assert [example.path.stem for example in held_out] == expected_val


def test_split_dataset_rejects_dataset_without_boxes(tmp_path):
    with pytest.raises(SettingsError, match="No training image has a box"):
        split_dataset(read_dataset(write_files(tmp_path, {"classes.txt": "a", "a.png": 0})))


def test_split_dataset_detects_duplicated_val_of_published_photos(samples):
    dataset = read_dataset(samples / "mounting-photos").select_classes(["StandingToBeMounted"])
    assert len(dataset.train) == 181
    assert sum(len(example.boxes) for example in dataset.train) == 63
    split = split_dataset(dataset)
    assert "181 of 181" in split.notes[0]
    train_ids, val_ids = (
        {example.path.name.partition(".rf.")[0] for example in examples}
        for examples in (split.train, split.val)
    )
    assert val_ids
    assert not train_ids & val_ids
