"""TensorBoard curves in a run's folder."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ...core.scratch import scratch_folder
from ...core.storage import Location

CURVES_FOLDER = "tensorboard"


class Curves:
    def __init__(self, run: Location, *, after_step: int) -> None:
        """TensorBoard drops what a killed run logged beyond `after_step`."""
        from torch.utils.tensorboard import SummaryWriter

        self._folder = run / CURVES_FOLDER
        self._cleanup = ExitStack()
        self._local = str(self._folder)
        if run.is_s3:  # which cannot append
            self._local = str(self._cleanup.enter_context(scratch_folder("avshards-curves-")) / CURVES_FOLDER)
        self._writer = SummaryWriter(self._local, purge_step=after_step + 1)

    def add(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def flush(self) -> None:
        self._writer.flush()
        if self._folder.is_s3:
            for file in Path(self._local).iterdir():
                (self._folder / file.name).write_bytes(file.read_bytes())

    def close(self) -> None:
        self._writer.close()
        self._cleanup.close()
