"""The video encoder: R(2+1)D, with a mask for padded frames.

R(2+1)D is a ResNet in which each 3-D convolution is factored into one over space and one over time. Only the second
mixes frames, so padded frames are set to zero before it. They then look like the ends of a clip, and change no result.

The parameters have the names of torchvision's `r2plus1d_18`, which is why some layers stand in numbered containers.
"""

import itertools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .convolution import FactoredConv

# The published inner widths (45, 230, 460, 921) suit neither tensor cores nor vector units, so they are rounded up.
# The added channels start at zero and get no gradient: they stay zero and change no result.
ALIGNMENT = 8
# The published stem has 45 inner channels for 64 outputs. A narrower one keeps the ratio.
_STEM_INNER_CHANNELS = 45
_STEM_OUT_CHANNELS = 64


class Conv2Plus1D(nn.Sequential):
    """A convolution over space, batch norm, ReLU, and a convolution over time."""

    _TIME_CONVOLUTION = 3  # its position among the layers

    def __init__(
        self,
        in_channels: int,
        inner_channels: int,
        out_channels: int,
        *,
        space_kernel: int = 3,
        time_stride: int = 1,
        space_stride: int = 1,
    ) -> None:
        aligned_channels = _aligned(inner_channels)
        over_space = FactoredConv(in_channels, aligned_channels, space_kernel=space_kernel, space_stride=space_stride)
        over_time = FactoredConv(aligned_channels, out_channels, time_kernel=3, time_stride=time_stride)
        with torch.no_grad():
            over_space.weight[inner_channels:] = 0
            over_time.weight[:, inner_channels:] = 0
        super().__init__(over_space, nn.BatchNorm3d(aligned_channels), nn.ReLU(inplace=True), over_time)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Convolve [B, C, T, H, W]. `mask` is bool [B, 1, T, 1, 1] and false for padded frames, if there are any."""
        for position, layer in enumerate(self):
            if position == self._TIME_CONVOLUTION:
                features = _zero_padded_frames(features, mask)
            features = layer(features)
        return features


class ResidualBlock(nn.Module):
    """Two factored convolutions and a shortcut. With a `stride` of 2 it halves both time and space."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        # This width gives the factored convolution as many weights as a 3×3×3 one would have.
        inner_channels = (in_channels * out_channels * 3 * 3 * 3) // (in_channels * 3 * 3 + out_channels * 3)
        first = Conv2Plus1D(in_channels, inner_channels, out_channels, time_stride=stride, space_stride=stride)
        second = Conv2Plus1D(out_channels, inner_channels, out_channels)
        self.conv1 = nn.ModuleList([first, nn.BatchNorm3d(out_channels)])
        self.conv2 = nn.ModuleList([second, nn.BatchNorm3d(out_channels)])
        self.downsample = None
        if stride > 1:
            projection = FactoredConv(in_channels, out_channels, time_stride=stride, space_stride=stride)
            self.downsample = nn.Sequential(projection, nn.BatchNorm3d(out_channels))

    def forward(self, features: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Return the block's features, and the mask that fits their number of frames."""
        first_convolution, first_norm = self.conv1
        second_convolution, second_norm = self.conv2
        hidden = first_norm(first_convolution(features, mask)).relu_()

        shortcut = features
        if self.downsample is not None:
            shortcut = self.downsample(_zero_padded_frames(features, mask))
            mask = _halve_in_time(mask)

        residual = second_norm(second_convolution(hidden, mask))
        return residual.add_(shortcut).relu_(), mask


class R2Plus1D(nn.Module):
    """Turns a clip's frames into one vector of features."""

    def __init__(self, widths: Sequence[int], blocks_per_stage: int) -> None:
        """`widths` holds the channels of each stage. Every stage but the first halves time and space."""
        super().__init__()
        stem_width = widths[0]
        stem_inner_channels = stem_width * _STEM_INNER_CHANNELS // _STEM_OUT_CHANNELS
        self.stem = Conv2Plus1D(3, stem_inner_channels, stem_width, space_kernel=7, space_stride=2)
        self.stem.append(nn.BatchNorm3d(stem_width))
        self.stem.append(nn.ReLU(inplace=True))

        self._blocks: list[ResidualBlock] = []
        for stage, (in_channels, out_channels) in enumerate(itertools.pairwise([stem_width, *widths]), start=1):
            blocks = [ResidualBlock(in_channels, out_channels, stride=1 if stage == 1 else 2)]
            blocks += [ResidualBlock(out_channels, out_channels, stride=1) for _ in range(blocks_per_stage - 1)]
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))
            self._blocks += blocks

    def forward(self, video: Tensor, frame_mask: Tensor | None = None) -> Tensor:
        """Encode a batch of clips.

        Args:
            video: The normalised frames, [B, 3, T, H, W].
            frame_mask: Which frames are not padding, bool [B, T]; None where nothing is padded.

        Returns:
            The last stage's features, averaged over space and over the frames that are not padding: float32 [B, width].
        """
        mask = None if frame_mask is None else frame_mask[:, None, :, None, None]
        features = self.stem(video, mask)
        for block in self._blocks:
            features, mask = block(features, mask)

        by_frame = features.mean(dim=(3, 4), dtype=torch.float32)  # [B, width, T']
        if mask is None:
            return by_frame.mean(dim=2)
        is_kept = mask.flatten(2)  # [B, 1, T']
        num_kept = is_kept.sum(dim=2).clamp(min=1)
        return (by_frame * is_kept).sum(dim=2) / num_kept

    @torch.no_grad()
    def load_torchvision(self, weights: Mapping[str, Tensor]) -> None:
        """Copy in the state of torchvision's model, whose inner widths are not rounded up.

        Raises:
            KeyError: `weights` lacks one of this model's tensors.
            ValueError: One of them has another shape.
        """
        for name, own in self.state_dict().items():
            if name.endswith("num_batches_tracked"):  # older files lack these counters, which nothing reads
                continue
            given = weights[name]
            if not _fits(given.shape, own.shape):
                raise ValueError(f"{name} has the shape {list(given.shape)}")
            published_channels = tuple(slice(length) for length in given.shape)
            own[published_channels] = given


def _zero_padded_frames(features: Tensor, mask: Tensor | None) -> Tensor:
    return features if mask is None else features * mask


def _halve_in_time(mask: Tensor | None) -> Tensor | None:
    """The mask after a stride of 2, where a frame is padding only if both of its sources are."""
    if mask is None:
        return None
    return functional.max_pool3d(mask.float(), kernel_size=(2, 1, 1), ceil_mode=True).bool()


def _fits(given: torch.Size, own: torch.Size) -> bool:
    """Whether two shapes of a weight differ in nothing but the rounding of their channels."""
    has_same_kernel = given[2:] == own[2:]
    return has_same_kernel and [_aligned(length) for length in given] == [_aligned(length) for length in own]


def _aligned(channels: int) -> int:
    """`channels`, rounded up to a multiple of `ALIGNMENT`."""
    return (channels + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
