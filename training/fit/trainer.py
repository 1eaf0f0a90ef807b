"""`train`: checks a request against its run folder, then starts the ranks."""

import functools
import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace

from tqdm import tqdm

from ...core.errors import AvshardsError
from ...core.lock import writer_lock
from ...core.settings import Given, differences
from ...core.storage import Location, Place
from ...manifests.processing_versions import MIXED_VERSIONS_ADVICE
from ..loader.settings import ClipSettings
from ..process_state import restoring_process_state
from ..ranks import Rank, count_ranks, run_on_ranks, run_on_ray, started_by_launcher
from ..runs import MODEL_FILE, RUN_FILE, Run, describe_last, load_run, write_record
from ..settings import SMALL_FRAME_SIZE, ComputeSettings, TrainSettings
from .checkpoints import CHECKPOINT_FILE, Progress, holds_steps, save_checkpoint
from .loop import train_rank
from .planning import Plan

_FOLLOW_S = 5

logger = logging.getLogger(__name__)


@restoring_process_state()
def train(
    cache: Place | Sequence[Place],
    out: Place,
    *,
    settings: TrainSettings | Given[TrainSettings] | None = None,
    clips: ClipSettings | Given[ClipSettings] | None = None,
    compute: ComputeSettings | None = None,
    progress: bool = False,
) -> Run:
    """Train SIMBA on the train split of one cache or several, and stop by their val split.

    Calling it again resumes, and returns at once for a finished run. Without `settings` or `clips`, a run goes on
    with its own. Under torchrun every rank calls it. `progress` shows a bar and a line for each epoch.
    """
    run = Location.of(out)
    settings, clips = _choose_settings(run, Given.of(TrainSettings, settings), Given.of(ClipSettings, clips))
    compute = compute or ComputeSettings()
    if (clips.clips, clips.all_tracks, clips.waveform) != (1, False, False):
        raise AvshardsError("clips, all_tracks and waveform do not act in training; see `avshards evaluate --help`.")
    if settings.size == "small" and clips.frame_size is None:
        clips = replace(clips, frame_size=SMALL_FRAME_SIZE)
    launched = started_by_launcher()
    if launched and compute.address:
        raise AvshardsError("A launcher has started the ranks already; leave out either it or the address.")
    count = (compute.asked_ranks or 1) if compute.address else count_ranks(compute)
    if settings.batch_size % count:
        raise AvshardsError(
            f"batch_size is {settings.batch_size}, which does not divide over {count} ranks; "
            f"it counts the clips of all ranks together, so choose a multiple of {count}."
        )
    prepared = _prepared(Location.all_of(cache), run, settings, clips)
    work = functools.partial(train_rank, run=run, compute=compute, progress=progress)

    def prepare_and_work(rank: Rank) -> None:
        with ExitStack() as stack:
            if not rank.on_leader(lambda: stack.enter_context(prepared)):
                work(rank)

    if launched:
        run_on_ranks(prepare_and_work, compute)
        return load_run(run)
    with prepared as finished:
        if not finished and compute.address:
            with _following(run) if progress else nullcontext():
                quiet = functools.partial(work, progress=False)
                run_on_ray(quiet, compute, address=compute.address, storage=str(run / "ray"))
        elif not finished:
            run_on_ranks(work, compute)
    return load_run(run)


def _choose_settings(
    run: Location, settings: Given[TrainSettings], clips: Given[ClipSettings]
) -> tuple[TrainSettings, ClipSettings]:
    """What is given, and for the rest the run's own settings, or the defaults where it starts afresh."""
    if (run / RUN_FILE).exists():
        stored = load_run(run)
        is_any_given = bool(settings.values or clips.values)
        if not is_any_given or _has_begun(stored):
            return settings.over(stored.record.settings), clips.over(stored.record.clips)
    return settings.settings, clips.settings


def _has_begun(run: Run) -> bool:
    """Whether the folder shows any sign of training. Without one it starts afresh, with any settings."""
    names = {entry.base_name for entry in run.location.list() if not entry.base_name.startswith(".")}
    if CHECKPOINT_FILE not in names:
        # All else is written after the first checkpoint, which must then have been lost or not yet copied.
        return names != {RUN_FILE}
    return bool(run.history) or MODEL_FILE in names or holds_steps(run.location)


@contextmanager
def _prepared(caches: list[Location], run: Location, settings: TrainSettings, clips: ClipSettings) -> Iterator[bool]:
    """Hold the folder, with a record and a checkpoint in it. Yields whether the run is finished."""
    names = sorted(entry.base_name for entry in run.list() if not entry.base_name.startswith("."))
    if names and RUN_FILE not in names:
        raise AvshardsError(f"{run} is not a run and holds something else ({names[0]!r}); give a new folder.")
    plan = Plan(caches, settings, clips)
    if plan.mixture:
        logger.warning("%s %s", plan.mixture, MIXED_VERSIONS_ADVICE)
    with writer_lock(run):
        stored = load_run(run) if (run / RUN_FILE).exists() else None
        if stored and _has_begun(stored):
            _refuse_other(stored, plan)
            in_train, in_val = plan.exposures
            record = replace(
                stored.record,
                settings=settings,
                caches=plan.caches,
                train=stored.record.train.also_named(in_train.identities),
                val=stored.record.val.also_named(in_val.identities),
            )
            if record != stored.record:
                write_record(run, record)
        else:
            model, record = plan.start()
            write_record(run, record)
            save_checkpoint(run, model, plan.train, Progress())
        yield load_run(run).finished


@contextmanager
def _following(run: Location) -> Iterator[None]:
    """Print a line for each epoch that ranks on other machines finish."""
    ended = threading.Event()

    def follow(shown: int) -> None:
        last_look = False
        while not last_look:
            last_look = ended.wait(_FOLLOW_S)
            with suppress(OSError):  # the ranks report storage that stays down
                history = load_run(run).history
                for count in range(shown + 1, len(history) + 1):
                    tqdm.write(describe_last(history[:count]), file=sys.stderr)
                shown = len(history)

    follower = threading.Thread(target=follow, args=(len(load_run(run).history),), daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()


def _refuse_other(run: Run, plan: Plan) -> None:
    record, remedy = run.record, "give --out a new folder."
    raised = replace(record.settings, epochs=max(record.settings.epochs, plan.settings.epochs))
    if changes := differences(raised, plan.settings) + differences(record.clips, plan.clips):
        raise AvshardsError(f"{run.location} was started with other settings ({'; '.join(changes)}); {remedy}")
    if [cache.split_fingerprint for cache in record.caches] != [cache.split_fingerprint for cache in plan.caches]:
        trained = ", ".join(cache.location for cache in record.caches)
        raise AvshardsError(f"{run.location} was started on another split, which {trained} had then; {remedy}")
    in_train, in_val = plan.exposures
    same_people = record.train.matches(in_train) and record.val.matches(in_val)
    if not same_people or (record.preprocessing, record.videos_digest) != (plan.preprocessing, plan.digest):
        raise AvshardsError(f"{run.location} was started on other videos, or other labels or crops of them; {remedy}")
