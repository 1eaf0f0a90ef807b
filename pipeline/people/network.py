"""The face recognition network, facenet-pytorch's InceptionResnetV1, and where its weights come from."""

import hashlib
import http.client
import os
import posixpath
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core.errors import AvshardsError
from ...core.storage import Location
from ...core.torch_addons import load_addon

# The publisher's weights, trained on VGGFace2.
URL = "https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180402-114759-vggface2.pt"
# The environment variable that names a weights file, for machines that cannot reach the publisher.
WEIGHTS_VARIABLE = "AVSHARDS_FACE_WEIGHTS"
# How long a download may stay silent, since a firewall may drop the request without an answer.
TIMEOUT_S = 5
# The side of the faces that the network was trained on.
_INPUT_SIDE_PX = 160
# facenet-pytorch's `fixed_image_standardization` subtracts the first and divides by the second.
_PIXEL_MEAN = 127.5
_PIXEL_SCALE = 128

# Left, top, right and bottom, in pixels of a crop.
Box = tuple[int, int, int, int]


class NoWeightsError(AvshardsError):
    """The weights cannot be read or downloaded. The message is the cause, worded to end a sentence."""


def read_weights(file: str | None) -> bytes:
    """Get the content of the network's weights file.

    Args:
        file: A path or an `s3://` address. Without one it is the file that `WEIGHTS_VARIABLE` names, or else the
            publisher's, which is downloaded once to where facenet-pytorch keeps it.

    Raises:
        NoWeightsError: If the file cannot be read or downloaded.
    """
    named_file = file or os.environ.get(WEIGHTS_VARIABLE)
    if named_file:
        return _read_named(named_file)
    downloaded = _download_location()
    if downloaded.exists():
        return downloaded.read_bytes()
    return _download(downloaded)


def _read_named(file: str) -> bytes:
    try:
        return Location.of(file).read_bytes()
    except FileNotFoundError as error:
        raise NoWeightsError(f"the weights file {file} does not exist") from error
    except OSError as error:
        raise NoWeightsError(f"the weights file {file} cannot be read ({error})") from error


def _download_location() -> Location:
    """Where facenet-pytorch itself would put the file, so that a copy which it has downloaded serves us too."""
    cache_home = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    torch_home = os.environ.get("TORCH_HOME") or Path(cache_home, "torch")
    return Location.of(torch_home) / "checkpoints" / posixpath.basename(URL)


def _download(destination: Location) -> bytes:
    try:
        with urllib.request.urlopen(URL, timeout=TIMEOUT_S) as response:
            content = response.read()
        FaceNetwork(content)  # raises for a proxy's error page, which must not be kept
        destination.write_bytes(content)
    except (OSError, http.client.HTTPException, NoWeightsError) as error:
        raise NoWeightsError(f"the weights could not be downloaded ({error})") from error
    return content


def digest(weights: bytes) -> str:
    """A short digest of a weights file, which is stored with the embeddings that it made."""
    return hashlib.sha256(weights).hexdigest()[:16]


class FaceNetwork:
    """Embeds faces, on a GPU if there is one. Torch is imported on first use, since most splits need no embedding.

    Args:
        weights: The content of a weights file.

    Raises:
        NoWeightsError: If it is not a state dict of InceptionResnetV1.
    """

    def __init__(self, weights: bytes) -> None:
        load_addon("torchvision")  # facenet-pytorch imports it
        import torch
        from facenet_pytorch import InceptionResnetV1

        from ...core.weights import NotTensorsError, read_tensors

        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        with torch.device("meta"):  # this skips the random initialisation of weights that are replaced at once
            model = InceptionResnetV1()
        try:
            state = read_tensors(weights)
            # The publisher's file also holds the classifier that the network was trained with.
            without_classifier = {name: tensor for name, tensor in state.items() if not name.startswith("logits.")}
            model.load_state_dict(without_classifier, assign=True)
        except (NotTensorsError, RuntimeError) as error:
            raise NoWeightsError("the weights file is not a state dict of InceptionResnetV1") from error
        self._model = model.eval().to(self._device, torch.float32, memory_format=torch.channels_last)

    def __call__(self, crops: Sequence[np.ndarray], box: Box) -> np.ndarray:
        """Embed one face from each crop.

        Args:
            crops: uint8 RGB [H, W, 3].
            box: Where the face is in every crop. It is resized to a square, as facenet-pytorch does it.

        Returns:
            Unit vectors, float32 [crops, 512].
        """
        import cv2
        import torch

        left, top, right, bottom = box
        size = (_INPUT_SIDE_PX, _INPUT_SIDE_PX)
        faces = [cv2.resize(crop[top:bottom, left:right], size, interpolation=cv2.INTER_AREA) for crop in crops]
        with torch.inference_mode():
            pixels = torch.from_numpy(np.stack(faces)).to(self._device)
            channels_first = pixels.permute(0, 3, 1, 2)
            standardised = (channels_first - _PIXEL_MEAN) / _PIXEL_SCALE
            return self._model(standardised).cpu().numpy()
