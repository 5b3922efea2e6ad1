"""Read a dataset in any supported label format, from a directory or from S3."""

import hashlib
import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from penwatch.datasets.coco import read_coco
from penwatch.datasets.dataset import Dataset, filter_positives
from penwatch.datasets.files import IMAGE_SUFFIXES
from penwatch.datasets.voc import read_voc
from penwatch.datasets.yolo import read_yolo
from penwatch.errors import SettingsError
from penwatch.storage import Store, open_store
from penwatch.storage.layout import MAX_CONCURRENT_REQUESTS
from penwatch.storage.local import LocalStore

logger = logging.getLogger(__name__)
INDEX_SUFFIXES = (".yaml", ".yml", ".json")
DATASET_SUFFIXES = (*IMAGE_SUFFIXES, *INDEX_SUFFIXES, ".txt", ".xml")


def read_dataset(source: str | Path) -> Dataset:
    """Read YOLO, Pascal VOC or COCO labels from `source`, a local path or s3://BUCKET/PREFIX."""
    if str(source).startswith("s3:/"):
        source = "s3://" + str(source).removeprefix("s3:").lstrip("/")  # `Path` collapses "//".
        path = _mirror_dataset(source)
    else:
        source = path = Path(source).expanduser().resolve()
    if not path.exists():
        raise SettingsError(f"The dataset {source} does not exist.")
    dataset = _read_any_format(path)
    if dataset is None:
        raise SettingsError(
            f"{source} is not a dataset. Expected Pascal VOC .xml files, a COCO .json file, or "
            "YOLO labels with a data.yaml or classes.txt that names the classes."
        )
    if not dataset.examples:
        raise SettingsError(f"{source} has no images. Put them in images/train.")
    return replace(dataset, source=str(source))


def _read_any_format(path: Path) -> Dataset | None:
    """Prefer a format that has boxes: LabelImg also writes a classes.txt beside VOC files."""
    fallback = None
    for read_format in (read_yolo, read_voc, read_coco):
        dataset = read_format(path)
        if dataset and filter_positives(dataset.examples):
            return dataset
        fallback = fallback or dataset
    return fallback


def _mirror_dataset(url: str) -> Path:
    """Return the cached copy of `url`, which is a prefix, or a data.yaml or COCO file in one."""
    url, file_name = url.rstrip("/"), ""
    if url.lower().endswith(INDEX_SUFFIXES):
        url, _, file_name = url.rpartition("/")
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "penwatch"
    cache = LocalStore(cache_root / "datasets" / hashlib.sha256(url.encode()).hexdigest()[:16])
    cache.check_access(create=True)
    with FileLock(cache.root / "lock"):
        _sync_cache(open_store(url), cache)
    return cache.root / "files" / file_name


def _sync_cache(remote: Store, cache: LocalStore) -> None:
    versions = {
        entry.key: entry.version
        for entry in remote.list_objects()
        if entry.key.lower().endswith(DATASET_SUFFIXES) and ".." not in entry.key.split("/")
    }
    if not versions:
        raise SettingsError(f"The dataset {remote.url} does not exist, or contains no images.")
    cached = {entry.key.removeprefix("files/") for entry in cache.list_objects("files/")}
    previous = json.loads(cache.read("versions.json")) if cache.get_version("versions.json") else {}
    cache.delete(f"files/{key}" for key in cached - versions.keys())
    stale = [key for key in versions if key not in cached or previous.get(key) != versions[key]]
    if stale:
        logger.info("Downloading %s files of %s ...", len(stale), remote.url)
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        list(pool.map(lambda key: cache.write(f"files/{key}", remote.read(key)), stale))
    cache.write("versions.json", json.dumps(versions).encode())
