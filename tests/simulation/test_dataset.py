import cv2
from ruamel.yaml import YAML

from penwatch.simulation import Barn, write_dataset


def test_write_dataset_writes_yolo_labels_negatives_and_distinct_val(tmp_path):
    config_file = write_dataset(tmp_path, Barn(size=(160, 90)), image_count=50)

    config = YAML(typ="safe").load(config_file)
    assert (config["names"], config["simulated"]) == (["mounting"], True)
    train, val = (sorted((tmp_path / config[split]).iterdir()) for split in ("train", "val"))
    assert (len(train), len(val)) == (45, 5)
    assert len({path.read_bytes() for path in train + val}) == 50
    assert cv2.imread(str(val[0])).shape == (90, 160, 3)
    rows = [(tmp_path / "labels/train" / f"{path.stem}.txt").read_text().split() for path in train]
    assert sorted(map(len, rows)) == [0] * 18 + [5] * 27
    for class_id, *coordinates in filter(None, rows):
        assert class_id == "0"
        assert all(0 < float(coordinate) < 1 for coordinate in coordinates)
