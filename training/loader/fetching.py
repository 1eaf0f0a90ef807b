"""Ranged reads from local or S3 shards, on threads that keep the cores busy while requests are under way."""

import functools
import itertools
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ...core.errors import AvshardsError
from ...core.storage import Location, with_retries
from ...pipeline.shards.cache import Cache
from ...pipeline.shards.following import FOLLOWED_COLUMNS, SampleFollower
from ...pipeline.shards.sample_reader import DamagedSampleError, SampleReader
from .clip_starts import Row
from .forking import delaying_forks
from .selection import Selection
from .windows import WINDOW_COLUMNS

T = TypeVar("T")

_PLACE_COLUMNS = (*FOLLOWED_COLUMNS, "index_bytes", "index_crc")
# A clip waits for three requests in turn, which takes some twenty times as long as decoding it.
_REMOTE_THREADS_PER_WORKER = 32
_MOST_REMOTE_THREADS = 128
_REMOTE_REREADS = 3
_ROWS_AT_A_TIME = 256


class _Store:
    """What reading needs of a cache, which is not its manifest."""

    def __init__(self, cache: Cache) -> None:
        self.location = cache.location
        self.crop_size = cache.settings.crop_size
        self.follower = SampleFollower(cache.location)


class Fetcher:
    """Runs work on the samples of a selection. At most `workers` threads compute at once; others wait for storage.

    Decoding, checksums and reads all release the interpreter's lock, so threads need no copy of the manifest and
    pass no pixels through shared memory.
    """

    def __init__(self, caches: Sequence[Cache], selection: Selection, workers: int) -> None:
        self._stores = [_Store(cache) for cache in caches]
        self._cache_numbers = selection.cache_numbers
        self._rows = selection.rows.select([*_PLACE_COLUMNS, *WINDOW_COLUMNS]).combine_chunks()
        self._workers = max(workers, 1)
        self.threads = self._workers
        if any(cache.location.is_s3 for cache in caches):
            self.threads = max(self.threads, min(self.threads * _REMOTE_THREADS_PER_WORKER, _MOST_REMOTE_THREADS))
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Make what cannot be pickled."""
        self._cores = threading.Semaphore(self._workers)
        # Opening an object costs a request, and an open one holds no connection. It does not survive a fork.
        self._objects: dict[tuple[int, str], pa.NativeFile] = {}
        self._opening: defaultdict[tuple[int, str], threading.Lock] = defaultdict(threading.Lock)

    def __getstate__(self) -> dict[str, Any]:
        """Locks and open objects stay with this process."""
        return vars(self) | dict.fromkeys(["_cores", "_objects", "_opening"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    @contextmanager
    def pool(self) -> Iterator[Executor]:
        """Threads for `submit`. Work that has not begun when the block ends is dropped."""
        pool = ThreadPoolExecutor(self.threads, "avshards-loader")
        process_id = os.getpid()
        try:
            yield pool
        finally:
            if os.getpid() == process_id:  # a forked child has neither the threads nor a right to their locks
                pool.shutdown(wait=False, cancel_futures=True)

    def submit(
        self, pool: Executor, work: Iterable[Callable[[SampleReader, Row], T]], numbers: np.ndarray
    ) -> list[Future[T]]:
        """Start each piece of work on the sample of the row whose number stands in its place."""
        places = zip(work, self._rows.take(numbers).to_pylist(), self._cache_numbers[numbers].tolist(), strict=False)
        return [pool.submit(self._run, one, row, self._stores[cache]) for one, row, cache in places]

    def map(self, work: Callable[[SampleReader, Row], T], numbers: np.ndarray) -> Iterator[T]:
        with self.pool() as pool:
            parts = np.array_split(numbers, -(-len(numbers) // _ROWS_AT_A_TIME))
            for futures in run_ahead((self.submit(pool, itertools.repeat(work), part) for part in parts), 1):
                yield from (future.result() for future in futures)

    def _run(self, work: Callable[[SampleReader, Row], T], row: Row, store: _Store) -> T:
        is_remote = store.location.is_s3
        files: dict[Location, pa.NativeFile] = {}

        def read(start: int, size: int, shard: Location, offset: int) -> bytes:
            if shard not in files:
                files[shard] = self._open(shard)
            if offset + start + size > files[shard].size():
                raise DamagedSampleError(row["key"], f"{shard} is cut short")
            return files[shard].read_at(size, offset + start)

        def fetch(start: int, size: int) -> bytes:
            with self._lending_core() if is_remote else nullcontext():
                try:
                    return with_retries(lambda: store.follower.read(row, functools.partial(read, start, size)))
                except OSError as error:
                    cause = " ".join(str(error).split())
                    raise AvshardsError(f"Cannot read sample {row['key']} from {store.location}: {cause}") from error

        def attempt() -> T:
            index = {name: row[name] for name in ("index_bytes", "index_crc")}
            return work(SampleReader(row["key"], fetch, crop_size=store.crop_size, **index), row)

        with delaying_forks(), self._cores:
            # A response that was cut short arrives padded to its full length, and only its checksum tells.
            for _ in range(_REMOTE_REREADS if is_remote else 0):
                with suppress(DamagedSampleError):
                    return attempt()
            return attempt()

    @contextmanager
    def _lending_core(self) -> Iterator[None]:
        """Let another thread compute while this one waits."""
        self._cores.release()
        try:
            yield
        finally:
            self._cores.acquire()

    def _open(self, shard: Location) -> pa.NativeFile:
        if not shard.is_s3:
            return pa.OSFile(shard.path)
        name = (os.getpid(), shard.uri)
        with self._opening[name]:
            if name not in self._objects:
                self._objects[name] = shard.open()
            return self._objects[name]


def run_ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """The same items, with `count` more already drawn."""
    drawn = deque(itertools.islice(items, count))
    for item in items:
        drawn.append(item)
        yield drawn.popleft()
    while drawn:
        yield drawn.popleft()
