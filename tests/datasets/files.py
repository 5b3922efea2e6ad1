"""Write small datasets for tests."""

import numpy as np
from PIL import Image

from tests.support import color_detector

YOLO_ROW = "0 0.5 0.5 0.2 0.4"
EXPECTED_BOX = [0.4, 0.3, 0.6, 0.7]


def write_files(root, files):
    """Write strings as text, arrays as images, and integers as 40x20 noise with that seed."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_bytes(content.encode())
        elif isinstance(content, int):
            noise = np.random.default_rng(content).integers(0, 256, (20, 40, 3), np.uint8)
            Image.fromarray(noise).save(root / name)
        else:
            Image.fromarray(content).save(root / name, quality=95)
    return root


def format_yolo_row(box, class_id=0):
    left, top, right, bottom = box
    return f"{class_id} {(left + right) / 2} {(top + bottom) / 2} {right - left} {bottom - top}\n"


def write_color_dataset(root, split, scores, seed=0):
    """Write one image per entry of `scores`, with one box that the color detector scores so."""
    rng, files = np.random.default_rng(seed), {"data.yaml": "names: [mounting]"}
    for index, score in enumerate(scores):
        corner = rng.uniform(0, [0.65, 0.35])
        mount = color_detector.Mount(
            0, 1e9, (*corner, *(corner + rng.uniform(0.2, 0.35, 2))), 0, score
        )
        image = color_detector.render_frame(rng.uniform(0, 99), [mount])
        files[f"images/{split}/{seed}-{index}.png"] = image
        files[f"labels/{split}/{seed}-{index}.txt"] = format_yolo_row(mount.box)
    return write_files(root, files)
