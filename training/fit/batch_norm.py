"""Batch norm over the clips of all ranks, so that a model does not depend on how many ranks trained it.

Each layer adds up its channels' moments over the ranks in the forward pass, and two sums of the gradient in the
backward pass. torch's own `SyncBatchNorm` does the same, but makes the host wait for the GPU in every layer, cannot be
compiled, and refuses CPUs. This one is plain arithmetic and two all-reduces, which the compiler fuses with the
layers around it.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm


def sync_batch_norm(model: nn.Module) -> None:
    """Replace each batch norm of `model` in place. Its weights keep their names and values."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, _BatchNorm):
                synced = SyncedBatchNorm(layer.num_features, layer.eps, layer.momentum)
                synced.load_state_dict(layer.state_dict(), assign=True)
                parent.add_module(name, synced)


class SyncedBatchNorm(_BatchNorm):
    """Batch norm with the statistics of all ranks' clips.

    In training, every rank must call it, each with at least one clip. In evaluation it is ordinary batch norm.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def forward(self, features: Tensor) -> Tensor:
        """Normalise [B, channels, ...]."""
        if not self.training:
            return super().forward(features)
        with torch.no_grad():
            count, mean, variance = _moments_over_ranks(features)
            self.running_mean.lerp_(mean, self.momentum)
            unbiased_variance = variance * count / (count - 1)
            self.running_var.lerp_(unbiased_variance, self.momentum)
            self.num_batches_tracked += 1
            inverse_deviation = torch.rsqrt(variance + self.eps)
        return _Normalise.apply(features, self.weight, self.bias, mean, inverse_deviation, count)

    def _check_input_dim(self, features: Tensor) -> None:
        """Any number of axes may follow the channels."""


class _Normalise(torch.autograd.Function):
    """Normalises by the whole batch's moments, and carries the gradient through them to every rank's clips."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse_deviation: Tensor, count: Tensor
    ) -> Tensor:
        ctx.save_for_backward(features, weight, mean, inverse_deviation, count)
        centred = features - _per_channel(mean, features)
        scaled = centred * _per_channel(weight * inverse_deviation, features)
        shifted = scaled + _per_channel(bias, features)
        # Compiled by torch 2.11, a result that `.to` hands back unchanged gets a gradient of zero.
        return shifted if shifted.dtype == features.dtype else shifted.to(features.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, mean, inverse_deviation, count = ctx.saved_tensors
        axes = _pooled_axes(features)
        centred = features - _per_channel(mean, features)
        # These two stay this rank's own, since DistributedDataParallel averages the gradients of weights itself.
        bias_gradient = gradient.sum(axes, dtype=torch.float32)
        weight_gradient = (gradient * centred).sum(axes) * inverse_deviation

        # Each value also moves the mean and the variance, and through them the result on every rank.
        totals = torch.stack([bias_gradient, weight_gradient])
        distributed.all_reduce(totals)
        total_bias_gradient, total_weight_gradient = totals
        through_mean = _per_channel(total_bias_gradient / count, features)
        through_variance = centred * _per_channel(total_weight_gradient / count * inverse_deviation, features)
        gain = _per_channel(weight * inverse_deviation, features)
        features_gradient = (gradient - through_mean - through_variance) * gain
        return features_gradient.to(features.dtype), weight_gradient, bias_gradient, None, None, None


def _moments_over_ranks(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each channel, over all ranks: the number of values, their mean and their variance. All are float32."""
    own_variance, own_mean = torch.var_mean(features.float(), _pooled_axes(features), correction=0)
    own_count = features.numel() // features.shape[1]
    # In float64, since the variance comes back as a small difference of two large numbers.
    own_mean = own_mean.double()
    own_mean_square = own_variance + own_mean.square()
    totals = own_count * torch.stack([torch.ones_like(own_mean), own_mean, own_mean_square])
    distributed.all_reduce(totals)
    count, total, total_of_squares = totals
    mean = total / count
    variance = (total_of_squares / count - mean.square()).clamp(min=0)
    return count.float(), mean.float(), variance.float()


def _pooled_axes(features: Tensor) -> list[int]:
    """All axes but that of the channels."""
    return [0, *range(2, features.ndim)]


def _per_channel(values: Tensor, features: Tensor) -> Tensor:
    """Shape `values` [channels] to broadcast over `features` [B, channels, ...]."""
    trailing_axes = [1] * (features.ndim - 2)
    return values.reshape(-1, *trailing_axes)
