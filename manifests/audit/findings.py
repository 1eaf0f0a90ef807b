"""What an audit tells its reader, and how sure it must be before it does."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

# Enough to open a few and see the pattern. A finding's message gives the full count.
MAX_EXAMPLES = 5

# The chance that each part of the audit flags anything in data whose labels tell nothing. Together they make 5%.
SHORTCUT_FALSE_ALARM_RATE = 0.03
BASELINE_FALSE_ALARM_RATE = 0.01
ATTRITION_FALSE_ALARM_RATE = 0.01


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with the data, and what to do about it."""

    severity: Literal["leak", "shortcut", "warning"]  # worst first
    kind: str  # the kind of leak or warning, or a shortcut's column
    message: str
    advice: str
    examples: list[str] = field(default_factory=list)  # paths, people or protocols


def example_paths(manifest: pa.Table, rows: np.ndarray) -> list[str]:
    """The paths of the first few of `rows`, which are row numbers."""
    return manifest["path"].take(rows[:MAX_EXAMPLES]).to_pylist()
