"""Following a run's outcomes: the bar, and the early stop when nothing succeeds."""

import sys
from collections import Counter

from tqdm import tqdm

from ...core.errors import AvshardsError
from ..shards.records import Row

_LOG_INTERVAL_S = 30
_REMEDIES = {"no_face": " If the videos are face crops already, add --cropped."}


class Progress:
    def __init__(self, total: int, *, give_up_after: int, shown: bool) -> None:
        interval = 0.2 if sys.stderr.isatty() else _LOG_INTERVAL_S
        self.bar = tqdm(total=total, unit="video", disable=not shown, mininterval=interval, smoothing=0.02)
        self._give_up_after = give_up_after
        self._statuses: Counter[str] = Counter()

    def note(self, row: Row) -> None:
        self._statuses[row["status"]] += 1
        failed = self._statuses.total() - self._statuses["ok"]
        if failed:
            self.bar.set_postfix_str(f"{failed:,} failed", refresh=False)
        self.bar.update()
        if not self._statuses["ok"] and failed == self._give_up_after < self.bar.total:
            causes = ", ".join(f"{count} {status}" for status, count in self._statuses.most_common())
            raise AvshardsError(
                f"Stopped, since the first {failed} videos all failed ({causes}); {row['path']!r}: {row['error']}."
                f"{_REMEDIES.get(row['status'], '')} To go on regardless, add --give-up-after 0."
            )

    def take_back(self) -> None:
        """A finished sample was lost before it was stored."""
        self.bar.update(-1)
