"""What a run would train on, checked before anything is written."""

import dataclasses
import functools
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import equals, is_in
from ...core.digests import digest_of
from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...manifests.processing_versions import describe_mixture
from ...manifests.protocols import manipulations, select
from ...manifests.schema import Label, Split, Status
from ...manifests.seen import Seen
from ...manifests.splits.record import split_fingerprint, split_policy
from ...manifests.subjects import HAS_ONE_SUBJECT_SQL, lacking_subjects
from ...pipeline.shards.cache import Cache, open_cache
from ..loader.clips import ClipLoader, clip_loader
from ..loader.settings import ClipSettings
from ..runs import RunRecord, TrainedCache
from ..settings import TrainSettings
from ..simba.kinetics import load_starting_weights
from ..simba.model import Simba

# The columns that decide what a model learns from a video. A run is not resumed once any of them has changed.
_DIGESTED_COLUMNS = [
    "key",
    "label",
    "method",
    "video_fake",
    "audio_fake",
    "video_fake_spans",
    "audio_fake_spans",
    "sample_crc",
]
_HAS_ONE_FACE = "num_tracks = 1"


class RunPlan:
    """The videos that some settings select from some caches. It starts a new run, or is compared with a stored one.

    Attributes:
        caches: Each cache's place and split, as a run records them.
        preprocessing: The settings of the first cache.
        train_loader: The loader of the train split, at the start of its first epoch.
        seen_in_train: The people and files in the train split.
        seen_in_val: Those in the val split.
        videos_digest: A digest of the labels and stored samples of both splits.
        mixed_versions: A sentence on it, where the videos were processed by different versions.
    """

    def __init__(
        self,
        locations: Sequence[Location],
        settings: TrainSettings,
        clips: ClipSettings,
        *,
        admits_bystanders: bool | None = None,
    ) -> None:
        """
        Args:
            locations: The caches.
            settings: The recipe.
            clips: How clips are cut.
            admits_bystanders: As in the record of a run that has begun. A new run does if all its caches tell their
                subjects, so that its videos stay the same when an older cache comes to tell them.

        Raises:
            AvshardsError: A cache is unfinished, or the splits lack the videos that training needs.
        """
        self.settings = settings
        self.clips = clips
        self._opened = [open_cache(location) for location in locations]
        for cache in self._opened:
            _refuse_unfinished(cache, settings.where)
        self.caches = [
            TrainedCache(str(cache.location), split_fingerprint(cache.manifest), split_policy(cache.manifest))
            for cache in self._opened
        ]
        self.preprocessing = self._opened[0].settings

        if admits_bystanders is None:
            admits_bystanders = not any(len(lacking_subjects(cache.manifest)) for cache in self._opened)
        self._admits_bystanders = admits_bystanders
        train, val = open_loaders(locations, settings, clips, admits_bystanders=admits_bystanders)
        _refuse_single_label(train.rows, settings.protocol)
        self.train_loader = train
        self.seen_in_train = self._seen_by(train)
        self.seen_in_val = self._seen_by(val)
        self.videos_digest = digest_of(train.rows.select(_DIGESTED_COLUMNS), val.rows.select(_DIGESTED_COLUMNS))
        self.mixed_versions = describe_mixture(train.rows, val.rows)

    def start(self) -> tuple[Simba, RunRecord]:
        """Make the untrained model and the record of a new run.

        Raises:
            AvshardsError: The starting weights cannot be loaded.
        """
        record = RunRecord(
            settings=self.settings,
            clips=self.clips,
            preprocessing=self.preprocessing,
            largest_source_px=_longest_side_px(self._opened[0].manifest),
            caches=self.caches,
            audio=self.train_loader.audio,
            mel_mean=0,
            mel_deviation=1,
            classes=_classes_in(self.train_loader.rows),
            left_out=self.train_loader.left_out,
            libraries={name: version(name) for name in ("avshards", "torch")},
            train=self.seen_in_train,
            val=self.seen_in_val,
            videos_digest=self.videos_digest,
            admits_bystanders=self._admits_bystanders,
        )
        model = record.new_model()
        load_starting_weights(model.video, self.settings.starting_weights)
        # The statistics read thousands of samples, so they come last, and missing weights are reported at once.
        mean, deviation = self.train_loader.mel_statistics()
        return model, dataclasses.replace(record, mel_mean=mean, mel_deviation=deviation)

    def _seen_by(self, loader: ClipLoader) -> Seen:
        tables = []
        for number, cache in enumerate(self._opened):
            rows = loader.rows.filter(pa.array(loader.cache_numbers == number))
            # Each table keeps its own manifest's metadata, which says whose "12" an identity is.
            tables.append(rows.replace_schema_metadata(cache.manifest.schema.metadata))
        return Seen.of(tables)


def open_loaders(
    caches: Sequence[Place],
    settings: TrainSettings,
    clips: ClipSettings,
    *,
    admits_bystanders: bool,
    **loader_options: Any,
) -> tuple[ClipLoader, ClipLoader]:
    """Open the loaders of the train and the val split. `loader_options` are further arguments of `clip_loader`.

    Unless it `admits_bystanders`, a run leaves out every video with several faces, whatever their roles.

    Raises:
        AvshardsError: A split has no video that training can use.
    """
    open_loader = functools.partial(
        clip_loader,
        caches,
        protocol=settings.protocol,
        where=settings.where,
        seed=settings.seed,
        settings=clips,
        **loader_options,
    )
    train = open_loader(split=Split.TRAIN.value, drop_last=True)
    if not (admits_bystanders or clips.keep_several_faces):
        has_bystanders = len(select(train.rows, where=_HAS_ONE_FACE)) < len(train.rows)
        if has_bystanders:
            train = open_loader(split=Split.TRAIN.value, drop_last=True, where=_narrowed(settings.where, _HAS_ONE_FACE))
    val = open_loader(split=Split.VAL.value, audio=train.audio)

    # Training leaves out a label that may be wrong for the main face. It must not decide when to stop, either.
    is_trusted = "label IS NOT NULL"
    if not clips.keep_several_faces:
        is_trusted += f" AND {HAS_ONE_SUBJECT_SQL if admits_bystanders else _HAS_ONE_FACE}"
    num_trusted = len(select(val.rows, where=is_trusted))
    if not num_trusted:
        raise AvshardsError("The val split has no labelled video with one face, and training needs some to stop by.")
    if num_trusted < len(val.rows):
        val = open_loader(split=Split.VAL.value, audio=train.audio, where=_narrowed(settings.where, is_trusted))
    return train, val


def _narrowed(where: str | None, condition: str) -> str:
    # The line break ends any SQL comment in the user's condition.
    return f"({where or 'true'}\n) AND {condition}"


def _refuse_unfinished(cache: Cache, where: str | None) -> None:
    rows = select(cache.manifest, where=where)
    has_no_split = rows["split"].is_null().to_numpy()
    may_be_needed = has_no_split | is_in(rows["split"], [Split.TRAIN, Split.VAL])
    num_pending = (may_be_needed & equals(rows["status"], Status.PENDING)).sum()
    if num_pending:
        raise AvshardsError(
            f"{cache.location} is unfinished: {num_pending} videos are pending. Run `avshards preprocess` again, "
            "or train on the rest with --where \"status = 'ok'\"."
        )


def _refuse_single_label(rows: pa.Table, protocol: str) -> None:
    labels = set(rows["label"].drop_null().to_pylist())
    if len(labels) < 2:
        found = f"only {labels.pop()}" if labels else "no labelled"
        raise AvshardsError(
            f"The train split has {found} videos under the protocol {protocol}; it needs real and fake."
        )


def _classes_in(rows: pa.Table) -> list[str]:
    """The real class, and then each manipulation among `rows`."""
    fake_classes = {name for name in manipulations(rows) if name and name != Label.REAL}
    return [Label.REAL.value, *sorted(fake_classes)]


def _longest_side_px(manifest: pa.Table) -> int:
    return max(pc.max(manifest[side]).as_py() or 0 for side in ("width", "height"))
