"""List enough of an archive to find its cameras, newest days first, and classify the files."""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from penwatch.archive.bundles import is_bundle, strip_bundle_suffix
from penwatch.archive.file_names import ParsedName, get_skip_reason, parse_file_name
from penwatch.archive.listing import COLD_STORAGE_REASON
from penwatch.archive.probes import ProbeCache
from penwatch.archive.start_times import NO_TIME_REASON
from penwatch.onboarding.path_patterns import (
    TIMESTAMP_PATTERN,
    YEAR_OR_MONTH,
    find_layouts,
    tokenize_path,
)
from penwatch.schemas.recordings import Recording
from penwatch.storage import ObjectInfo, Store
from penwatch.storage.layout import MAX_CONCURRENT_REQUESTS
from penwatch.storage.store import PAGE_SIZE, Page

MAX_PROBES_PER_LAYOUT = 3
DEFAULT_FILE_BUDGET = 30_000
NEWEST_DAY_BUDGET_FACTOR = 8
REQUEST_COST = 20  # What one request deducts from the file budget.
MAX_KEY = "\U0010ffff"
MONTH_OR_DAY = re.compile(r"(?:^|/)(?:20\d\d(?:/\d\d?)?|20\d\d[-_.]?\d\d)/\d\d?/$")


class KeyRange(NamedTuple):
    """The keys directly under `prefix`, strictly between `after` and `before`."""

    age: int  # The number of newer ranges skipped on the path to this one. Lowest is listed first.
    depth: int
    prefix: str
    after: str = ""
    before: str = MAX_KEY
    bundle: ObjectInfo | None = None  # Set if `prefix` is a tar or zip file.


class WalkResult(NamedTuple):
    recordings: list[Recording]  # Every listed file and bundle member, without start times.
    unlisted: list[KeyRange]  # Newest first. Empty if the whole archive was listed.


def walk_archive(archive: Store, file_budget: float = DEFAULT_FILE_BUDGET) -> WalkResult:
    """List `archive`, newest directories first, until `file_budget` is spent."""
    list_range = partial(_list_range, archive, archive.create_pager(PAGE_SIZE))
    heap, total_cost, recordings = [KeyRange(0, 0, "")], 0, []
    concurrency = MAX_CONCURRENT_REQUESTS if archive.url.startswith("s3://") else 1
    with ThreadPoolExecutor(concurrency) as pool:
        while heap and total_cost < file_budget * (1 if heap[0].age else NEWEST_DAY_BUDGET_FACTOR):
            batch = [heapq.heappop(heap)]
            while heap and heap[0].age == batch[0].age and len(batch) < concurrency:
                batch.append(heapq.heappop(heap))
            for files, cost, next_ranges in pool.map(list_range, batch):
                recordings += files
                total_cost += cost
                for key_range in next_ranges:
                    heapq.heappush(heap, key_range)
    return WalkResult(recordings, sorted(heap))


def _list_range(
    archive: Store, pager: Callable[[str, str], Page], key_range: KeyRange
) -> tuple[list[Recording], int, list[KeyRange]]:
    """List one page of `key_range`. Return its files, its cost and the ranges to list next."""
    if key_range.bundle:
        members = _list_bundle(archive, key_range.bundle)
        return members, REQUEST_COST * (1 + len(members)), []  # A tar file has no index.
    page = pager(key_range.prefix, key_range.after)
    entries = [entry for entry in page.files if entry.key < key_range.before]
    files = [_to_recording(entry) for entry in entries if not is_bundle(entry.key)]
    prefixes = [prefix for prefix in page.prefixes if prefix < key_range.before]
    bundles = {entry.key: entry for entry in entries if is_bundle(entry.key)}
    next_ranges = [*_iter_children(key_range, prefixes, bundles), *_iter_remainder(key_range, page)]
    return files, REQUEST_COST + len(entries), next_ranges


def _to_recording(entry: ObjectInfo) -> Recording:
    size_problem = None if entry.size else "the file is empty"
    problem = COLD_STORAGE_REASON if entry.is_archived else size_problem
    return Recording(entry.key, entry.size, entry.version, None, None, problem)


def _list_bundle(archive: Store, entry: ObjectInfo) -> list[Recording]:
    """Return the bundle's members, and the bundle itself if it cannot be read to its end."""
    bundle = _to_recording(entry)
    members, problem = ProbeCache(archive, None).get_bundle_contents(bundle)
    recordings = [member.to_recording(bundle) for member in members]
    return [*recordings, bundle._replace(problem=problem)] if problem else recordings


def _iter_children(
    parent: KeyRange, prefixes: list[str], bundles: dict[str, ObjectInfo]
) -> Iterator[KeyRange]:
    """Yield a range per child. Children that differ only in their date get increasing ages."""
    series = defaultdict(list)
    for key in *prefixes, *bundles:
        series[_strip_date(f"{strip_bundle_suffix(key)}/" if key in bundles else key)].append(key)
    for keys in series.values():
        for age, key in enumerate(sorted(keys, key=_get_date_sort_key, reverse=True)):
            yield KeyRange(parent.age + age, parent.depth + 1, key, bundle=bundles.get(key))


def _strip_date(prefix: str) -> str:
    name = prefix.rstrip("/").rpartition("/")[2]
    is_date_field = YEAR_OR_MONTH.fullmatch(name) or MONTH_OR_DAY.search(prefix)
    return "" if is_date_field else TIMESTAMP_PATTERN.sub("", name)


def _get_date_sort_key(prefix: str) -> list[int]:
    numbers = list(map(int, re.findall(r"\d+", prefix.rstrip("/").rpartition("/")[2])))
    is_year_last = len(numbers) == 3 and numbers[0] <= 31 and numbers[2] >= 2000
    return numbers[::-1] if is_year_last else numbers


def _iter_remainder(key_range: KeyRange, page: Page) -> Iterator[KeyRange]:
    """Split the keys after `page`, so that the next camera precedes the rest of the current one."""
    last_key, prefix_length = page.last_key, len(key_range.prefix)
    if last_key is None or last_key >= key_range.before:
        return
    if last_key.endswith("/"):
        yield key_range._replace(after=last_key)
        return
    parsed = parse_file_name(last_key)
    time_index = parsed.spans[-1][0] if parsed else 0
    if time_index <= prefix_length:
        digits = re.search(r"\d{6}", last_key[prefix_length:])
        time_index = prefix_length + digits.start() if digits else len(last_key)
    camera_end = min(last_key[: time_index + 1] + MAX_KEY, key_range.before)
    if camera_end < key_range.before:
        yield key_range._replace(after=camera_end)
    yield key_range._replace(age=key_range.age + 1, after=last_key, before=camera_end)


def classify_files(
    archive: Store, files: list[Recording]
) -> tuple[dict[str, ParsedName | None], dict[str, str]]:
    """Return the parsed names of usable `files` by logical path, and why the others are skipped.

    A parsed name is None if the start time is in the stream.
    """
    parsed_names: dict[str, ParsedName | None] = {}
    skip_reasons, untimed = {}, {}
    for file in files:
        path = get_logical_path(file)
        if reason := get_skip_reason(file.path) or (is_bundle(file.path) and file.problem):
            skip_reasons[file.path] = reason
        elif path != path.encode(errors="replace").decode():
            skip_reasons[ascii(path)[1:-1]] = "its name is not UTF-8: rename it"
        elif parsed := parse_file_name(path):
            parsed_names[path] = parsed
        else:
            untimed[path] = file
    probes = ProbeCache(archive, None)
    for layout in find_layouts(tokenize_path(path, None, ()) for path in untimed):
        group = {path: untimed[path] for path, _ in layout.files}
        readable = sorted((file for file in group.values() if not file.problem), reverse=True)
        clocks = probes.get_stream_clocks(readable[:MAX_PROBES_PER_LAYOUT]).values()
        if any(clock and not clock.tzinfo for clock in clocks):
            parsed_names |= dict.fromkeys(group)
        else:
            skip_reasons |= {file.path: file.problem or NO_TIME_REASON for file in group.values()}
    return parsed_names, skip_reasons


def get_logical_path(recording: Recording) -> str:
    """Return the path that globs match, in which a bundle is a directory of the same name."""
    if not recording.member:
        return recording.path
    directory = strip_bundle_suffix(recording.member.bundle)
    member_path = recording.path.removeprefix(f"{recording.member.bundle}/")
    # `tar cf day.tar day` repeats the directory's name inside the bundle.
    return f"{directory}/{member_path.removeprefix(directory.rpartition('/')[2] + '/')}"
