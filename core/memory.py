"""Keeping freed memory for the next video or training step.

glibc hands a large block back to the kernel when it is freed, so its successor is faulted in again, page by page.
"""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
# For frames: a 4K frame is a block under the first, and all that a tracker holds fits in the second.
_FRAME_BLOCK_BYTES, _FRAME_HEAP_BYTES = 32 * 2**20, 400 * 2**20


def keep_freed_frames() -> None:
    _set({_M_MMAP_THRESHOLD: _FRAME_BLOCK_BYTES, _M_TRIM_THRESHOLD: _FRAME_HEAP_BYTES})


def keep_all_freed_memory() -> None:
    _set({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
