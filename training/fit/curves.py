"""TensorBoard curves in a run's folder."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ...core.scratch import scratch_folder
from ...core.storage import Location

CURVES_FOLDER = "tensorboard"


class Curves:
    """Writes a run's curves. S3 cannot append to a file, so there they are written locally and copied at each flush."""

    def __init__(self, run: Location, *, after_step: int) -> None:
        """The curves go on from `after_step`. TensorBoard drops what a killed run logged beyond it."""
        from torch.utils.tensorboard import SummaryWriter

        self._folder = run / CURVES_FOLDER
        self._cleanup = ExitStack()
        if run.is_s3:
            scratch = self._cleanup.enter_context(scratch_folder("avshards-curves-"))
            self._local_folder = scratch / CURVES_FOLDER
        else:
            self._local_folder = Path(str(self._folder))
        self._writer = SummaryWriter(str(self._local_folder), purge_step=after_step + 1)

    def add(self, step: int, values: Mapping[str, float]) -> None:
        """Add a point to each curve that `values` names."""
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def flush(self) -> None:
        """Bring the run's folder up to date."""
        self._writer.flush()
        if self._folder.is_s3:
            for file in self._local_folder.iterdir():
                (self._folder / file.name).write_bytes(file.read_bytes())

    def close(self) -> None:
        self._writer.close()
        self._cleanup.close()
