"""`train`: checks a request, prepares the run's folder, and starts the ranks.

The ranks come from one of three places: this machine, a launcher such as torchrun, or a Ray cluster. Each rank then
runs `loop.train_rank`, which needs nothing but the prepared folder.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace

from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.settings import Given
from ...core.storage import Location, Place
from ..loader.settings import ClipSettings
from ..process_state import restoring_process_state
from ..ranks import Rank, count_ranks, run_on_ranks, started_by_launcher
from ..runs import Run, describe_last, load_run
from ..settings import SMALL_FRAME_SIZE, ComputeSettings, TrainSettings
from .loop import train_rank
from .ray_train import run_on_ray
from .run_folder import choose_settings, prepared_run

# How often the history of a run on other machines is read: soon enough for a person, and little work for S3.
_POLL_INTERVAL_S = 5


@restoring_process_state()
def train(
    cache: Place | Sequence[Place],
    out: Place,
    *,
    settings: TrainSettings | Given[TrainSettings] | None = None,
    clips: ClipSettings | Given[ClipSettings] | None = None,
    compute: ComputeSettings | None = None,
    admits_bystanders: bool | None = None,
    progress: bool = False,
) -> Run:
    """Train SIMBA on the train split of one cache or several, and stop by their val split.

    Calling it again resumes, and returns at once for a finished run. Under torchrun every rank calls it.

    Args:
        cache: The cache's folder, local or `s3://`, or several to mix.
        out: The run's folder, local or `s3://`.
        settings: The recipe. Without it, a run goes on with its own.
        clips: How clips are cut from the videos. Without it, a run goes on with its own.
        compute: The devices, precision and checkpoints. They may differ from one call to the next.
        admits_bystanders: Whether a new run uses the videos with one subject among several faces. By default it does,
            once all its caches tell their subjects. A run that has begun keeps its own rule.
        progress: Whether to show a bar, and a line for each epoch.

    Returns:
        The finished run.

    Raises:
        AvshardsError: The settings, caches or devices do not allow training; `out` holds another run or something
            else; or training has stopped, as on a loss that is not finite.
    """
    folder = Location.of(out)
    compute = compute or ComputeSettings()
    settings, clips = choose_settings(folder, Given.of(TrainSettings, settings), Given.of(ClipSettings, clips))
    if clips.clips != 1 or clips.all_tracks or clips.waveform:
        raise AvshardsError("clips, all_tracks and waveform do not act in training; see `avshards evaluate --help`.")
    if settings.size == "small" and clips.frame_size is None:
        clips = replace(clips, frame_size=SMALL_FRAME_SIZE)
    _check_ranks(compute, settings.batch_size)

    preparation = prepared_run(folder, Location.all_of(cache), settings, clips, admits_bystanders=admits_bystanders)
    train_one_rank = functools.partial(train_rank, run=folder, compute=compute, progress=progress)
    if started_by_launcher():
        _train_under_launcher(preparation, train_one_rank, compute)
        return load_run(folder)
    with preparation as is_finished:
        if not is_finished:
            if compute.address:
                _train_on_ray(folder, compute, address=compute.address, progress=progress)
            else:
                run_on_ranks(train_one_rank, compute)
    return load_run(folder)


def _check_ranks(compute: ComputeSettings, batch_size: int) -> None:
    if not compute.address:
        num_ranks = count_ranks(compute)
    elif started_by_launcher():
        raise AvshardsError("A launcher has started the ranks already; leave out either it or the address.")
    else:
        num_ranks = compute.asked_ranks or 1
    if batch_size % num_ranks:
        raise AvshardsError(
            f"batch_size is {batch_size}, which does not divide over {num_ranks} ranks; "
            f"it counts the clips of all ranks together, so choose a multiple of {num_ranks}."
        )


def _train_under_launcher(
    preparation: AbstractContextManager[bool], train_one_rank: Callable[[Rank], None], compute: ComputeSettings
) -> None:
    """Every rank has called `train`, so the leader alone prepares the folder, and holds its lock to the end."""

    def prepare_and_train(rank: Rank) -> None:
        with ExitStack() as stack:
            is_finished = rank.on_leader(lambda: stack.enter_context(preparation))
            if not is_finished:
                train_one_rank(rank)

    run_on_ranks(prepare_and_train, compute)


def _train_on_ray(folder: Location, compute: ComputeSettings, *, address: str, progress: bool) -> None:
    """The ranks are on other machines, so they stay quiet and this process prints their progress."""
    train_quietly = functools.partial(train_rank, run=folder, compute=compute, progress=False)
    with _printing_new_epochs(folder) if progress else nullcontext():
        run_on_ray(train_quietly, compute, address=address, storage=str(folder / "ray"))


@contextmanager
def _printing_new_epochs(folder: Location) -> Iterator[None]:
    """Print a line for each epoch that appears in the run's history while the block runs."""
    ended = threading.Event()

    def poll(num_printed: int) -> None:
        is_last_poll = False
        while not is_last_poll:
            is_last_poll = ended.wait(_POLL_INTERVAL_S)
            with suppress(OSError):  # the ranks report storage that stays down
                history = load_run(folder).history
                for number in range(num_printed + 1, len(history) + 1):
                    tqdm.write(describe_last(history[:number]), file=sys.stderr)
                num_printed = len(history)

    num_earlier_epochs = len(load_run(folder).history)
    poller = threading.Thread(target=poll, args=(num_earlier_epochs,), daemon=True)
    poller.start()
    try:
        yield
    finally:
        ended.set()
        poller.join()
