"""The convolutions of R(2+1)D, each over space alone or time alone.

Such a convolution is really two-dimensional, and on a CPU oneDNN has faster code for those. So there it runs over a
view of the channels-last clip. Over space, every frame is an image. Over time, every clip is an image with a row for
each frame and a column for each pixel.
"""

from torch import Tensor, nn
from torch.nn import functional


class FactoredConv(nn.Conv3d):
    """A 3-D convolution without bias, whose kernel has length 1 either in time or in space."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        time_kernel: int = 1,
        space_kernel: int = 1,
        time_stride: int = 1,
        space_stride: int = 1,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size=(time_kernel, space_kernel, space_kernel),
            stride=(time_stride, space_stride, space_stride),
            padding=(time_kernel // 2, space_kernel // 2, space_kernel // 2),
            bias=False,
        )

    def reset_parameters(self) -> None:
        """Draw the weights as torchvision's video models do."""
        nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, features: Tensor) -> Tensor:
        """Convolve [B, C, T, H, W] to [B, C', T', H', W']."""
        if features.device.type != "cpu":
            return super().forward(features)
        time_kernel, _, _ = self.kernel_size
        clips = features.permute(0, 2, 3, 4, 1)  # [B, T, H, W, C], as it lies in memory
        convolved = self._over_space(clips) if time_kernel == 1 else self._over_time(clips)
        return convolved.permute(0, 4, 1, 2, 3)

    def _over_space(self, clips: Tensor) -> Tensor:
        time_stride, space_stride, _ = self.stride
        _, space_kernel, _ = self.kernel_size
        if time_stride > 1:
            clips = clips[:, ::time_stride]
        num_clips, num_frames = clips.shape[:2]
        images = clips.flatten(0, 1)  # [B * T, H, W, C]
        convolved = _convolve_images(images, self.weight.squeeze(2), stride=space_stride, padding=space_kernel // 2)
        return convolved.unflatten(0, (num_clips, num_frames))

    def _over_time(self, clips: Tensor) -> Tensor:
        time_stride, _, _ = self.stride
        time_kernel, _, _ = self.kernel_size
        height, width = clips.shape[2:4]
        images = clips.flatten(2, 3)  # [B, T, H * W, C]
        convolved = _convolve_images(
            images, self.weight.squeeze(4), stride=(time_stride, 1), padding=(time_kernel // 2, 0)
        )
        return convolved.unflatten(2, (height, width))


def _convolve_images(
    images: Tensor, weight: Tensor, *, stride: int | tuple[int, int], padding: int | tuple[int, int]
) -> Tensor:
    """Convolve [N, H, W, C] to [N, H', W', C']."""
    convolved = functional.conv2d(images.permute(0, 3, 1, 2), weight, stride=stride, padding=padding)
    return convolved.permute(0, 2, 3, 1)
