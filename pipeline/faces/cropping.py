"""Holding a video's last few pictures, and cutting the tracklets' crops from them as they are let go."""

from collections import deque

import numpy as np

from ...core.spool import Spool
from ..media.picture import Picture
from ..settings import PreprocessSettings
from ..shards.images import encode_image
from .framing import crop_transforms
from .tracklet import Crops, Tracklet


class HeldPictures:
    """The most recent pictures of a video, indexed by their frame numbers."""

    def __init__(self) -> None:
        self._pictures: deque[Picture] = deque()
        self._oldest_frame = 0

    @property
    def frames(self) -> range:
        """The numbers of the frames that are held."""
        return range(self._oldest_frame, self._oldest_frame + len(self._pictures))

    def __getitem__(self, frame: int) -> Picture:
        return self._pictures[frame - self._oldest_frame]

    def append(self, picture: Picture) -> None:
        self._pictures.append(picture)

    def drop_oldest(self, count: int) -> None:
        for _ in range(count):
            self._pictures.popleft()
        self._oldest_frame += count


class Cropper:
    """Cuts and encodes crops from the `held` pictures, and keeps them in `spool`."""

    def __init__(self, held: HeldPictures, settings: PreprocessSettings, frame_step_s: float, spool: Spool) -> None:
        self._held = held
        self._settings = settings
        self._frame_step_s = frame_step_s
        self._spool = spool

    def crop(self, tracklet: Tracklet, frames: range) -> None:
        """Give `tracklet` its crops of those held `frames` that lie in it, or in the gap before it."""
        in_gap = _intersection(frames, tracklet.gap_frames)
        if in_gap:
            tracklet.gap_crops.append(self._cut(tracklet, in_gap))
        in_tracklet = _intersection(frames, tracklet.frames)
        if in_tracklet:
            tracklet.crops.append(self._cut(tracklet, in_tracklet))

    def _cut(self, tracklet: Tracklet, frames: range) -> Crops:
        size = self._settings.crop_size
        path = tracklet.path(frames, self._frame_step_s)
        transforms = crop_transforms(path, self._settings)
        images = []
        for frame, transform in zip(frames, transforms, strict=True):
            rgb = self._held[frame].cut(transform, size, size, tone_map=True)
            images.append(self._spool.keep(encode_image(rgb, self._settings)))
        return Crops(
            frames,
            images,
            boxes=path.boxes.astype(np.float32),
            landmarks=path.landmarks.astype(np.float32),
            transforms=transforms.astype(np.float32),
        )


def _intersection(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
