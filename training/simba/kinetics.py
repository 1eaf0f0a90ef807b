"""The video encoder's starting weights."""

import http.client
from pathlib import Path

import torch

from ...core.errors import AvshardsError
from ...core.weights import NotTensorsError, read_tensors
from .video import R2Plus1D

KINETICS_URL = "https://download.pytorch.org/models/r2plus1d_18-91a641e6.pth"


def load_starting_weights(encoder: R2Plus1D, weights: str) -> None:
    """Give the video encoder the weights that training starts from.

    Args:
        encoder: It is changed in place.
        weights: `kinetics` for torchvision's Kinetics-400 weights, which are downloaded once; the path of a file with
            that state; or `none`, which leaves the random weights.

    Raises:
        AvshardsError: The weights cannot be had, or are those of another model.
    """
    if weights == "none":
        return
    try:
        file = _fetch_kinetics() if weights == "kinetics" else Path(weights).expanduser()
        encoder.load_torchvision(read_tensors(file.read_bytes()))
    except KeyError as error:
        raise _cannot_load(weights, f"it has no {error}") from None
    except (OSError, http.client.HTTPException, NotTensorsError, ValueError, RuntimeError) as error:
        first_line, _, _ = str(error).partition("\n")
        raise _cannot_load(weights, first_line) from None


def _fetch_kinetics() -> Path:
    """The file in torch's hub folder, where torchvision keeps it too. It is downloaded if it is not there."""
    _, _, name = KINETICS_URL.rpartition("/")
    file = Path(torch.hub.get_dir(), "checkpoints", name)
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        # The name ends with the start of the file's SHA-256, and a download that does not match is not kept.
        _, _, hash_prefix = file.stem.rpartition("-")
        torch.hub.download_url_to_file(KINETICS_URL, str(file), hash_prefix=hash_prefix)
    return file


def _cannot_load(weights: str, cause: str) -> AvshardsError:
    return AvshardsError(
        f"Cannot load the R(2+1)D-18 weights {weights!r}: {cause}. Fetch {KINETICS_URL} and pass it as --weights FILE, "
        "or choose random weights with --weights none."
    )
