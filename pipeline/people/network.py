"""facenet-pytorch's InceptionResnetV1, and where its weights come from."""

import hashlib
import http.client
import os
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.torch_addons import load_addon

URL = "https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180402-114759-vggface2.pt"
WEIGHTS_VARIABLE = "AVSHARDS_FACE_WEIGHTS"
TIMEOUT_S = 5  # of silence, since a firewall may drop the request without an answer
SIDE = 160

Box = tuple[int, int, int, int]  # x0 y0 x1 y1 in pixels of a crop


class NoWeightsError(AvshardsError):
    """The weights cannot be read or downloaded. The message is the cause."""


def read_weights(file: str | None) -> bytes:
    """From `file`, the variable's file, or else facenet-pytorch's own place, to which they are downloaded once."""
    if file := file or os.environ.get(WEIGHTS_VARIABLE):
        try:
            return Location.of(file).read_bytes()
        except OSError as error:
            cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read ({error})"
            raise NoWeightsError(f"the weights file {file} {cause}") from error
    home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    kept = Location.of(home) / "checkpoints" / URL.rpartition("/")[2]
    if kept.exists():
        return kept.read_bytes()
    try:
        with urllib.request.urlopen(URL, timeout=TIMEOUT_S) as response:
            content = response.read()
        FaceNetwork(content)  # a proxy's error page is not kept
        kept.write_bytes(content)
    except (OSError, http.client.HTTPException, NoWeightsError) as error:
        raise NoWeightsError(f"the weights could not be downloaded ({error})") from error
    return content


def digest(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()[:16]


class FaceNetwork:
    def __init__(self, weights: bytes) -> None:
        load_addon("torchvision")  # facenet-pytorch imports it
        import torch
        from facenet_pytorch import InceptionResnetV1

        from ...core.weights import NotTensorsError, read_tensors

        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        with torch.device("meta"):
            model = InceptionResnetV1()
        try:
            state = read_tensors(weights)
            model.load_state_dict({k: v for k, v in state.items() if not k.startswith("logits.")}, assign=True)
        except (NotTensorsError, RuntimeError) as error:
            raise NoWeightsError("the weights file is not a state dict of InceptionResnetV1") from error
        self._model = model.eval().to(self._device, torch.float32, memory_format=torch.channels_last)

    def __call__(self, crops: Sequence[np.ndarray], box: Box) -> np.ndarray:
        """Unit vectors [crops, 512] for uint8 RGB. The box is stretched to a square, as facenet-pytorch does it."""
        import cv2
        import torch

        left, top, right, bottom = box
        faces = [cv2.resize(crop[top:bottom, left:right], (SIDE, SIDE), interpolation=cv2.INTER_AREA) for crop in crops]
        with torch.inference_mode():
            pixels = torch.from_numpy(np.stack(faces)).to(self._device).permute(0, 3, 1, 2)
            return self._model((pixels - 127.5) / 128).cpu().numpy()
