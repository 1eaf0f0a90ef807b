"""MTCNN's three networks, from the weights in facenet-pytorch's wheel.

Importing that package loads torchvision and torch's compiler, which would cost every worker 170 MB and 1.6 s. So only
its weight files are read, and the layers are applied here, under the names that they have in those files.
"""

import importlib.metadata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from ...core.weights import read_tensors


@dataclass(frozen=True)
class _Architecture:
    pool_sides: tuple[int | None, ...]  # of the max pooling after each convolution; None where there is none
    has_dense_layer: bool  # after the convolutions; without one, the network slides over an image of any size
    heads: tuple[str, ...]  # the layers that give the two classes, the box's shifts and the landmarks


_ARCHITECTURES = {
    "pnet": _Architecture(pool_sides=(2, None, None), has_dense_layer=False, heads=("conv4_1", "conv4_2")),
    "rnet": _Architecture(pool_sides=(3, 3, None), has_dense_layer=True, heads=("dense5_1", "dense5_2")),
    "onet": _Architecture(pool_sides=(3, 3, 2, None), has_dense_layer=True, heads=("dense6_1", "dense6_2", "dense6_3")),
}


class Network:
    """P-Net, R-Net or O-Net, on a torch device."""

    def __init__(self, name: Literal["pnet", "rnet", "onet"], device: str) -> None:
        self._architecture = _ARCHITECTURES[name]
        self._device = device
        self._weights = _load_weights(name, device)

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """Judge whether each image is a face, and where in it the face lies.

        Args:
            images: uint8 RGB [N, H, W, 3]. R-Net takes a side of 24, O-Net of 48, and P-Net any size.

        Returns:
            The scores [N], the shifts [N, 4] that take the image's corners to the face's box and, from O-Net, the
            landmarks [N, 10] as five x and then five y. Lengths are in sides of the image. P-Net gives its two results
            for each of its cells, along two further axes.
        """
        # As the networks were trained: about -1 to 1.
        scaled = (images - np.float32(127.5)) * np.float32(1 / 128)
        features = self._features(torch.from_numpy(scaled).to(self._device).permute(0, 3, 1, 2))
        logits, *geometry = (self._layer(head, features) for head in self._architecture.heads)
        # The softmax of two classes, of which the second is the face.
        scores = torch.sigmoid(logits[:, 1] - logits[:, 0])
        return [output.cpu().numpy() for output in (scores, *geometry)]

    def _features(self, values: torch.Tensor) -> torch.Tensor:
        """Apply all the layers before the heads."""
        pool_sides = self._architecture.pool_sides
        for number, pool_side in enumerate(pool_sides, 1):
            values = self._layer(f"conv{number}", values)
            values = functional.prelu(values, self._weights[f"prelu{number}.weight"])
            if pool_side is not None:
                values = functional.max_pool2d(values, pool_side, stride=2, ceil_mode=True)
        if self._architecture.has_dense_layer:
            number = len(pool_sides) + 1
            # The weights expect their input ordered by column, then row, then channel.
            values = self._layer(f"dense{number}", values.permute(0, 3, 2, 1).flatten(1))
            values = functional.prelu(values, self._weights[f"prelu{number}.weight"])
        return values

    def _layer(self, name: str, values: torch.Tensor) -> torch.Tensor:
        apply = functional.conv2d if name.startswith("conv") else functional.linear
        return apply(values, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])


def _load_weights(name: str, device: str) -> dict[str, torch.Tensor]:
    file = importlib.metadata.distribution("facenet-pytorch").locate_file(f"facenet_pytorch/data/{name}.pt")
    weights = {}
    for key, stored in read_tensors(Path(str(file)).read_bytes()).items():
        weights[key] = stored.to(device)
        if stored.ndim == 4:
            # A convolution's kernel is laid out like the images, whose channels come last.
            weights[key] = weights[key].contiguous(memory_format=torch.channels_last)
    return weights
