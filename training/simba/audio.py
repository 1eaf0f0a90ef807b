"""The audio encoder: convolutions in the manner of BYOL-A, self-attention, and the maximum over time.

Three convolution blocks each halve the log-mel in frequency and in time. Each column that remains becomes one time
step of the self-attention layers. A mask follows the columns through every layer, so padding changes no result.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...pipeline.media.mel import N_MELS

ATTENTION_HEADS = 8
ATTENTION_LAYERS = 2
# BYOL-A's rate, between the two linear layers that follow the convolutions.
_DROPOUT = 0.3
# The mel bands that are left after three poolings by two.
_POOLED_BANDS = N_MELS // 8


class AudioEncoder(nn.Module):
    """Turns a clip's log-mel into one embedding."""

    def __init__(self, channels: int, width: int, feedforward: int) -> None:
        """
        Args:
            channels: The channels of each convolution.
            width: The length of each time step's vector, and of the embedding.
            feedforward: The inner width of the attention layers.
        """
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(in_channels, channels, kernel_size=3, padding=1), nn.BatchNorm2d(channels))
            for in_channels in (1, channels, channels)
        )
        self.steps = nn.Sequential(
            nn.Linear(channels * _POOLED_BANDS, width),
            nn.ReLU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(width, width),
            nn.ReLU(),
        )
        self.attention = nn.ModuleList(
            nn.TransformerEncoderLayer(width, ATTENTION_HEADS, feedforward, batch_first=True)
            for _ in range(ATTENTION_LAYERS)
        )

    def forward(self, mel: Tensor, mel_mask: Tensor) -> Tensor:
        """Embed a batch of log-mels.

        Args:
            mel: The normalised log-mels, [B, 64, columns].
            mel_mask: Which columns hold sound, bool [B, columns].

        Returns:
            The embeddings, [B, width]. That of a clip without sound is zero.
        """
        features, step_mask = self._convolve(mel, mel_mask)
        by_step = features.permute(0, 3, 2, 1).flatten(2)  # [B, steps, bands * channels]
        steps = self.steps(by_step)

        has_sound = mel_mask.any(dim=1, keepdim=True)
        # Attention over no step at all is undefined, so a clip without sound stays unmasked and is zeroed at the end.
        is_padding = ~step_mask & has_sound
        for layer in self.attention:
            steps = layer(steps, src_key_padding_mask=is_padding)
        embeddings = steps.masked_fill(is_padding[..., None], -torch.inf).amax(dim=1)
        return embeddings * has_sound

    def _convolve(self, mel: Tensor, mel_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Run the blocks. Returns features [B, channels, bands, steps], and which steps hold sound, bool [B, steps]."""
        mask = mel_mask[:, None, None, :]
        features = mel[:, None].masked_fill(~mask, 0)
        features = features.to(memory_format=torch.channels_last)
        for block in self.blocks:
            features = block(features) * mask
            # The ReLU commutes with the maximum, and costs a quarter after it. Masked columns then read as zero.
            features = functional.max_pool2d(features, kernel_size=2, ceil_mode=True).relu()
            mask = functional.max_pool2d(mask.float(), kernel_size=(1, 2), ceil_mode=True).bool()
        return features, mask.flatten(1)
