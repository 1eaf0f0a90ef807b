"""Which videos are identical copies: those whose files have the same bytes, and so the same `content_hash`."""

import numpy as np
import pyarrow as pa

from ..core.arrays import encode


def copy_groups(manifest: pa.Table) -> np.ndarray:
    """Number the videos so that identical copies share a number, as int [videos].

    A video whose file has not been read has no hash. It gets NONE, and counts as a copy of nothing.
    """
    groups, _ = encode(manifest["content_hash"])
    return groups
