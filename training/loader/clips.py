"""The clip loader: batches from one or more caches, in an order that seed and epoch alone decide.

`clip_loader` chooses the videos (`selection.py`) and the model's sample rate (`rates.py`). The `ClipLoader` that it
makes has three parts. Its `Sampler` says which clips this rank gets at each step of an epoch. Its `BatchReader` turns
those steps into batches, on threads that work a few steps ahead. Its `Position` says how far the epoch has come, by the
batches that were given out and not those that were read ahead, and is what a checkpoint saves.
"""

import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import torch

from ...core.arrays import equals
from ...core.errors import AvshardsError
from ...core.settings import refuse_unknown
from ...core.storage import Location, Place
from ...manifests.schema import Split
from ...pipeline.shards.cache import Cache, open_cache
from .batch_reader import BatchReader
from .batches import Batch
from .fetching import Fetcher
from .mel_statistics import measure_mels
from .order import Sampler
from .position import Phase, Position
from .rates import AudioFormat, choose_audio_format
from .selection import Selection, refuse_empty, select_videos
from .settings import ClipSettings, Delivery
from .sound import check_mels_can_be_made
from .windows import list_clips

STATE_VERSION = 1
_NO_DATALOADER = (
    "A clip loader cannot run in a DataLoader, whose workers would each give every clip. It makes its own batches on "
    "its own threads: iterate over it directly, and set its `workers`."
)
_FORKED_DURING_PASS = (
    "This pass began before the process forked, and its threads stayed in the parent. "
    "Begin one here; `loader.load_state_dict(loader.state_dict())` first keeps the place."
)


class ClipLoader:
    """An iterable of batches, made by `clip_loader`. Each pass is one epoch; in training, the next pass is the next.

    Attributes:
        rows: The manifest's rows of the videos that it reads. A batch's `row` counts in this table.
        cache_numbers: int [rows], which of the caches holds each.
        left_out: How many of the chosen videos it does not read, by reason.
        settings: How clips are cut.
        audio: What its mels mean. Keep it with the model.
        frame_size: The side of its frames, in pixels.
    """

    def __init__(
        self,
        caches: Sequence[Cache],
        selection: Selection,
        settings: ClipSettings,
        audio: AudioFormat,
        delivery: Delivery,
    ) -> None:
        self.rows = selection.rows
        self.cache_numbers = selection.cache_numbers
        self.left_out = selection.left_out
        self.settings = settings
        self.audio = audio
        self.frame_size = settings.frame_size or _common_crop_size(caches, selection)

        self._delivery = delivery
        self._fetcher = Fetcher(caches, selection, delivery.workers)
        self._sampler = Sampler(self.rows, self._list_clips(), settings, train=delivery.train)
        self._batch_reader = BatchReader(self._fetcher, self.rows, settings, audio, delivery, self.frame_size)
        self._position = Position()

    @property
    def sample_rate(self) -> int | None:
        """The rate of its mels and waveforms in Hz; None where each video keeps its own."""
        return self.audio.sample_rate

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass, or the one that was chosen for the next."""
        return self._position.epoch

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return self._sampler.num_steps(self._delivery)

    def __iter__(self) -> Iterator[Batch]:
        if torch.utils.data.get_worker_info() is not None:
            raise AvshardsError(_NO_DATALOADER)
        self._position = self._position.for_next_pass(train=self._delivery.train)
        return self._run_pass()

    def __getitem__(self, index: int) -> NoReturn:
        """Refuse a `DataLoader`, which calls this when it is given the loader as its dataset."""
        raise AvshardsError(_NO_DATALOADER)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A state just loaded for that epoch keeps its place."""
        self._position = self._position.in_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch given out, ready for JSON. It is the same on every rank."""
        position = self._position.for_resuming(train=self._delivery.train)
        return {
            "version": STATE_VERSION,
            "videos": self._sampler.fingerprint,
            "seed": self._delivery.seed,
            "epoch": position.epoch,
            "position": position.clips_given,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved place, with the seed that was saved.

        Args:
            state: From `state_dict`, of a loader with any number of ranks and any batch size.

        Raises:
            AvshardsError: The state is of another version, or for other videos.
        """
        if state.get("version") != STATE_VERSION:
            raise AvshardsError(f"The loader state has version {state.get('version')!r}, not {STATE_VERSION}.")
        if state["videos"] != self._sampler.fingerprint:
            raise AvshardsError(
                "The loader state is for other videos: the cache, its split, the filters or balance have changed."
            )
        self._delivery = replace(self._delivery, seed=state["seed"])
        self._position = Position(epoch=state["epoch"], clips_given=state["position"])

    def mel_statistics(self) -> tuple[float, float]:
        """Measure the log-mel, over one clip each from up to 2,000 evenly spread videos.

        Returns:
            Its mean and standard deviation, the same on every rank and for every seed. Without any sound, 0 and 1.

        Raises:
            AvshardsError: This loader is not for training.
        """
        if not self._delivery.train:
            raise AvshardsError("Mel statistics come from the training split; ask the loader of that split.")
        return measure_mels(self._fetcher, len(self.rows), self.settings, self.audio)

    def _run_pass(self) -> Iterator[Batch]:
        """Yield the batches from the position to the end of its epoch. Nothing happens until the first is asked for."""
        position = self._position
        position.phase = Phase.UNDER_WAY
        steps = self._sampler.steps(self._delivery, epoch=position.epoch, start=position.clips_given)
        process_id = os.getpid()
        with closing(self._batch_reader.read(steps)) as batches:
            for step, batch in batches:
                position.clips_given = step.end
                yield batch
                if os.getpid() != process_id:
                    raise AvshardsError(_FORKED_DURING_PASS)
        position.phase = Phase.FINISHED

    def _list_clips(self) -> np.ndarray:
        """All that an epoch draws from, as int64 [clips, 3]: the row, track and clip number of each."""
        num_videos = len(self.rows)
        main_clip_only = self.settings.clips == 1 and not self.settings.all_tracks
        if self._delivery.train or main_clip_only:
            zeros = np.zeros(num_videos, np.int64)
            return np.column_stack([np.arange(num_videos), zeros, zeros])

        if self.settings.clips == 1:
            track_counts = self.rows["num_tracks"].to_pylist()
            clips = [(row, track, 0) for row, count in enumerate(track_counts) for track in range(count)]
            return np.array(clips, np.int64)

        # How many clips fit depends on where each face is visible, which only the sample's index tells.
        by_video = self._fetcher.map(functools.partial(list_clips, settings=self.settings), np.arange(num_videos))
        clips = [(row, track, clip) for row, of_video in enumerate(by_video) for track, clip in of_video]
        return np.array(clips, np.int64)


def clip_loader(
    cache: Place | Sequence[Place],
    *,
    split: str | None = None,
    batch_size: int = 16,
    workers: int = 4,
    protocol: str = "standard",
    where: str | None = None,
    keys: Collection[str] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    seed: int = 0,
    train: bool | None = None,
    drop_last: bool = False,
    pin_memory: bool = False,
    audio: AudioFormat | None = None,
    settings: ClipSettings | None = None,
    **changes: Any,
) -> ClipLoader:
    """Make a loader of batches of clips, from one cache or several.

    Args:
        cache: A folder, an `s3://` address, or a list of them.
        split: train, val or test. By default every video.
        batch_size: Clips per rank and step.
        workers: The cores that decode, per rank.
        protocol: Narrows the split to the videos of a protocol.
        where: Narrows it by an SQL condition on the manifest's columns.
        keys: Narrows it to these videos.
        rank: This process's number. By default that in torch's process group, or 0.
        world_size: The number of ranks. By default that of torch's process group, or 1.
        seed: Decides the order and the jitter, together with the epoch.
        train: Shuffle, jitter, and leave out videos whose label may be wrong. By default, whether `split` is train.
        drop_last: In training, skip an epoch's last step if it is not full.
        pin_memory: Where there is a GPU, give batches in page-locked memory, which it copies faster.
        audio: The `.audio` of the loader that a model was trained with. By default the training split decides.
        settings: How clips are cut.
        **changes: Fields of `ClipSettings`, which override `settings`.

    Returns:
        An iterable that gives one `Batch` for each step.

    Raises:
        AvshardsError: A setting is wrong, a cache cannot be opened, or no video is left to load.
    """
    refuse_unknown(changes, ClipSettings)
    settings = replace(settings or ClipSettings(), **changes)
    if train is None:
        train = split == Split.TRAIN
    if rank is None:
        rank = torch.distributed.get_rank() if _in_process_group() else 0
    if world_size is None:
        world_size = torch.distributed.get_world_size() if _in_process_group() else 1
    delivery = Delivery(
        train=train,
        batch_size=batch_size,
        workers=workers,
        rank=rank,
        world_size=world_size,
        seed=seed,
        drop_last=drop_last,
        pin_memory=pin_memory and torch.cuda.is_available(),
    )

    caches = [open_cache(location) for location in Location.all_of(cache)]
    if not caches:
        raise AvshardsError("The list of caches is empty; give at least one.")
    selection = select_videos(caches, settings, split=split, protocol=protocol, where=where, train=train, keys=keys)
    refuse_empty(selection, caches, split=split, where=where)

    if audio is None:
        training_rows = selection.rows if train else _training_rows(caches, settings, protocol=protocol, where=where)
        if training_rows is None or len(training_rows) == 0:  # with nothing to train on, these videos decide
            training_rows = selection.rows
        audio = choose_audio_format(training_rows, settings.sample_rate)
    check_mels_can_be_made(selection.rows, audio)
    return ClipLoader(caches, selection, settings, audio, delivery)


def _in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _training_rows(
    caches: Sequence[Cache], settings: ClipSettings, *, protocol: str, where: str | None
) -> pa.Table | None:
    """The videos that a model would be trained on, whose sample rates decide its own. None without a train split."""
    if not any(equals(cache.manifest["split"], Split.TRAIN).any() for cache in caches):
        return None
    return select_videos(caches, settings, split=Split.TRAIN.value, protocol=protocol, where=where, train=True).rows


def _common_crop_size(caches: Sequence[Cache], selection: Selection) -> int:
    """The side of the selected videos' stored frames, which must agree where they are not resized."""
    sizes = {caches[number].settings.crop_size for number in np.unique(selection.cache_numbers)}
    if len(sizes) > 1:
        raise AvshardsError(f"The caches hold crops of {min(sizes)} and {max(sizes)} pixels; set frame_size.")
    return sizes.pop()
