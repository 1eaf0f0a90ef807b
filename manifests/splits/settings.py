"""The settings from which a split is computed."""

import math
from dataclasses import dataclass
from typing import Literal

from ...core.errors import AvshardsError
from ...core.settings import check_settings, setting

# Train, val and test.
DEFAULT_SHARES = (0.6, 0.1, 0.3)
# How far the sum of the shares may be from a whole, so that rounded thirds such as 33/33/33 pass.
_SUM_TOLERANCE = 0.011


@dataclass(frozen=True, kw_only=True)
class SplitSettings:
    """How videos are divided into train, val and test."""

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
    """Read the shares of train, val and test.

    Args:
        text: Per cents such as 60/10/30, fractions such as 0.6/0.1/0.3, or None for the default.

    Returns:
        Three fractions that add up to 1.

    Raises:
        AvshardsError: The text is not three such numbers.
    """
    if text is None:
        return DEFAULT_SHARES
    try:
        parts = [float(part) for part in text.split("/")]
    except ValueError:
        parts = []
    total = sum(parts)
    adds_up = any(math.isclose(total, whole, rel_tol=_SUM_TOLERANCE) for whole in (1, 100))
    if len(parts) != len(DEFAULT_SHARES) or min(parts) < 0 or not adds_up:
        raise AvshardsError(f"shares is {text!r}; give train/val/test as three numbers that add up to 100: 60/10/30.")
    return tuple(part / total for part in parts)
