"""From clips to one score for each video. Evaluation and prediction share it."""

import hashlib
import itertools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import pyarrow as pa
import torch

from ..loader.batches import Batch
from ..loader.settings import ClipSettings
from ..process_state import temporarily
from ..runs import RunRecord
from ..simba.device import INPUTS, model_inputs, place_model
from ..simba.model import Simba, class_probabilities
from .settings import ScoreSettings

SCORE_COLUMNS = pa.schema(
    [
        ("score", pa.float64()),
        ("predicted_fake", pa.bool_()),
        ("score_trimmed", pa.float64()),
        ("predicted_fake_trimmed", pa.bool_()),
        ("track", pa.int32()),  # the face that gave the untrimmed score
    ]
)


@dataclass(frozen=True)
class Scored:
    """A clip, or all that is taken from a face or a video."""

    key: str
    track: int
    clip: int
    probabilities: np.ndarray  # [classes], real first
    embedding: np.ndarray

    @property
    def score(self) -> float:
        """The summed probability of the fake classes."""
        return min(float(self.probabilities[1:].sum()), 1)

    @property
    def predicted_fake(self) -> bool:
        """Whether the likeliest class is a fake one. With several, it can be real although `score` is above a half."""
        return bool(self.probabilities.argmax())


def clips_to_score(record: RunRecord, settings: ScoreSettings, *, trimmed: bool) -> ClipSettings:
    count = 1 if settings.aggregate == "first" else settings.clips
    size = record.clips.frame_size or record.preprocessing.crop_size  # another cache may hold crops of another size
    return replace(record.clips, clips=count, all_tracks=True, trim_silence=trimmed, frame_size=size)


class Scorer:
    """Scores in float32 on any device: half precision has so few values that scores would tie."""

    def __init__(self, model: Simba, device: torch.device) -> None:
        self._model, self._device = place_model(model, device), device
        # Trimming leaves many clips as they were, and those are not computed again.
        self._known: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}

    @torch.no_grad()
    def score(self, batch: Batch) -> list[Scored]:
        """A key must name the same video in every batch."""
        clips = list(zip(batch["key"], batch["track"].tolist(), batch["clip"].tolist(), strict=True))
        contents = [_content(batch, position) for position in range(len(clips))]
        if new := [position for position, content in enumerate(contents) if content not in self._known]:
            part = batch if len(new) == len(clips) else {name: batch[name][new] for name in INPUTS}
            # TF32 would let a score depend on its batch, and cuDNN would tune itself anew for each number of clips.
            with (
                temporarily(torch.backends.cudnn, "benchmark", False),
                temporarily(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
            ):
                outputs = self._model(*model_inputs(part, self._device))
            arrays = class_probabilities(outputs.fused.cpu()).numpy(), outputs.embedding.cpu().numpy()
            for position, probabilities, embedding in zip(new, *arrays, strict=True):
                self._known[contents[position]] = probabilities, embedding
        return [Scored(*clip, *self._known[content]) for clip, content in zip(clips, contents, strict=True)]


def score_videos(clips: Iterable[Scored], settings: ScoreSettings) -> dict[str, Scored]:
    """By key, the face that scores highest: a video is fake if any face in it is."""
    videos: dict[str, Scored] = {}
    ordered = sorted(clips, key=attrgetter("key", "track", "clip"))
    for (key, _), group in itertools.groupby(ordered, attrgetter("key", "track")):
        own = list(group)
        face = max(own, key=attrgetter("score"))
        if settings.aggregate == "mean":
            face = replace(
                face,
                probabilities=np.mean([clip.probabilities for clip in own], axis=0),
                embedding=np.mean([clip.embedding for clip in own], axis=0),
            )
        videos[key] = max(videos.get(key, face), face, key=attrgetter("score"))
    return videos


def score_columns(untrimmed: Scored, trimmed: Scored) -> dict[str, float | bool | int]:
    values = untrimmed.score, untrimmed.predicted_fake, trimmed.score, trimmed.predicted_fake, untrimmed.track
    return dict(zip(SCORE_COLUMNS.names, values, strict=True))


def _content(batch: Batch, position: int) -> Hashable:
    """What tells one clip's frames and sound from any other's."""
    mel, mel_mask, frame_mask = (batch[name][position].numpy() for name in ("mel", "mel_mask", "frame_mask"))
    digest = hashlib.sha256(frame_mask.tobytes() + np.flatnonzero(mel_mask).tobytes() + mel[:, mel_mask].tobytes())
    return batch["key"][position], int(batch["track"][position]), int(batch["start_frame"][position]), digest.digest()
