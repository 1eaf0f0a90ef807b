"""Work on samples, spread over threads that keep the cores busy while requests are under way.

Decoding, checksums and reads all release the interpreter's lock. So threads serve where a `DataLoader` has processes,
and they need no copy of the manifest and pass no pixels through shared memory.

A local cache gets one thread for each of the `workers` cores. One on S3 gets many more, since each spends most of its
time waiting. A thread must hold a core to compute, and gives it up for as long as a request lasts.
"""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

import numpy as np

from ...manifests.rows import ManifestRow
from ...pipeline.shards.cache import Cache
from ...pipeline.shards.following import FOLLOWED_COLUMNS
from ...pipeline.shards.sample_reader import DamagedSampleError, Fetch, SampleReader
from .forking import delaying_forks
from .selection import Selection
from .sources import SampleBytes, Source
from .windows import WINDOW_COLUMNS

T = TypeVar("T")
# What a thread does with one video, given a reader of its sample and its row.
Task = Callable[[SampleReader, ManifestRow], T]

# What a task's row holds: enough to open the sample and to cut a clip.
_ROW_COLUMNS = (*FOLLOWED_COLUMNS, "index_bytes", "index_crc", *WINDOW_COLUMNS)
# A clip on S3 waits for three requests in turn, which takes some twenty times as long as decoding it.
_REMOTE_THREADS_PER_WORKER = 32
# Each thread has a connection, and a clip under way whose memory is already taken.
_MOST_REMOTE_THREADS = 128
# A response that was cut short arrives padded to its full length, and only its checksum tells. So a sample on S3 is
# read again this often before it counts as damaged.
_REMOTE_REREADS = 3
# `map` starts this many rows together, so that a large manifest never becomes dicts and futures all at once.
_ROWS_AT_A_TIME = 256


class _Cores:
    """Limits how many threads compute at once."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._free = threading.Semaphore(count)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """Pickle with every core free, since a semaphore stays with its process."""
        return _Cores, (self._count,)

    @contextmanager
    def holding_one(self) -> Iterator[None]:
        with self._free:
            yield

    @contextmanager
    def lending_one(self) -> Iterator[None]:
        """Within `holding_one`, let another thread compute while this one waits."""
        self._free.release()
        try:
            yield
        finally:
            self._free.acquire()


class Fetcher:
    """Runs tasks on the samples of a selection, on `threads` threads of which at most `workers` compute at once."""

    def __init__(self, caches: Sequence[Cache], selection: Selection, workers: int) -> None:
        self._sources = [Source(cache) for cache in caches]
        self._cache_numbers = selection.cache_numbers
        self._rows = selection.rows.select(list(_ROW_COLUMNS)).combine_chunks()

        num_cores = max(workers, 1)
        self._cores = _Cores(num_cores)
        self.threads = num_cores
        if any(cache.location.is_s3 for cache in caches):
            remote_threads = min(num_cores * _REMOTE_THREADS_PER_WORKER, _MOST_REMOTE_THREADS)
            self.threads = max(num_cores, remote_threads)

    @contextmanager
    def pool(self) -> Iterator[Executor]:
        """Threads for `submit`. Tasks that have not begun when the block ends are dropped."""
        pool = ThreadPoolExecutor(self.threads, "avshards-loader")
        process_id = os.getpid()
        try:
            yield pool
        finally:
            if os.getpid() == process_id:  # a forked child has neither the threads nor a right to their locks
                pool.shutdown(wait=False, cancel_futures=True)

    def submit(self, pool: Executor, tasks: Sequence[Task[T]], row_numbers: np.ndarray) -> list[Future[T]]:
        """Start `tasks[i]` on the video in row `row_numbers[i]` of the selection, for each `i`."""
        rows = self._rows.take(row_numbers).to_pylist()
        sources = [self._sources[number] for number in self._cache_numbers[row_numbers].tolist()]
        return [
            pool.submit(self._run, task, row, source) for task, row, source in zip(tasks, rows, sources, strict=True)
        ]

    def map(self, task: Task[T], row_numbers: np.ndarray) -> Iterator[T]:
        """Run one task on each of these rows' videos, and yield the results in order."""
        parts = np.array_split(row_numbers, math.ceil(len(row_numbers) / _ROWS_AT_A_TIME))
        with self.pool() as pool:
            started_parts = (self.submit(pool, [task] * len(part), part) for part in parts)
            for futures in run_ahead(started_parts, 1):
                for future in futures:
                    yield future.result()

    def _run(self, task: Task[T], row: ManifestRow, source: Source) -> T:
        """What a thread does for one task."""
        body = SampleBytes(source, row)

        def run_with(fetch: Fetch) -> T:
            reader = SampleReader(
                row["key"],
                fetch,
                index_bytes=row["index_bytes"],
                index_crc=row["index_crc"],
                crop_size=source.crop_size,
            )
            return task(reader, row)

        def fetch_from_s3(start: int, size: int) -> bytes:
            with self._cores.lending_one():
                return body.fetch(start, size)

        with delaying_forks(), self._cores.holding_one():
            if not source.location.is_s3:
                return run_with(body.fetch)
            for _ in range(_REMOTE_REREADS):
                with suppress(DamagedSampleError):
                    return run_with(fetch_from_s3)
            return run_with(fetch_from_s3)


def run_ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """Yield the same items, each when `count` more have been drawn. Drawing an item is what starts its work."""
    drawn = deque(itertools.islice(items, count))
    for item in items:
        drawn.append(item)
        yield drawn.popleft()
    while drawn:
        yield drawn.popleft()
