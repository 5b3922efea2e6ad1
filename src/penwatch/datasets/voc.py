"""Read Pascal VOC datasets, as LabelImg writes them."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from penwatch.datasets.dataset import SPLITS, Dataset, Example, read_bytes
from penwatch.datasets.files import ImageIndex, infer_split, list_files, normalize_text, read_lines
from penwatch.datasets.pixel_boxes import PixelBox, build_example
from penwatch.errors import SettingsError

BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
SIZE_TAGS = ("width", "height")


def read_voc(root: Path) -> Dataset | None:
    """Read the dataset under `root`. Return None if it contains no VOC annotations."""
    trees = {file: _parse_xml(file) for file in list_files(root, {".xml"})}
    trees = {file: tree for file, tree in trees.items() if tree.tag == "annotation"}
    if not trees:
        return None
    objects = {file: tree.findall("object") for file, tree in trees.items()}
    classes = sorted({_parse_class(element, file) for file in trees for element in objects[file]})
    index, image_sets = ImageIndex(root), _read_image_sets(root)
    examples = {path: Example(path) for path in index.paths}
    for file, tree in trees.items():
        path = _find_image(index, file, tree)
        width, height = (_parse_float(tree, f"size/{tag}", file, "0") for tag in SIZE_TAGS)
        boxes_px = [_parse_box(element, classes, file) for element in objects[file]]
        examples[path] = build_example(path, boxes_px, (width, height), file)
    splits: dict[str, list[Example]] = {split: [] for split in SPLITS}
    for path, example in examples.items():
        if not path.parent.name.startswith("Segmentation"):  # VOC's masks are not negatives.
            split = image_sets.get(path.stem) or infer_split(path.parent, root) or "train"
            splits[split].append(example)
    return Dataset(classes, splits["train"], splits["val"], splits["test"])


def _parse_xml(file: Path) -> Element:
    try:
        return fromstring(read_bytes(file).strip(b" \r\n"))
    except (ParseError, ValueError, LookupError) as error:
        raise SettingsError(f"{file} is not UTF-8 XML: {error}. Save it again.") from None


def _find_image(index: ImageIndex, file: Path, tree: Element) -> Path:
    """Prefer the name of `file` to its `<filename>`, which is stale after images are renamed."""
    split = infer_split(file.parent, index.root)
    for name in (file.name, file.stem, tree.findtext("filename") or ""):
        if path := index.find_image(name, file, split):
            return path
    raise SettingsError(f"{file} has no image of the same name. Add it, or remove the file.")


def _parse_class(element: Element, file: Path) -> str:
    if name := normalize_text(element.findtext("name") or ""):
        return name
    raise SettingsError(f"{file}: an object has no <name>. Correct or remove it.")


def _parse_box(element: Element, classes: list[str], file: Path) -> PixelBox:
    left, top, right, bottom = (_parse_float(element, f"bndbox/{tag}", file) for tag in BOX_TAGS)
    return classes.index(_parse_class(element, file)), left, top, right, bottom


def _parse_float(element: Element, tag: str, file: Path, default: str = "") -> float:
    text = (element.findtext(tag) or "").strip() or default
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise SettingsError(f"{file}: <{tag}> must be a number, not {text!r}.") from None


def _read_image_sets(root: Path) -> dict[str, str]:
    """Map each image in ImageSets to its split. `train` takes precedence, to prevent leaks."""
    files = [file for file in list_files(root, {".txt"}) if "ImageSets" in file.parts]
    return {
        line.strip(): split
        for split in reversed(SPLITS)
        for file in files
        if file.stem == split
        for line in read_lines(file)
    }
