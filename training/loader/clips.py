"""The clip loader: batches from one or more caches, in an order that seed and epoch alone decide."""

import functools
import hashlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pyarrow.compute as pc
import torch

from ...core.errors import AvshardsError
from ...core.settings import refuse_unknown
from ...core.storage import Location, Place
from ...pipeline.shards.cache import Cache, open_cache
from ...pipeline.shards.sample_reader import SampleReader
from .batches import Batch, VideoMemory, collate, pinned, usual_columns
from .clip_starts import Row, jittered_start, stretch_of
from .fetching import Fetcher, run_ahead
from .order import balanced_order, share_of, step_ends
from .rates import AudioFormat, choose_audio_format
from .selection import Selection, refuse_empty, select_videos
from .settings import ClipSettings, Delivery
from .sound import check_mels_can_be_made, cut_sound
from .windows import Window, cut_window, list_clips, span_of

STATE_VERSION = 1
_STATISTICS_VIDEOS = 2000
_NO_DATALOADER = (
    "A clip loader cannot run in a DataLoader, whose workers would each give every clip. It makes its own batches on "
    "its own threads: iterate over it directly, and set its `workers`."
)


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
) -> "ClipLoader":
    """Batches of clips from one cache or several, local or on S3.

    `protocol`, `where` (SQL) and `keys` each narrow `split`.
    `batch_size` is per rank; `rank` and `world_size` default to torch's process group. `train` defaults to whether
    `split` is train. `audio` is the `.audio` of the loader that a model was trained with; without it the training
    split of these caches decides. Further keywords are fields of `ClipSettings`, and override `settings`.
    """
    refuse_unknown(changes, ClipSettings)
    settings = replace(settings or ClipSettings(), **changes)
    grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
    delivery = Delivery(
        train=split == "train" if train is None else train,
        batch_size=batch_size,
        workers=workers,
        rank=(torch.distributed.get_rank() if grouped else 0) if rank is None else rank,
        world_size=(torch.distributed.get_world_size() if grouped else 1) if world_size is None else world_size,
        seed=seed,
        drop_last=drop_last,
        pin_memory=pin_memory and torch.cuda.is_available(),
    )
    caches = [open_cache(location) for location in Location.all_of(cache)]
    if not caches:
        raise AvshardsError("The list of caches is empty; give at least one.")
    choose = functools.partial(select_videos, caches, settings, protocol=protocol, where=where)
    selection = choose(split=split, train=delivery.train, keys=keys)
    refuse_empty(selection, caches, split=split, where=where)
    if audio is None:
        trained_on = selection.rows
        if not delivery.train and any(pc.any(pc.equal(c.manifest["split"], "train")).as_py() for c in caches):
            trained_on = choose(split="train", train=True).rows or trained_on
        audio = choose_audio_format(trained_on, settings.sample_rate)
    check_mels_can_be_made(selection.rows, audio)
    return ClipLoader(caches, selection, settings, audio, delivery)


class ClipLoader:
    """Made by `clip_loader`. Each pass is one epoch; in training, the next pass is the next epoch."""

    def __init__(
        self,
        caches: Sequence[Cache],
        selection: Selection,
        settings: ClipSettings,
        audio: AudioFormat,
        delivery: Delivery,
    ) -> None:
        self.rows, self.left_out, self.cache_numbers = selection.rows, selection.left_out, selection.cache_numbers
        self.settings, self.audio, self.sample_rate = settings, audio, audio.sample_rate
        self.epoch = 0
        self._delivery = delivery
        self._fetcher = Fetcher(caches, selection, delivery.workers)
        sizes = sorted({caches[number].settings.crop_size for number in np.unique(self.cache_numbers)})
        if len(sizes) > 1 and settings.frame_size is None:
            raise AvshardsError(f"The caches hold crops of {sizes[0]} and {sizes[-1]} pixels; set frame_size.")
        self.frame_size = settings.frame_size or sizes[0]
        self._ahead = 1 + -(-self._fetcher.threads // delivery.batch_size)  # batches under way
        clip_shape = (settings.frames, self.frame_size, self.frame_size, 3)
        self._memory = VideoMemory(
            (delivery.batch_size, *clip_shape), pinned=delivery.pin_memory, spares=self._ahead + 2
        )
        self._columns = usual_columns(self.rows, settings, audio)
        self._is_fake = pc.fill_null(pc.equal(self.rows["label"], "fake"), False).to_numpy()
        self._balanced = delivery.train and settings.balance
        if self._balanced and len(np.unique(self._is_fake)) < 2:
            label = self.rows["label"][0]
            raise AvshardsError(f"balance needs both classes, and all {len(self.rows)} videos are {label}.")
        self._clips = self._list_clips()
        self._total = 2 * int(np.bincount(self._is_fake).max()) if self._balanced else len(self._clips)
        self._position = 0  # clips of this epoch that all ranks together have been given
        self._resuming = self._begun = self._finished = False

    def __len__(self) -> int:
        """The steps of a whole epoch, which are the same on every rank."""
        return len(self._step_ends(0))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A state just loaded for that epoch keeps its place."""
        if not (self._resuming and epoch == self.epoch):
            self._position = 0
        self.epoch, self._begun, self._finished = epoch, False, False

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch given out. It is the same on every rank, and fits any number of them."""
        epoch, position = (self.epoch + self._delivery.train, 0) if self._finished else (self.epoch, self._position)
        place = {"seed": self._delivery.seed, "epoch": epoch, "position": position}
        return {"version": STATE_VERSION, "videos": self._fingerprint, **place}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("version") != STATE_VERSION:
            raise AvshardsError(f"The loader state has version {state.get('version')!r}, not {STATE_VERSION}.")
        if state["videos"] != self._fingerprint:
            raise AvshardsError(
                "The loader state is for other videos: the cache, its split, the filters or balance have changed."
            )
        self._delivery = replace(self._delivery, seed=state["seed"])
        self.set_epoch(state["epoch"])
        self._position, self._resuming = state["position"], True

    def __getitem__(self, index: int) -> NoReturn:
        """What a `DataLoader` calls when it is given the loader as its dataset."""
        raise AvshardsError(_NO_DATALOADER)

    def __iter__(self) -> Iterator[Batch]:
        if torch.utils.data.get_worker_info() is not None:
            raise AvshardsError(_NO_DATALOADER)
        self.set_epoch(self.epoch + (self._begun and self._delivery.train))
        return self._batches()

    def mel_statistics(self) -> tuple[float, float]:
        """The mean and deviation of the log-mel, over one clip each from up to 2,000 evenly spread videos.

        They are the same on every rank and for every seed. Without any sound they are 0 and 1.
        """
        if not self._delivery.train:
            raise AvshardsError("Mel statistics come from the training split; ask the loader of that split.")

        def sums(reader: SampleReader, row: Row) -> tuple[int, float, float]:
            stretch = stretch_of(reader, row, self.settings)
            start = jittered_start(stretch, self.settings, row["index_crc"] / 2**32)
            start_s, end_s = span_of(reader, row, self.settings, start)
            sound = cut_sound(reader, row, self.audio, stretch, start_s=start_s, end_s=end_s)
            heard = sound.mel[:, sound.mask].astype(np.float64)
            return heard.size, heard.sum(), np.square(heard).sum()

        spread = np.unique(np.linspace(0, len(self.rows) - 1, _STATISTICS_VIDEOS).round().astype(int))
        count, total, squares = np.sum(list(self._fetcher.map(sums, spread)), axis=0)
        if not count:
            return 0.0, 1.0
        variance = squares / count - (total / count) ** 2
        return float(total / count), float(np.sqrt(variance)) if variance > 1e-6 else 1.0

    def _batches(self) -> Iterator[Batch]:
        delivery, settings = self._delivery, self.settings
        order, draws = self._order()
        self._begun = True
        self._resuming = False
        process_id = os.getpid()
        ends = self._step_ends(self._position)

        def begin(pool: Executor, start: int, end: int) -> tuple[np.ndarray, torch.Tensor, list[Future[Window]]]:
            positions = list(share_of(start, end, rank=delivery.rank, world_size=delivery.world_size))
            if delivery.train and not positions:  # gradients need a clip on every rank
                positions = [delivery.rank % self._total]
            clips = self._clips[order[positions]]
            video = self._memory.take(len(positions))
            cut = functools.partial(cut_window, settings=settings, audio=self.audio)
            work = [
                functools.partial(cut, track=track, clip=clip, out=out, draw=None if draws is None else draws[position])
                for position, (_, track, clip), out in zip(positions, clips.tolist(), video.numpy(), strict=True)
            ]
            return clips[:, 0], video, self._fetcher.submit(pool, work, clips[:, 0])

        with self._fetcher.pool() as pool:
            begun = (begin(pool, *step) for step in itertools.pairwise([self._position, *ends]))
            for end, (rows, video, futures) in zip(ends, run_ahead(begun, self._ahead), strict=True):
                # Waiting for the last first wakes this thread once, not once per clip.
                windows = [future.result() for future in reversed(futures)][::-1]
                self._position = end
                batch = collate(windows, columns=self._columns, video=video) | {"row": torch.tensor(rows)}
                yield pinned(batch) if delivery.pin_memory else batch
                if os.getpid() != process_id:
                    raise AvshardsError(
                        "This pass began before the process forked, and its threads stayed in the parent. "
                        "Begin one here; `loader.load_state_dict(loader.state_dict())` first keeps the place."
                    )
        self._finished = True

    def _order(self) -> tuple[np.ndarray, np.ndarray | None]:
        """For each position of this epoch: its clip, and the draw that places it if clips are jittered."""
        if not self._delivery.train:
            return np.arange(self._total), None
        random = np.random.default_rng([self._delivery.seed, self.epoch])
        order = balanced_order(self._is_fake, random) if self._balanced else random.permutation(self._total)
        return order, random.random(self._total) if self.settings.jitter else None

    def _step_ends(self, start: int) -> list[int]:
        delivery = self._delivery
        sizes = {"batch_size": delivery.batch_size, "world_size": delivery.world_size}
        return step_ends(start, self._total, drop_last=delivery.drop_last and delivery.train, **sizes)

    def _list_clips(self) -> np.ndarray:
        """[clips, 3]: row, track and clip number."""
        numbers = np.arange(len(self.rows))
        if self._delivery.train or (self.settings.clips == 1 and not self.settings.all_tracks):
            return np.pad(numbers[:, None], ((0, 0), (0, 2)))
        found: Iterable[list[tuple[int, int]]]
        if self.settings.clips == 1:
            found = ([(track, 0) for track in range(count)] for count in self.rows["num_tracks"].to_pylist())
        else:  # how many clips fit depends on where each face is visible, which only the sample's index tells
            found = self._fetcher.map(functools.partial(list_clips, settings=self.settings), numbers)
        return np.array([(row, *clip) for row, clips in enumerate(found) for clip in clips])

    @functools.cached_property
    def _fingerprint(self) -> str:
        digest = hashlib.blake2b("\n".join(self.rows["key"].to_pylist()).encode(), digest_size=8)
        digest.update(self._clips.tobytes() + (self._is_fake.tobytes() if self._balanced else b""))
        return digest.hexdigest()
