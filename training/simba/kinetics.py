"""The video encoder's starting weights."""

import http.client
from pathlib import Path

import torch

from ...core.errors import AvshardsError
from ...core.weights import NotTensorsError, read_tensors
from .video import R2Plus1D

KINETICS_URL = "https://download.pytorch.org/models/r2plus1d_18-91a641e6.pth"


def load_starting_weights(encoder: R2Plus1D, weights: str) -> None:
    """`weights` is kinetics (from torch's hub folder, or else downloaded into it), none, or a file of that state."""
    if weights == "none":
        return
    try:
        file = _kinetics_file() if weights == "kinetics" else Path(weights).expanduser()
        encoder.load_torchvision(read_tensors(file.read_bytes()))
    except KeyError as error:
        cause = f"it has no {error}"
    except (OSError, http.client.HTTPException, NotTensorsError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
    else:
        return
    raise AvshardsError(
        f"Cannot load the R(2+1)D-18 weights {weights!r}: {cause}. Fetch {KINETICS_URL} and pass it as --weights FILE, "
        "or choose random weights with --weights none."
    )


def _kinetics_file() -> Path:
    """Where torchvision keeps the file too. A download is kept only if its SHA-256 starts as its name says."""
    file = Path(torch.hub.get_dir(), "checkpoints", KINETICS_URL.rpartition("/")[2])
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(KINETICS_URL, str(file), hash_prefix=file.stem.rpartition("-")[2])
    return file
