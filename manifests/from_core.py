"""The names from `core` that users import from this package. A lazy stub can only point into its own package."""

from ..core.errors import AvshardsError
from ..core.settings import Given

__all__ = ["AvshardsError", "Given"]
