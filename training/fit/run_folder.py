"""Making a folder ready to train in: starting a run there, or checking that a request continues the run it holds.

A run that has not yet saved a step may be started afresh with any settings. After that it is bound to its settings,
its split and its videos, and only its number of epochs may be raised.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...core.errors import AvshardsError
from ...core.lock import writer_lock
from ...core.settings import Given, differences
from ...core.storage import Location
from ...manifests.processing_versions import MIXED_VERSIONS_ADVICE
from ..loader.settings import ClipSettings
from ..runs import MODEL_FILE, RUN_FILE, Run, load_run, write_record
from ..settings import TrainSettings
from .checkpoints import CHECKPOINT_FILE, TrainingState, holds_steps, save_checkpoint
from .planning import RunPlan

logger = logging.getLogger(__name__)


def choose_settings(
    folder: Location, settings: Given[TrainSettings], clips: Given[ClipSettings]
) -> tuple[TrainSettings, ClipSettings]:
    """Complete the given settings with the run's own, or with the defaults where it starts afresh."""
    stored = _stored_run(folder)
    is_any_given = bool(settings.values or clips.values)
    if stored is None or (is_any_given and not _has_begun(stored)):
        return settings.settings, clips.settings
    return settings.over(stored.record.settings), clips.over(stored.record.clips)


@contextmanager
def prepared_run(
    folder: Location,
    caches: list[Location],
    settings: TrainSettings,
    clips: ClipSettings,
    *,
    admits_bystanders: bool | None,
) -> Iterator[bool]:
    """Hold the folder's lock, with a record and a checkpoint in it that the ranks can go on from.

    Yields:
        Whether the run is finished already.

    Raises:
        AvshardsError: The caches cannot be trained on, or the folder holds another run or something else.
    """
    names = _visible_names(folder)
    if names and RUN_FILE not in names:
        raise AvshardsError(f"{folder} is not a run and holds something else ({min(names)!r}); give a new folder.")
    begun = _begun_run(folder)
    if begun:
        admits_bystanders = begun.record.admits_bystanders
    plan = RunPlan(caches, settings, clips, admits_bystanders=admits_bystanders)
    if plan.mixed_versions:
        logger.warning("%s %s", plan.mixed_versions, MIXED_VERSIONS_ADVICE)
    with writer_lock(folder):
        stored = _begun_run(folder)
        if stored:
            _refuse_another_run(stored, plan)
            _update_record(stored, plan)
        else:
            _start_afresh(folder, plan)
        yield load_run(folder).finished


def _stored_run(folder: Location) -> Run | None:
    return load_run(folder) if (folder / RUN_FILE).exists() else None


def _begun_run(folder: Location) -> Run | None:
    stored = _stored_run(folder)
    return stored if stored and _has_begun(stored) else None


def _visible_names(folder: Location) -> set[str]:
    """The names in `folder`, without the hidden ones of locks and partial files."""
    return {entry.base_name for entry in folder.list() if not entry.base_name.startswith(".")}


def _has_begun(run: Run) -> bool:
    """Whether the folder shows any sign of training."""
    names = _visible_names(run.location)
    if CHECKPOINT_FILE not in names:
        # All else is written after the first checkpoint, which must then have been lost or not yet copied.
        return names != {RUN_FILE}
    return bool(run.history) or MODEL_FILE in names or holds_steps(run.location)


def _start_afresh(folder: Location, plan: RunPlan) -> None:
    model, record = plan.start()
    write_record(folder, record)
    save_checkpoint(folder, model, plan.train_loader, TrainingState())


def _update_record(run: Run, plan: RunPlan) -> None:
    """Note what may change within a run: its number of epochs, its caches' places and its people's further names."""
    record = replace(
        run.record,
        settings=plan.settings,
        caches=plan.caches,
        train=run.record.train.also_named(plan.seen_in_train.identities),
        val=run.record.val.also_named(plan.seen_in_val.identities),
    )
    if record != run.record:
        write_record(run.location, record)


def _refuse_another_run(run: Run, plan: RunPlan) -> None:
    record = run.record
    remedy = "give --out a new folder."

    with_raised_epochs = replace(record.settings, epochs=max(record.settings.epochs, plan.settings.epochs))
    changes = differences(with_raised_epochs, plan.settings) + differences(record.clips, plan.clips)
    if changes:
        raise AvshardsError(f"{run.location} was started with other settings ({'; '.join(changes)}); {remedy}")

    stored_splits = [cache.split_fingerprint for cache in record.caches]
    planned_splits = [cache.split_fingerprint for cache in plan.caches]
    if stored_splits != planned_splits:
        places = ", ".join(cache.location for cache in record.caches)
        raise AvshardsError(f"{run.location} was started on another split, which {places} had then; {remedy}")

    has_same_people = record.train.matches(plan.seen_in_train) and record.val.matches(plan.seen_in_val)
    has_same_videos = record.preprocessing == plan.preprocessing and record.videos_digest == plan.videos_digest
    if not (has_same_people and has_same_videos):
        raise AvshardsError(f"{run.location} was started on other videos, or other labels or crops of them; {remedy}")
