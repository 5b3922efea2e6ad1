"""Score the frames with the most motion on Ray, and keep each camera's best candidates."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np

from penwatch.bootstrap.motion import DeadlineExceeded, ScanFrame
from penwatch.bootstrap.ranking import CandidateSet, compute_logits
from penwatch.execution.executor import Executor
from penwatch.schemas.boxes import Floats, Image
from penwatch.schemas.plan import generate_run_id
from penwatch.storage.layout import Output
from penwatch.storage.plans import get_shard_key
from penwatch.video.preprocessing import decode_jpeg
from penwatch.video.shards import read_shard_rows

FRAMES_PER_JOB = 12
FIRST_ROUND_FRAMES = 96  # Each later round doubles a camera's total.
MAX_CANDIDATES = 2000

FramesByShard = dict[str, dict[tuple[int, int], int]]
"""Each frame's time, by shard key and then by part index and offset."""


class _SearchJob(NamedTuple):
    camera: str
    result_key: str
    frames: FramesByShard


def group_frames_by_shard(output: Output, frames: Sequence[ScanFrame]) -> FramesByShard:
    shards: FramesByShard = defaultdict(dict)
    for at_us, chunk, motion in frames:
        shards[get_shard_key(output, chunk)][motion.part, motion.offset_us] = at_us
    return dict(shards)


def read_shard_images(output: Output, frames: FramesByShard) -> Iterator[tuple[int, Image]]:
    """Yield the time and the decoded image of each of `frames`."""
    for key, times_us in frames.items():
        with closing(output.store.open(key)) as file:
            for part, offset_us, jpeg in read_shard_rows(file):
                if (part, offset_us) in times_us:
                    yield times_us[part, offset_us], decode_jpeg(jpeg)


def extract_candidates(
    output: Output,
    frames_by_camera: Mapping[str, Sequence[ScanFrame]],
    probe: Floats,
    executor: Executor,
    deadline_s: float,
) -> dict[str, CandidateSet]:
    """Score each camera's frames with `probe`, in order, until the Unix time `deadline_s`."""
    prefix = output.get_search_results_prefix(generate_run_id())
    batches = sorted(
        (rank, camera, batch)
        for camera, frames in frames_by_camera.items()
        for rank, batch in enumerate(_batch_frames(frames))
    )
    jobs = [
        _SearchJob(camera, f"{prefix}{index}.npz", group_frames_by_shard(output, batch))
        for index, (_, camera, batch) in enumerate(batches)
    ]
    # Each camera's first job runs even after the deadline.
    required_keys = {job.result_key for job in jobs[: len(frames_by_camera)]}
    device = "cuda" if executor.has_gpu() else "cpu"
    create_worker = partial(_SearchWorker, output, probe, device, deadline_s, required_keys)
    with suppress(DeadlineExceeded):
        executor.run_on_actors("Looking for mounts", create_worker, jobs, use_gpu=device == "cuda")
    finished_keys = output.filter_existing(job.result_key for job in jobs)
    merged: dict[str, CandidateSet] = {}
    for camera, key, _ in jobs:
        if key in finished_keys:
            result = CandidateSet.from_bytes(output.store.read(key))
            merged[camera] = _merge_best(merged[camera], result) if camera in merged else result
    output.map_requests(lambda key: output.store.delete([key]), finished_keys)
    return merged


def _batch_frames(frames: Sequence[ScanFrame]) -> Iterator[Sequence[ScanFrame]]:
    """Batch `frames` in rounds. Each round is sorted by time, so that a job reads few shards."""
    boundaries = [0, FRAMES_PER_JOB, *(FIRST_ROUND_FRAMES << step for step in range(24))]
    for start, end in pairwise(boundaries):
        round_frames = sorted(frames[start:end], key=lambda frame: frame.at_us)
        yield from batched(round_frames, FRAMES_PER_JOB, strict=False)


def _merge_best(first: CandidateSet, second: CandidateSet) -> CandidateSet:
    at_us = np.concatenate([first.at_us, second.at_us])
    boxes = np.concatenate([first.boxes, second.boxes])
    features = np.concatenate([first.features, second.features])
    scored_us = np.concatenate([first.scored_us, second.scored_us])
    indices = np.argsort(-compute_logits(first.probe, features))[:MAX_CANDIDATES]
    indices = indices[np.argsort(at_us[indices], kind="stable")]
    return CandidateSet(at_us[indices], boxes[indices], features[indices], scored_us, first.probe)


class _SearchWorker:
    def __init__(
        self, output: Output, probe: Floats, device: str, deadline_s: float, required_keys: set[str]
    ) -> None:
        import torch

        from penwatch.bootstrap.backbone import Backbone

        torch.set_num_threads(1)
        self._output, self._probe, self._backbone = output, probe, Backbone(device)
        self._deadline_s, self._required_keys = deadline_s, required_keys

    def __call__(self, job: _SearchJob) -> None:
        if job.result_key in self._required_keys or time.time() <= self._deadline_s:
            self._output.store.write(job.result_key, self._score_frames(job.frames).to_bytes())
        elif self._output.filter_existing(self._required_keys) == self._required_keys:
            raise DeadlineExceeded  # This also cancels the other workers' running jobs.

    def _score_frames(self, frames: FramesByShard) -> CandidateSet:
        from penwatch.bootstrap.probe import FRAME_WIDTH_PX, find_candidates

        rows = []
        for at_us, image in read_shard_images(self._output, frames):
            grid = self._backbone.extract_patch_features(image, FRAME_WIDTH_PX)
            rows += [(at_us, box, features) for box, features in find_candidates(grid, self._probe)]
        rows.sort(key=lambda row: row[0])
        times_us, boxes, features = map(np.array, zip(*rows, strict=True))
        return CandidateSet(times_us, boxes, features, np.unique(times_us), self._probe)
