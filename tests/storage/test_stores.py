import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from penwatch.errors import StorageError
from penwatch.storage import open_store
from penwatch.storage.store import MAX_WRITE_ATTEMPTS, ChangedError, ConflictError, NotFoundError


def test_list_objects_matches_prefix_recursively(store):
    for key in "a/Färsen 1+2.mp4", "a/b/c", "ab", "b":
        store.write(key, b"12")
    keys = sorted(info.key for info in store.list_objects("a"))
    assert keys == ["a/Färsen 1+2.mp4", "a/b/c", "ab"]
    store.delete(["a/b/c", "missing"])
    [info] = store.list_objects("a/")
    assert (info.key, info.size) == ("a/Färsen 1+2.mp4", 2)
    with pytest.raises(NotFoundError):
        store.read("a/b/c")


def test_put_if_match_requires_current_version(store):
    assert store.put_if_match("key", b"first", None)
    first_version = store.get_version("key")
    assert not store.put_if_match("key", b"lost", None)
    assert store.put_if_match("key", b"second", first_version)
    assert not store.put_if_match("key", b"lost", first_version)
    assert store.read("key") == b"second"


@pytest.mark.parametrize("initial_data", [b"", b"0"], ids=["create", "update"])
def test_read_modify_write_keeps_both_concurrent_updates(store, initial_data):
    if initial_data:
        store.write("key", initial_data)
    read_barrier, calls = Barrier(2, timeout=30), []

    def append_suffix(suffix):
        def modify():
            data = store.read("key") if store.get_version("key") else b""
            calls.append(suffix)
            if calls.count(suffix) == 1:
                read_barrier.wait()
                if suffix == b"b":  # moto's conditional writes are not atomic.
                    first_update.result()
            return data + suffix, {"key": data + suffix}

        return store.read_modify_write(["key"], modify)

    with ThreadPoolExecutor(1) as pool:
        first_update = pool.submit(append_suffix, b"a")
        assert append_suffix(b"b") == store.read("key") == initial_data + b"ab"
    assert sorted(calls) == [b"a", b"b", b"b"]


@pytest.mark.parametrize("conflicting_key", ["first", "second"])
def test_read_modify_write_retries_after_conflict_on_any_key(store, conflicting_key):
    attempts = iter([b"stale", b"fresh"])

    def modify():
        if (data := next(attempts)) == b"stale":
            store.write(conflicting_key, b"concurrent")
        return data, {"first": data, "second": data}

    assert store.read_modify_write(["first", "second"], modify) == b"fresh"
    assert store.read("first") == store.read("second") == b"fresh"


def test_read_modify_write_without_updates_writes_nothing(store):
    assert store.read_modify_write(["key"], lambda: ("result", {})) == "result"
    assert not list(store.list_objects())


def test_read_modify_write_raises_after_max_attempts(store):
    concurrent_writes = []

    def modify():
        concurrent_writes.append(b"x")
        store.write("key", b"".join(concurrent_writes))
        return None, {"key": b"stale"}

    with pytest.raises(ConflictError, match=f"{store.url}/key: .*If-Match"):
        store.read_modify_write(["key"], modify)
    assert store.read("key") == b"x" * MAX_WRITE_ATTEMPTS


def test_open_reads_random_ranges(store):
    rng = random.Random(0)
    data = rng.randbytes(3_000_000)
    store.write("video", data)
    with store.open("video") as file:
        for _ in range(30):
            start, size = rng.randrange(len(data)), rng.randrange(700_000)
            file.seek(start)
            assert file.read(size) == data[start : start + size]


def test_open_rejects_object_replaced_after_listing(store):
    store.write("video", b"the first")
    [info] = store.list_objects("video")
    store.open("video", info.version).close()
    store.write("video", b"another")
    with pytest.raises(ChangedError, match="video: it was replaced"):
        store.open("video", info.version)


def test_local_store_opens_file_that_grew_after_listing(tmp_path):
    store = open_store(str(tmp_path))
    store.write("video", b"so far")
    [info] = store.list_objects("video")
    with (tmp_path / "video").open("ab") as file:
        file.write(b", and more")
    with store.open("video", info.version) as file:
        assert file.read(6) == b"so far"


def test_local_store_delete_removes_empty_directories(tmp_path):
    store = open_store(str(tmp_path))
    for key in "a/b/c/one", "a/two":
        store.write(key, b"")
    store.delete(["a/b/c/one"])
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["two"]


@pytest.mark.parametrize(("error_code", "is_transient"), [(errno.EIO, True), (errno.ENOSPC, False)])
def test_local_store_retries_network_errors_but_not_enospc(
    tmp_path, monkeypatch, error_code, is_transient
):
    failures = [OSError(error_code, os.strerror(error_code))] * 3

    def fail_fsync(_):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fail_fsync)
    store = open_store(str(tmp_path))
    if is_transient:
        store.write("key", b"whole")
    else:
        with pytest.raises(StorageError, match="No space left"):
            store.write("key", b"whole")
    expected = [("key", 5)] if is_transient else []
    assert [(info.key, info.size) for info in store.list_objects()] == expected


def test_pager_lists_one_level_page_by_page(store):
    for key in "top/a", "top/b/1", "top/b/2", "top/c/d/3", "top/e", "top/f/4", "topmost":
        store.write(key, b"12")
    pager = store.create_pager(2)
    first_page = pager("top/", "")
    assert (first_page.prefixes, first_page.last_key) == (["top/b/"], "top/b/")
    assert first_page.files == list(store.list_objects("top/a"))
    assert pager("top/", "top/e") == (["top/f/"], [], None)
    assert list(store.list_prefixes("top/")) == ["top/b/", "top/c/", "top/f/"]
    assert list(store.list_prefixes("missing/")) == []
