"""The audio encoder: convolutions in the manner of BYOL-A, self-attention, and the maximum over time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...pipeline.media.mel import N_MELS

HEADS = 8
LAYERS = 2


class AudioEncoder(nn.Module):
    def __init__(self, channels: int, width: int, feedforward: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, channels, 3, padding=1), nn.BatchNorm2d(channels))
            for inputs in (1, channels, channels)
        )
        self.steps = nn.Sequential(
            nn.Linear(channels * N_MELS // 8, width), nn.ReLU(), nn.Dropout(0.3), nn.Linear(width, width), nn.ReLU()
        )
        self.attention = nn.ModuleList(
            nn.TransformerEncoderLayer(width, HEADS, feedforward, batch_first=True) for _ in range(LAYERS)
        )

    def forward(self, mel: Tensor, mel_mask: Tensor) -> Tensor:
        """[B, width] from normalised [B, 64, C] and bool [B, C]; zero for a clip without sound."""
        mask = mel_mask[:, None, None, :]
        features = mel[:, None].masked_fill(~mask, 0).to(memory_format=torch.channels_last)
        for block in self.blocks:
            # The ReLU commutes with the maximum, and costs a quarter after it. Masked columns then read as zero.
            features = functional.max_pool2d(block(features) * mask, 2, ceil_mode=True).relu()
            mask = functional.max_pool2d(mask.float(), (1, 2), ceil_mode=True).bool()
        steps = self.steps(features.permute(0, 3, 2, 1).flatten(2))
        heard = mel_mask.any(1, keepdim=True)
        padding = ~mask[:, 0, 0] & heard  # attention over no step at all is undefined
        for layer in self.attention:
            steps = layer(steps, src_key_padding_mask=padding)
        return steps.masked_fill(padding[..., None], -torch.inf).amax(1) * heard
