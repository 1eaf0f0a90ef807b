"""Counts, shares and lists as messages word them."""

from collections.abc import Collection, Mapping

# Enough to recognise a pattern, and few enough for one line.
_MOST_EXAMPLES = 3
# Below this, rounding to a whole per cent leaves one digit.
_SMALL_SHARE = 0.095


def counted(count: int, one: str, many: str | None = None) -> str:
    """`1 video` or `1,200 videos`. `many` is the plural, where an added s does not make it."""
    if count == 1:
        return f"1 {one}"
    return f"{count:,} {many or one + 's'}"


def share(fraction: float) -> str:
    """A fraction in per cent, with a decimal where rounding would hide how near it is to none or all."""
    distance_from_end = min(fraction, 1 - fraction)
    if 0 < distance_from_end < _SMALL_SHARE:
        return f"{fraction:.1%}"
    return f"{fraction:.0%}"


def examples(names: Collection[str]) -> str:
    """The first few of `names` in quotes, and how many more there are."""
    shown = ", ".join(repr(name) for name in sorted(names)[:_MOST_EXAMPLES])
    if len(names) <= _MOST_EXAMPLES:
        return shown
    return f"{shown} and {len(names) - _MOST_EXAMPLES:,} more"


def listed(counts: Mapping[str, int]) -> str:
    """Counts by reason, as in `3 no_face, 1 unreadable`."""
    return ", ".join(f"{count} {reason}" for reason, count in counts.items())
