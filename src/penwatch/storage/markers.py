"""Marker objects: empty objects whose keys record pending or completed work."""

import datetime as dt
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from penwatch.storage.store import Store


class Marker(NamedTuple):
    key: str
    modified_s: float

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def date(self) -> dt.date:
        """The date in a key that ends in `DATE/NAME`."""
        return dt.date.fromisoformat(self.key.split("/")[-2])

    @property
    def age_s(self) -> float:
        return time.time() - self.modified_s


class MarkerSet:
    """The markers whose keys start with `prefix`. Each iteration lists `store` again."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self.prefix = store, prefix

    def __iter__(self) -> Iterator[Marker]:
        return (Marker(info.key, info.modified_s) for info in self.store.list_objects(self.prefix))

    def __contains__(self, name: str) -> bool:
        return self.store.get_version(self.prefix + name) is not None

    def add(self, name: str) -> None:
        self.store.write(self.prefix + name, b"")

    def discard(self, name: str) -> None:
        self.store.delete([self.prefix + name])

    def delete_all(self, markers: Iterable[Marker]) -> None:
        self.store.delete([marker.key for marker in markers])
