"""What a run would train on, checked before anything is written."""

import dataclasses
import functools
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...core.digests import digest_of
from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...manifests.processing_versions import describe_mixture
from ...manifests.protocols import REAL, manipulations, select
from ...manifests.seen import Exposure
from ...manifests.splits.record import split_fingerprint, split_policy
from ...pipeline.shards.cache import Cache, open_cache
from ..loader.clips import ClipLoader, clip_loader
from ..loader.settings import ClipSettings
from ..runs import RunRecord, TrainedCache
from ..settings import TrainSettings
from ..simba.kinetics import load_starting_weights
from ..simba.model import Simba

_LEARNT_FROM = [
    "key",
    "label",
    "method",
    "video_fake",
    "audio_fake",
    "video_fake_spans",
    "audio_fake_spans",
    "sample_crc",
]


class Plan:
    def __init__(self, locations: Sequence[Location], settings: TrainSettings, clips: ClipSettings) -> None:
        self.settings, self.clips = settings, clips
        self._opened = [open_cache(location) for location in locations]
        for cache in self._opened:
            _refuse_unfinished(cache, settings.where)
        self.caches = [
            TrainedCache(str(cache.location), split_fingerprint(cache.manifest), split_policy(cache.manifest))
            for cache in self._opened
        ]
        self.train, val = open_loaders(locations, settings, clips)
        labels = set(self.train.rows["label"].drop_null().to_pylist())
        if len(labels) < 2:
            found = f"only {labels.pop()}" if labels else "no labelled"
            raise AvshardsError(
                f"The train split has {found} videos under the protocol {settings.protocol}; it needs real and fake."
            )
        self.exposures = self._exposure(self.train), self._exposure(val)
        self.preprocessing = self._opened[0].settings
        self.mixture = describe_mixture(self.train.rows, val.rows)
        self.digest = digest_of(*(loader.rows.select(_LEARNT_FROM) for loader in (self.train, val)))

    def start(self) -> tuple[Simba, RunRecord]:
        """The untrained model and its record."""
        manifest = self._opened[0].manifest
        record = RunRecord(
            settings=self.settings,
            clips=self.clips,
            preprocessing=self.preprocessing,
            largest_source_px=max(pc.max(manifest[side]).as_py() or 0 for side in ("width", "height")),
            caches=self.caches,
            audio=self.train.audio,
            mel_mean=0,
            mel_deviation=1,
            classes=[REAL, *sorted({name for name in manipulations(self.train.rows) if name and name != REAL})],
            left_out=self.train.left_out,
            libraries={name: version(name) for name in ("avshards", "torch")},
            train=self.exposures[0],
            val=self.exposures[1],
            videos_digest=self.digest,
        )
        model = record.new_model()
        # Missing weights are found before the statistics, which read thousands of samples.
        load_starting_weights(model.video, self.settings.starting_weights)
        mean, deviation = self.train.mel_statistics()
        return model, dataclasses.replace(record, mel_mean=mean, mel_deviation=deviation)

    def _exposure(self, loader: ClipLoader) -> Exposure:
        # Each table keeps its own manifest's metadata, which says whose "12" an identity is.
        return Exposure.of(
            [
                loader.rows.filter(pa.array(loader.cache_numbers == number)).replace_schema_metadata(
                    cache.manifest.schema.metadata
                )
                for number, cache in enumerate(self._opened)
            ]
        )


def open_loaders(
    caches: Sequence[Place], settings: TrainSettings, clips: ClipSettings, **delivery: Any
) -> tuple[ClipLoader, ClipLoader]:
    """For the train and the val split. `delivery` holds further arguments of `clip_loader`."""
    load = functools.partial(
        clip_loader, caches, protocol=settings.protocol, where=settings.where, seed=settings.seed, settings=clips
    )
    train = load(split="train", drop_last=True, **delivery)
    delivery["audio"] = train.audio
    val = load(split="val", **delivery)
    # A label that may be wrong for the main face must not decide when to stop, either.
    trusted = "label IS NOT NULL" + " AND num_tracks = 1" * (not clips.keep_several_faces)
    if not (count := len(select(val.rows, where=trusted))):
        raise AvshardsError("The val split has no labelled video with one face, and training needs some to stop by.")
    if count < len(val.rows):
        val = load(split="val", where=f"({settings.where or 'true'}\n) AND {trusted}", **delivery)
    return train, val


def _refuse_unfinished(cache: Cache, where: str | None) -> None:
    needed = pc.field("split").is_null() | pc.field("split").isin(["train", "val"])
    if count := len(select(cache.manifest, where=where).filter(needed & (pc.field("status") == "pending"))):
        raise AvshardsError(
            f"{cache.location} is unfinished: {count} videos are pending. Run `avshards preprocess` again, "
            "or train on the rest with --where \"status = 'ok'\"."
        )
