"""MTCNN's three networks, from the weights in facenet-pytorch's wheel.

Importing that package loads torchvision and torch's compiler, which would cost every worker 170 MB and 1.6 s.
"""

import importlib.metadata
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from ...core.weights import read_tensors

# The side of the pooling after each convolution.
_POOLS = {"pnet": (2, None, None), "rnet": (3, 3, None), "onet": (3, 3, 2, None)}


class Network:
    def __init__(self, name: Literal["pnet", "rnet", "onet"], device: str) -> None:
        file = importlib.metadata.distribution("facenet-pytorch").locate_file(f"facenet_pytorch/data/{name}.pt")
        stored = {key: value.to(device) for key, value in read_tensors(Path(str(file)).read_bytes()).items()}
        self._weights = {
            key: value.contiguous(memory_format=torch.channels_last) if value.ndim == 4 else value
            for key, value in stored.items()
        }
        self._pools, self._device = _POOLS[name], device
        self._heads = sorted({key.partition(".")[0] for key in stored if "_" in key})

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """For uint8 RGB [N, H, W, 3]: the face's probability, the box's shifts and, from O-Net, the landmarks.

        They are [N], [N, 4] and [N, 10]. P-Net gives them for each of its cells, along two further axes.
        """
        scaled = (images - np.float32(127.5)) * np.float32(1 / 128)
        values = torch.from_numpy(scaled).to(self._device).permute(0, 3, 1, 2)
        for number, pool in enumerate(self._pools, 1):
            values = functional.prelu(self._layer(f"conv{number}", values), self._weights[f"prelu{number}.weight"])
            if pool:
                values = functional.max_pool2d(values, pool, 2, ceil_mode=True)
        if (slopes := self._weights.get(f"prelu{number + 1}.weight")) is not None:
            values = functional.prelu(self._layer(f"dense{number + 1}", values.permute(0, 3, 2, 1).flatten(1)), slopes)
        classes, *others = (self._layer(head, values) for head in self._heads)
        return [output.cpu().numpy() for output in (torch.sigmoid(classes[:, 1] - classes[:, 0]), *others)]

    def _layer(self, name: str, values: torch.Tensor) -> torch.Tensor:
        apply = functional.conv2d if name.startswith("conv") else functional.linear
        return apply(values, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])
