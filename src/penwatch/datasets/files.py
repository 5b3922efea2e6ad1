"""Find a dataset's files, and parse the split, clip and day from their paths."""

import codecs
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from penwatch.datasets.dataset import read_bytes
from penwatch.errors import SettingsError

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
SPLIT_PATTERN = r"(?<![a-z])(?:(train)(?:ing|val)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])"
DATE_PATTERN = r"(?<!\d)(20\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-2]\d|3[01])"
TIMESTAMP_PATTERN = rf"{DATE_PATTERN}[-_T ]?[0-2]\d[-_.:]?[0-5]\d[-_.:]?[0-5]\d"
VIDEO_PATTERN = r"(?<![a-z])(clip|video|vid(?![a-z])|seq|(mp4|avi|mov|mkv|dav)(?![a-z]))"
CLIP_NAME = re.compile(f"{TIMESTAMP_PATTERN}|{VIDEO_PATTERN}", re.IGNORECASE)
NUMBERED_NAME = re.compile(r"(?P<clip>.+?)[-_. ]+(?P<marker>(frame|f)[-_ ]?)?\d+", re.IGNORECASE)


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """List `directory` recursively by lowercase `suffixes`. Skip hidden paths (macOS's `._`)."""
    return sorted(
        file
        for file in directory.rglob("*")
        if file.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in file.relative_to(directory).parts)
    )


def list_images(directory: Path) -> list[Path]:
    return list_files(directory, IMAGE_SUFFIXES)


def read_lines(file: Path) -> list[str]:
    """Read the lines of `file` as UTF-8, or as UTF-16 if it starts with that byte order mark."""
    data = read_bytes(file)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def normalize_text(text: str) -> str:
    """Strip `text` and convert it to NFC, because systems encode accents differently."""
    return unicodedata.normalize("NFC", text.strip())


def infer_split(path: Path, root: Path) -> str | None:
    """Return the split named by the innermost component of `path` under `root` that names one."""
    for part in reversed(path.relative_to(root).parts):
        splits = {"".join(groups) for groups in re.findall(SPLIT_PATTERN, part.lower())}
        if len(splits) == 1:
            return splits.pop()
    return None


class ImageIndex:
    """The images under `root`, indexed by file stem."""

    def __init__(self, root: Path) -> None:
        self.root, self.paths = root, list_images(root)
        self._by_stem = defaultdict(list)
        for path in self.paths:
            self._by_stem[normalize_text(path.stem).lower()].append(path)

    def find_image(self, name: str, label_file: Path, split: str | None) -> Path | None:
        """Return the image called `name` whose path best matches `split` and `label_file`."""
        expected = PurePosixPath(normalize_text(name).replace("\\", "/"))
        directories = set(expected.parent.parts)

        def score_path(path: Path) -> tuple[int, ...]:
            return (
                len(directories.intersection(path.relative_to(self.root).parts)),
                infer_split(path.parent, self.root) == split,
                len(Path(os.path.commonpath([path, label_file])).parts),
                len(set(label_file.parent.parts).intersection(path.parts)),
                path.name == expected.name,
            )

        return max(self._by_stem.get(expected.stem.lower(), []), key=score_path, default=None)


def format_frame_name(clip_id: str, frame_index: int) -> str:
    """Return an image file name from which `parse_clip_id` recovers `clip_id`."""
    return f"{clip_id}_frame{frame_index:06d}.jpg"


def parse_photo_id(path: Path) -> str | None:
    """Return PHOTO from `PHOTO.rf.HASH.jpg`, Roboflow's name for an augmented copy."""
    photo_id, separator, _ = path.name.partition(".rf.")
    return photo_id if separator else None


def parse_clip_id(path: Path) -> str | None:
    """Return the source clip of the frame at `path`, if its name or directory is unambiguous.

    `IMG_0001` and `cam1_0001` return None: consecutive numbers can be months apart.
    """
    stem = re.sub(r"_(jpe?g|png)$", "", parse_photo_id(path) or path.stem, flags=re.IGNORECASE)
    match = NUMBERED_NAME.fullmatch(stem)
    if match and (match["marker"] or CLIP_NAME.search(match["clip"])):
        return match["clip"]
    is_number_only = re.fullmatch(r"(frame|img|f)?[-_]?\d+", stem, re.IGNORECASE)
    return path.parent.name if is_number_only and CLIP_NAME.search(path.parent.name) else None


def parse_day(path: Path) -> str | None:
    stem = parse_photo_id(path) or path.stem
    match = re.search(DATE_PATTERN, stem) or re.search(DATE_PATTERN, path.parent.name)
    return "-".join(match.groups()) if match else None


def get_natural_sort_key(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))
