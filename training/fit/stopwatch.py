"""Timing the gaps between training steps, as the device sees them."""

import time
from typing import cast

import torch

# A reading of the host's clock in seconds, or an event in a GPU's queue.
_Moment = float | torch.Event


class IdleStopwatch:
    """Adds up the time in which the device has no step to work on, because the next batch has not come.

    A GPU works through a queue, so it may be busy while its host waits. There the gaps are timed by events in that
    queue.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._gaps: list[tuple[_Moment, _Moment]] = []
        self._gap_start = self._now()

    def start_waiting(self) -> None:
        """Mark that a step has been given to the device, and the next batch is wanted."""
        self._gap_start = self._now()

    def stop_waiting(self) -> None:
        """Mark that the batch has come."""
        self._gaps.append((self._gap_start, self._now()))

    def take_seconds(self) -> float:
        """Return the length of the gaps since the last call. It waits for the device to get past them."""
        total_s = sum(_seconds_between(start, end) for start, end in self._gaps)
        self._gaps.clear()
        return total_s

    def _now(self) -> _Moment:
        if self._device.type != "cuda":
            return time.perf_counter()
        event = torch.Event(self._device, enable_timing=True)
        event.record(torch.accelerator.current_stream(self._device))
        return event


def _seconds_between(start: _Moment, end: _Moment) -> float:
    if isinstance(start, torch.Event) and isinstance(end, torch.Event):
        end.synchronize()
        elapsed_ms = start.elapsed_time(end)
        return elapsed_ms / 1000
    return cast(float, end) - cast(float, start)
