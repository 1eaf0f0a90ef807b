"""Which dataset a folder holds.

Each known dataset has an adapter, which is a module with three names:

- `METADATA` names the dataset's metadata, for messages.
- `find_metadata(listing)` returns the files by which the dataset is recognised.
- `read(listing)` returns a `Description`, which has no rows where there is no metadata.
"""

from types import ModuleType

from ...core.errors import AvshardsError
from . import avdeepfake1m, celebdf, deepspeak, dfdc, faceforensics, fakeavceleb, lavdf
from .listing import Listing

ADAPTERS: dict[str, ModuleType] = {
    "fakeavceleb": fakeavceleb,
    "deepspeak": deepspeak,
    "dfdc": dfdc,
    "faceforensics": faceforensics,
    "celebdf": celebdf,
    "lavdf": lavdf,
    "avdeepfake1m": avdeepfake1m,
}


def datasets_in(listing: Listing) -> list[str]:
    """The names of the adapters that find their metadata in `listing`."""
    return [name for name, adapter in ADAPTERS.items() if adapter.find_metadata(listing)]


def recognise(listing: Listing) -> str | None:
    """The name of the adapter for `listing`, or None where it is no known dataset.

    Raises:
        AvshardsError: It holds several datasets.
    """
    found = datasets_in(listing)
    if len(found) > 1:
        raise AvshardsError(
            f"{listing.root} holds several datasets ({', '.join(found)}); give the folder of one, or use --dataset."
        )
    return found[0] if found else None
