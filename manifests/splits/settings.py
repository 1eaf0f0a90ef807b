"""The settings from which a split is computed."""

import math
from dataclasses import dataclass
from typing import Literal

from ...core.errors import AvshardsError
from ...core.settings import check_settings, setting

DEFAULT_SHARES = (0.6, 0.1, 0.3)


@dataclass(frozen=True, kw_only=True)
class SplitSettings:
    policy: Literal["strict", "paper", "official"] = setting(
        "strict",
        "strict: nobody is in two splits in any role. paper: by the person on screen alone. "
        "official: the dataset's own.",
    )
    seed: int = setting(0, "Another seed gives another split.", minimum=0)
    shares: str | None = setting(
        None,
        "Train/val/test in per cent of the people; 60/10/30 unless given. "
        "With strict or paper, giving it sets the dataset's own split aside.",
    )

    def __post_init__(self) -> None:
        check_settings(self)
        parse_shares(self.shares)


def parse_shares(text: str | None) -> tuple[float, ...]:
    """Train, val and test as fractions of one."""
    if text is None:
        return DEFAULT_SHARES
    try:
        parts = [float(part) for part in text.split("/")]
    except ValueError:
        parts = []
    total = sum(parts)
    if len(parts) != 3 or min(parts) < 0 or not any(math.isclose(total, whole, rel_tol=0.011) for whole in (1, 100)):
        raise AvshardsError(f"shares is {text!r}; give train/val/test as three numbers that add up to 100: 60/10/30.")
    return tuple(part / total for part in parts)
