"""Keeping freed memory for the next video or training step.

glibc hands a large block back to the kernel when it is freed, so its successor is faulted in again, page by page.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
# For frames: a 4K frame is a block under the first, and all that a tracker holds fits in the second.
_FRAME_BLOCK_BYTES, _FRAME_HEAP_BYTES = 32 * 2**20, 400 * 2**20
_GLIBC_DEFAULTS = {_M_TRIM_THRESHOLD: 128 * 2**10, _M_MMAP_THRESHOLD: 128 * 2**10, _M_MMAP_MAX: 65536}

# What this process has set, since glibc cannot be asked.
_chosen: dict[int, int] = {}


def keep_freed_frames() -> None:
    _set({_M_MMAP_THRESHOLD: _FRAME_BLOCK_BYTES, _M_TRIM_THRESHOLD: _FRAME_HEAP_BYTES})


def keep_all_freed_memory() -> None:
    _set({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1})


@contextmanager
def returning_freed_memory() -> Iterator[None]:
    """Hand back what has been kept, and keep nothing within the block. That is slower, and takes less at its peak."""
    before = dict(_chosen)
    _set({option: _GLIBC_DEFAULTS[option] for option in before})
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
    return platform.libc_ver()[0] == "glibc"
