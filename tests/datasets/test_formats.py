import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from penwatch.datasets import read_dataset, read_image
from penwatch.errors import SettingsError
from tests.datasets.files import EXPECTED_BOX, YOLO_ROW, format_yolo_row, write_files

BOX_PX = (16, 6, 24, 14)
ONE_COW = [("cow", BOX_PX)]
CLASS_NAMES = ["cow", "爬跨", "bête"]


def format_voc(objects, size=(40, 20), filename="renamed.jpg"):
    box_template = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    body = "".join(
        f"<object><name>{name}</name><bndbox>{box_template.format(*box)}</bndbox></object>"
        for name, box in objects
    )
    size_element = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>{filename}</filename>{size_element}{body}</annotation>"


def format_coco(objects, names, first_id=1):
    categories = [
        {"id": category_id, "name": name, "supercategory": "herd" if name != "herd" else "none"}
        for category_id, name in enumerate(names, first_id)
    ]
    annotations = [
        {
            "image_id": 7,
            "category_id": names.index(name) + first_id,
            "bbox": [left, top, right - left, bottom - top],
        }
        for name, (left, top, right, bottom) in objects
    ]
    images = [{"id": 7, "file_name": "a.png", "width": 40, "height": 20}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


@st.composite
def generate_box(draw):
    (left, right), (top, bottom) = (
        sorted(draw(st.lists(st.integers(0, limit), min_size=2, max_size=2, unique=True)))
        for limit in (40, 20)
    )
    return left, top, right, bottom


OBJECT_LISTS = st.lists(
    st.tuples(st.sampled_from(CLASS_NAMES), generate_box()), min_size=1, max_size=5, unique=True
)


@settings(max_examples=40)
@given(OBJECT_LISTS, st.permutations(CLASS_NAMES), st.sampled_from(["", "\ufeff"]), st.booleans())
def test_read_dataset_round_trips_every_format(tmp_path_factory, objects, names, bom, nonstandard):
    expected_names = [name for name, _ in objects]
    expected_boxes = np.array([box for _, box in objects]) / [40, 20, 40, 20]
    class_ids = map(names.index, expected_names)
    rows = list(map(format_yolo_row, expected_boxes, class_ids, strict=True))
    if nonstandard:
        yolo = "\r\n".join(rows).replace(" ", ",")
        voc = format_voc(objects, size=(0, 0))
        coco = format_coco(objects, ["herd", *names], first_id=0)
    else:
        yolo, voc, coco = "".join(rows), format_voc(objects), format_coco(objects, names)
    for labels in (
        {"classes.txt": bom + "\n".join(names), "a.txt": bom + yolo},
        {"a.xml": bom + voc, "classes.txt": "other"},
        {"a.json": bom + coco},
    ):
        dataset = read_dataset(write_files(tmp_path_factory.mktemp("set"), labels | {"a.PNG": 0}))
        [example] = dataset.train
        assert [dataset.classes[class_id] for class_id in example.classes] == expected_names
        assert set(dataset.classes) <= set(names)
        np.testing.assert_allclose(example.boxes, expected_boxes, atol=1e-9)


LABEL_FILES = {
    "a.txt": YOLO_ROW,
    "a.xml": format_voc(ONE_COW),
    "a.json": format_coco(ONE_COW, ["cow"]),
}


@settings(max_examples=150)
@given(st.sampled_from(list(LABEL_FILES)), st.data())
def test_corrupt_label_file_yields_valid_boxes_or_named_error(tmp_path_factory, name, data):
    text = LABEL_FILES[name]
    offset, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 3))
    replacement = data.draw(st.sampled_from(["", "-", "nan", "9e9", '"', "0", "\0"]))
    corrupt_text = text[:offset] + replacement + text[offset + length :]
    files = {"classes.txt": "cow", "a.png": 0, name: corrupt_text}
    try:
        boxes = read_dataset(write_files(tmp_path_factory.mktemp("set"), files)).train[0].boxes
    except SettingsError as error:
        assert name in str(error)
    else:
        assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= 1)).all()


LAYOUTS = {
    "voc adjacent": lambda split: {
        f"{split}/a.png": len(split),
        f"{split}/a.xml": format_voc(ONE_COW),
    },
    "voc mirrored": lambda split: {
        f"images/{split}/a.png": 1,
        f"xml/{split}/a.xml": format_voc(ONE_COW),
    },
    "voc devkit": lambda split: {
        f"JPEGImages/{split}1.png": 1,
        f"Annotations/{split}1.xml": format_voc(ONE_COW),
        f"ImageSets/Main/{split}.txt": f"{split}1\r\n",
    },
    "voc by filename": lambda split: {
        f"{split}/a.png": 1,
        f"{split}/b.xml": format_voc(ONE_COW, filename="C:\\x\\a.png"),
    },
    "coco 2017": lambda split: {
        f"{split}2017/a.png": 1,
        f"annotations/instances_{split}2017.json": format_coco(ONE_COW, ["cow"]),
    },
    "coco roboflow": lambda split: {
        f"{split}/a.png": 1,
        f"{split}/_annotations.coco.json": format_coco(ONE_COW, ["herd", "cow"], len(split)),
    },
    "yolo capitalized": lambda split: {
        "classes.txt": "cow",
        f"{split.title()}/Images/a.png": 1,
        f"{split.title()}/Labels/a.txt": YOLO_ROW,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_dataset_infers_splits_from_layout(tmp_path, layout):
    root = tmp_path / "test" / "set"
    for split in ("train", "val", "test"):
        write_files(root, LAYOUTS[layout](split))
    dataset = read_dataset(root)
    assert dataset.classes == ["cow"]
    for split, [example] in dataset.splits.items():
        assert split in str(example.path.relative_to(root)).lower()
        np.testing.assert_allclose(example.boxes, [EXPECTED_BOX])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_read_dataset_applies_exif_orientation_to_boxes(tmp_path, orientation):
    pixels, exif = np.zeros((20, 40, 3), np.uint8), Image.Exif()
    pixels[2:8, 4:16], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif, quality=100)
    rows, columns = np.nonzero(read_image(tmp_path / "a.jpg")[..., 0] > 128)
    upright_box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    for label in (format_voc([("cow", (4, 2, 16, 8))]), format_voc([("cow", upright_box)], (0, 0))):
        [example] = read_dataset(write_files(tmp_path, {"a.xml": label})).train
        np.testing.assert_allclose(example.boxes, [upright_box / [20, 40, 20, 40]])


def test_read_dataset_syncs_cache_with_s3(s3, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = write_files(tmp_path / "set", {"a.png": 1, "a.xml": format_voc(ONE_COW), "b.png": 2})
    for file in root.iterdir():
        s3.upload_file(str(file), bucket, f"cows/{file.name}")
    dataset = read_dataset(f"s3://{bucket}/cows/")
    assert dataset.source == f"s3://{bucket}/cows/"
    assert dataset.compute_fingerprint() == read_dataset(root).compute_fingerprint()

    s3.delete_object(Bucket=bucket, Key="cows/b.png")
    s3.put_object(Bucket=bucket, Key="cows/a.xml", Body=format_voc([("ewe", BOX_PX)]))
    updated = read_dataset(dataset.source)
    assert (updated.classes, len(updated.train)) == (["ewe"], 1)
    with pytest.raises(SettingsError, match="does not exist"):
        read_dataset(f"s3://{bucket}/goats")
