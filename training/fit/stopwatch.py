"""Timing the gaps between training steps, as the device sees them."""

import time

import torch


class IdleStopwatch:
    """Adds up the time in which the device has no step to work on, because the next batch has not come.

    A GPU works through a queue, so it may be busy while its host waits. There the gaps are timed by events in that
    queue.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._gaps: list[tuple[float | torch.Event, float | torch.Event]] = []
        self._gap_start = self._now()

    def start_waiting(self) -> None:
        self._gap_start = self._now()

    def stop_waiting(self) -> None:
        self._gaps.append((self._gap_start, self._now()))

    def take_seconds(self) -> float:
        """The length of the gaps since the last call. It waits for the device to get past them."""
        total_s = 0.0
        for start, end in self._gaps:
            if isinstance(start, torch.Event) and isinstance(end, torch.Event):
                end.synchronize()
                total_s += start.elapsed_time(end) / 1000
            elif isinstance(start, float) and isinstance(end, float):
                total_s += end - start
        self._gaps.clear()
        return total_s

    def _now(self) -> float | torch.Event:
        if self._device.type != "cuda":
            return time.perf_counter()
        event = torch.Event(self._device, enable_timing=True)
        event.record(torch.accelerator.current_stream(self._device))
        return event
