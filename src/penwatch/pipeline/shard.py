"""The `shard` stage: decode each chunk's scan frames into a shard, and index the chunk."""

from functools import partial
from tempfile import TemporaryFile

from penwatch.execution.executor import Executor
from penwatch.inference.dispatch import (
    InferenceConfig,
    are_chunks_long,
    choose_device,
    count_bytes,
    run_cpu_inference,
)
from penwatch.schemas.plan import Plan
from penwatch.schemas.recordings import Chunk
from penwatch.storage import open_store
from penwatch.storage.layout import Output
from penwatch.storage.plans import (
    StageResult,
    filter_undecoded_chunks,
    get_index_key,
    get_output,
    get_shard_key,
    list_unfinished_cameras,
    time_stage,
)


def shard_recordings(plan: Plan, executor: Executor, *, scan: bool = False) -> StageResult:
    """Decode the pending chunks. With `scan` and a CPU device, each task also scans its shard."""
    with time_stage(plan, "shard") as result:
        chunks = list_pending_jobs(plan)
        result.counts = {"chunks_decoded": len(chunks)}
        if scan and chunks and choose_device(plan, executor) == "cpu":
            function = partial(decode_and_scan_chunk, InferenceConfig.from_plan(plan))
            result.counts["chunks_scanned"] = len(chunks)
        else:
            function = partial(shard_chunk, plan.site.archive, get_output(plan.site))
        executor.run_tasks(
            f"Decoding {plan.date}",
            function,
            chunks,
            is_long=are_chunks_long(chunks),
            is_io_bound="://" in plan.site.archive,
        )
    return result


def list_pending_jobs(plan: Plan) -> list[Chunk]:
    """Return the chunks to decode, largest first."""
    chunks = filter_undecoded_chunks(plan, plan.list_chunks(list_unfinished_cameras(plan)))
    return sorted(chunks, key=count_bytes, reverse=True)


def decode_and_scan_chunk(config: InferenceConfig, chunk: Chunk) -> None:
    shard_chunk(config.archive, config.output, chunk)
    run_cpu_inference(config, chunk)


def shard_chunk(archive_url: str, output: Output, chunk: Chunk) -> None:
    """Decode `chunk`, and store its shard and then its index."""
    from penwatch.video.shards import write_shard  # Keeps the decoder out of the driver.

    with TemporaryFile() as file:
        index = write_shard(open_store(archive_url), chunk, file)
        file.seek(0)
        output.store.write(get_shard_key(output, chunk), file)
    output.save(get_index_key(output, chunk), index)
