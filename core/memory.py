"""Keeping freed memory for the next video or training step.

glibc hands a large block back to the kernel when it is freed, so its successor is faulted in again, page by page.
`mallopt` stops that, but cannot be undone: glibc does not report its settings, and setting one ends their automatic
tuning for good. So the allocator is changed only in processes that are our own: commands, ranks and workers.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The numbers of `mallopt`'s options, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1  # free memory at the top of the heap goes back to the kernel above this many bytes
_M_MMAP_THRESHOLD = -3  # a block of this many bytes is mapped on its own, and unmapped when freed
_M_MMAP_MAX = -4  # the most blocks that are mapped so
_NEVER_TRIM = -1

# A 4K frame is a block smaller than this.
_FRAME_BLOCK_BYTES = 32 * 2**20
# All the frames that a tracker holds fit in this.
_FRAME_HEAP_BYTES = 400 * 2**20

# What glibc starts with.
_DEFAULTS = {_M_TRIM_THRESHOLD: 128 * 2**10, _M_MMAP_THRESHOLD: 128 * 2**10, _M_MMAP_MAX: 65536}

_is_own_process = False
# What this process has set, since glibc cannot be asked.
_chosen: dict[int, int] = {}


def claim_process() -> None:
    """Declare that this process runs nothing but avshards, so that `keep_all_freed_memory` may act on it."""
    global _is_own_process
    _is_own_process = True


def keep_all_freed_memory() -> None:
    """Never give memory back to the kernel, if the process has been claimed. A caller's process is left alone."""
    if _is_own_process:
        _set({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: _NEVER_TRIM})


def keep_freed_frames() -> None:
    """Keep enough freed memory for the next video's frames. It acts at once, so only a worker may call it."""
    _set({_M_MMAP_THRESHOLD: _FRAME_BLOCK_BYTES, _M_TRIM_THRESHOLD: _FRAME_HEAP_BYTES})


@contextmanager
def returning_freed_memory() -> Iterator[None]:
    """Hand back what has been kept, and keep nothing within the block. That is slower, and takes less at its peak."""
    before = dict(_chosen)
    _set({option: _DEFAULTS[option] for option in before})
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)
    try:
        yield
    finally:
        _set(before)


def _set(options: dict[int, int]) -> None:
    _chosen.update(options)
    if _has_glibc():
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


def _has_glibc() -> bool:
    library, _ = platform.libc_ver()
    return library == "glibc"
