"""What an audit says."""

from dataclasses import dataclass, field
from typing import Literal

EXAMPLES = 5


@dataclass(frozen=True)
class Finding:
    severity: Literal["leak", "shortcut", "warning"]  # worst first
    kind: str  # the kind of leak or warning, or a shortcut's column
    message: str
    advice: str
    examples: list[str] = field(default_factory=list)  # paths, people or protocols
