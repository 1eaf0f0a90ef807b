"""Following a run's outcomes: the bar, and the early stop when nothing succeeds."""

import sys
from collections import Counter
from typing import Self

from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.text import listed
from ...manifests.rows import ManifestRow
from ...manifests.schema import Status

# How often the bar is redrawn on a terminal.
_TERMINAL_INTERVAL_S = 0.2
# And elsewhere, where each drawing stays in a log.
_LOG_INTERVAL_S = 30
# The weight of the latest rate in the estimate of the time left. It is small, since videos differ much in length.
_SMOOTHING = 0.02


class JobProgress:
    """Counts the videos' outcomes. As a context manager, it closes its bar at the end of the block."""

    def __init__(self, total: int, *, give_up_after: int, shown: bool) -> None:
        interval_s = _TERMINAL_INTERVAL_S if sys.stderr.isatty() else _LOG_INTERVAL_S
        self._bar = tqdm(total=total, unit="video", disable=not shown, mininterval=interval_s, smoothing=_SMOOTHING)
        self._total = total
        self._give_up_after = give_up_after
        self._statuses: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def count_outcome(self, row: ManifestRow) -> None:
        """Count a video that has succeeded or failed. Raises `AvshardsError` if it is time to give up."""
        self._statuses[row["status"]] += 1
        succeeded = self._statuses[Status.OK]
        failed = self._statuses.total() - succeeded
        if failed:
            self._bar.set_postfix_str(f"{failed:,} failed", refresh=False)
        self._bar.update()

        has_more_to_do = failed < self._total
        if succeeded == 0 and failed == self._give_up_after and has_more_to_do:
            raise self._all_failed(example=row)

    def count_postponed(self) -> None:
        """Count a video that is left for the next run, through no fault of its own."""
        self._bar.update()

    def take_back(self) -> None:
        """Move the bar back for a finished sample that was lost before it was stored."""
        self._bar.update(-1)

    def _all_failed(self, *, example: ManifestRow) -> AvshardsError:
        causes = listed(dict(self._statuses.most_common()))
        remedy = ""
        if example["status"] == Status.NO_FACE:
            remedy = " If the videos are face crops already, add --cropped."
        return AvshardsError(
            f"Stopped, since the first {self._statuses.total()} videos all failed ({causes}); "
            f"{example['path']!r}: {example['error']}.{remedy} To go on regardless, add --give-up-after 0."
        )
