"""From clips to one score for each video. Evaluation and prediction share it.

The model gives each clip a probability for each class. A face's clips are combined as `ScoreSettings.aggregate` says,
and a video takes the score of its most suspect face. All of it is done twice: untrimmed, and with silence trimmed.
"""

import hashlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ...core.overrides import replaced_attribute
from ..loader.settings import ClipSettings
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
    """The model's judgement of a clip. That of a face or a video names the clip that scored highest in it."""

    key: str
    track: int
    clip: int
    probabilities: np.ndarray  # [classes], real first
    embedding: np.ndarray  # [width]

    @property
    def score(self) -> float:
        """The summed probability of the fake classes."""
        fake_probability = float(self.probabilities[1:].sum())
        return min(fake_probability, 1)  # rounding can take a sum above 1

    @property
    def predicted_fake(self) -> bool:
        """Whether the likeliest class is a fake one. With several, it can be real although `score` is above a half."""
        return int(self.probabilities.argmax()) != 0


class _ClipContent(NamedTuple):
    """What tells one clip's frames and sound from any other's."""

    key: str
    track: int
    start_frame: int
    digest: bytes  # of its masks and its mel


class _ClipOutput(NamedTuple):
    probabilities: np.ndarray
    embedding: np.ndarray


def clips_to_score(record: RunRecord, settings: ScoreSettings, *, trimmed: bool) -> ClipSettings:
    """How to cut the clips that a run scores: as in its training, but from every face, with or without silence."""
    clips_per_face = 1 if settings.aggregate == "first" else settings.clips
    # The size is always given, since another cache may hold crops of another size.
    frame_size = record.clips.frame_size or record.preprocessing.crop_size
    return replace(record.clips, clips=clips_per_face, all_tracks=True, trim_silence=trimmed, frame_size=frame_size)


class Scorer:
    """Scores clips, in float32 on any device: half precision has so few values that scores would tie."""

    def __init__(self, model: Simba, device: torch.device) -> None:
        self._model = place_model(model, device)
        self._device = device
        # Trimming leaves many clips as they were, and those are not computed again.
        self._outputs: dict[_ClipContent, _ClipOutput] = {}

    def score(self, batch: Mapping[str, Any]) -> list[Scored]:
        """Score each clip of a loader's batch, in order. A key must name the same video in every batch."""
        contents = [_content_of(batch, position) for position in range(len(batch["key"]))]
        new_positions = [position for position, content in enumerate(contents) if content not in self._outputs]
        if new_positions:
            new_outputs = self._run_model(_select_clips(batch, new_positions))
            for position, output in zip(new_positions, new_outputs, strict=True):
                self._outputs[contents[position]] = output

        scored = []
        for content, clip in zip(contents, batch["clip"].tolist(), strict=True):
            output = self._outputs[content]
            scored.append(Scored(content.key, content.track, clip, output.probabilities, output.embedding))
        return scored

    def _run_model(self, batch: Mapping[str, Any]) -> list[_ClipOutput]:
        cudnn: Any = torch.backends.cudnn  # its type hints lack `conv`
        with (
            torch.no_grad(),
            replaced_attribute(cudnn, "benchmark", False),  # or cuDNN would tune itself anew for each number of clips
            replaced_attribute(cudnn.conv, "fp32_precision", "ieee"),  # TF32 would let a score depend on its batch
        ):
            outputs = self._model(*model_inputs(batch, self._device))
        probabilities = class_probabilities(outputs.fused.cpu()).numpy()
        embeddings = outputs.embedding.cpu().numpy()
        return [_ClipOutput(*of_clip) for of_clip in zip(probabilities, embeddings, strict=True)]


def score_videos(clips: Iterable[Scored], settings: ScoreSettings) -> dict[str, Scored]:
    """Combine clips into one judgement for each video, by its key.

    A video is fake if any face in it is, so it takes the face that scores highest; in a tie, the first.
    """
    videos: dict[str, Scored] = {}
    in_order = sorted(clips, key=attrgetter("key", "track", "clip"))
    for _, clips_of_face in itertools.groupby(in_order, attrgetter("key", "track")):
        face = _score_face(list(clips_of_face), settings)
        if face.key not in videos or face.score > videos[face.key].score:
            videos[face.key] = face
    return videos


def score_columns(untrimmed: Scored, trimmed: Scored) -> dict[str, float | bool | int]:
    """A video's values in `SCORE_COLUMNS`."""
    return {
        "score": untrimmed.score,
        "predicted_fake": untrimmed.predicted_fake,
        "score_trimmed": trimmed.score,
        "predicted_fake_trimmed": trimmed.predicted_fake,
        "track": untrimmed.track,
    }


def _score_face(clips: list[Scored], settings: ScoreSettings) -> Scored:
    highest = max(clips, key=attrgetter("score"))
    if settings.aggregate != "mean":  # with `first`, a face has only one clip
        return highest
    return replace(
        highest,
        probabilities=np.mean([clip.probabilities for clip in clips], axis=0),
        embedding=np.mean([clip.embedding for clip in clips], axis=0),
    )


def _select_clips(batch: Mapping[str, Any], positions: list[int]) -> Mapping[str, Any]:
    """The model's inputs for some clips of a batch. All of them need no copy."""
    if len(positions) == len(batch["key"]):
        return batch
    return {name: batch[name][positions] for name in INPUTS}


def _content_of(batch: Mapping[str, Any], position: int) -> _ClipContent:
    frame_mask = batch["frame_mask"][position].numpy()
    mel = batch["mel"][position].numpy()
    # Only the columns with sound count, since the padding after them depends on the batch.
    sound_columns = np.flatnonzero(batch["mel_mask"][position].numpy())
    digest = hashlib.sha256(frame_mask.tobytes() + sound_columns.tobytes() + mel[:, sound_columns].tobytes())
    return _ClipContent(
        key=batch["key"][position],
        track=int(batch["track"][position]),
        start_frame=int(batch["start_frame"][position]),
        digest=digest.digest(),
    )
