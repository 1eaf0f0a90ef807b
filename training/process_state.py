"""Leaving the caller's process as it was.

What our own code needs, it sets for a block with `core/overrides.py`. What libraries change at their first use is
undone by `restoring_process_state`. The allocator cannot be restored, and `core/memory.py` says how it is spared.
"""

import multiprocessing
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# torch sets this to its default when the first optimiser is made, and again whenever it needs it.
_COMPILER_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


@contextmanager
def restoring_process_state() -> Iterator[None]:
    """Restore the warning filters, multiprocessing's start method and torch's variable. It also decorates."""
    # tqdm's lock fixes the start method, after which the caller's own `set_start_method` would raise.
    start_method = multiprocessing.get_start_method(allow_none=True)
    had_variable = _COMPILER_CACHE_VARIABLE in os.environ
    try:
        with warnings.catch_warnings():
            yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        if not had_variable:
            os.environ.pop(_COMPILER_CACHE_VARIABLE, None)
