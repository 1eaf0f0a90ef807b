"""SIMBA as a whole: the two encoders, their fusion and the three heads.

Each encoder turns its half of a clip into an embedding, on which a head of its own says whether that half is fake.
The two embeddings are also joined, and the fused head judges the clip from both. Scores come from the fused head.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .audio import AudioEncoder
from .video import R2Plus1D

# The RGB statistics that the Kinetics weights were trained with, for pixels from 0 to 1.
KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
KINETICS_DEVIATION = (0.22803, 0.22145, 0.216989)


@dataclass(frozen=True, kw_only=True)
class Dimensions:
    """The widths and depths of one size of the model."""

    video_widths: tuple[int, ...]  # the channels of each stage of the video encoder
    video_blocks: int  # residual blocks in each stage
    audio_channels: int  # of each convolution of the audio encoder
    feedforward: int  # the inner width of its attention layers
    width: int  # of the video, audio and fused embeddings


SIZES = {
    "full": Dimensions(
        video_widths=(64, 128, 256, 512), video_blocks=2, audio_channels=64, feedforward=2048, width=256
    ),
    "small": Dimensions(video_widths=(8, 16, 32), video_blocks=1, audio_channels=8, feedforward=64, width=32),
}


class Outputs(NamedTuple):
    """What the model says about a batch of clips."""

    video: Tensor  # logits [B]
    audio: Tensor  # logits [B]
    fused: Tensor  # logits [B, 1], or [B, classes] with real first
    embedding: Tensor  # [B, width]: what the fused head reads


class Simba(nn.Module):
    """The audio-video deepfake detector. It takes the loader's tensors as they are, and normalises them itself."""

    # Each holds a mean and a deviation. They are not part of the saved weights.
    mel_statistics: Tensor
    pixel_statistics: Tensor

    def __init__(
        self, size: str = "full", *, classes: int | None = None, mel_mean: float = 0, mel_deviation: float = 1
    ) -> None:
        """
        Args:
            size: `full` is the paper's model, and `small` a narrow and shallow one for CPUs.
            classes: How many classes the fused head tells apart, the real one included. None makes it binary.
            mel_mean: The mean of the training split's log-mels.
            mel_deviation: Their standard deviation.
        """
        super().__init__()
        self.size = size
        dimensions = SIZES[size]
        width = dimensions.width

        self.video = R2Plus1D(dimensions.video_widths, dimensions.video_blocks)
        self.projection = nn.Linear(dimensions.video_widths[-1], width)
        self.audio = AudioEncoder(dimensions.audio_channels, width, dimensions.feedforward)
        self.fusion = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.video_head = nn.Linear(width, 1)
        self.audio_head = nn.Linear(width, 1)
        self.fused_head = nn.Linear(width, classes or 1)

        pixel_statistics = 255 * torch.tensor([KINETICS_MEAN, KINETICS_DEVIATION])
        self.register_buffer("pixel_statistics", pixel_statistics, persistent=False)
        self.register_buffer("mel_statistics", torch.tensor([mel_mean, mel_deviation]), persistent=False)

    def forward(self, video: Tensor, frame_mask: Tensor | None, mel: Tensor, mel_mask: Tensor) -> Outputs:
        """Judge a batch of clips.

        Args:
            video: RGB frames, uint8 [B, T, H, W, 3].
            frame_mask: Which frames are not padding, bool [B, T]; None where nothing is padded.
            mel: Log-mels, [B, 64, columns].
            mel_mask: Which columns hold sound, bool [B, columns].

        Returns:
            The logits of the three heads, and the fused embedding.
        """
        pixels = _normalise(video, self.pixel_statistics).permute(0, 4, 1, 2, 3)  # [B, 3, T, H, W]
        video_embedding = self.projection(self.video(pixels, frame_mask))
        audio_embedding = self.audio(_normalise(mel, self.mel_statistics), mel_mask)
        fused_embedding = self.fusion(torch.cat([video_embedding, audio_embedding], dim=1))
        return Outputs(
            video=self.video_head(video_embedding).squeeze(1),
            audio=self.audio_head(audio_embedding).squeeze(1),
            fused=self.fused_head(fused_embedding),
            embedding=fused_embedding,
        )


def is_binary(fused: Tensor) -> bool:
    """Whether these logits of the fused head are those of the binary variant."""
    return fused.shape[1] == 1


def class_probabilities(fused: Tensor) -> Tensor:
    """Turn the fused head's logits, of either variant, into probabilities.

    Returns:
        Float64 [B, classes], with real first. In float32, confident scores would tie at 1.
    """
    logits = fused.double()
    if is_binary(fused):
        real_logits = torch.zeros_like(logits)  # with which the softmax equals the sigmoid
        logits = torch.cat([real_logits, logits], dim=1)
    return logits.softmax(dim=1)


def _normalise(values: Tensor, statistics: Tensor) -> Tensor:
    mean, deviation = statistics
    return (values - mean) / deviation
