"""Which dataset a folder holds.

An adapter is a module with `METADATA`, which names its metadata for messages; `find_metadata(listing)`, the files by
which it recognises the dataset; and `read(listing)`, which returns no rows where there is no metadata.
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
    """The name of the adapter for `listing`; None where it is no known dataset."""
    found = datasets_in(listing)
    if len(found) > 1:
        raise AvshardsError(
            f"{listing.root} holds several datasets ({', '.join(found)}); give the folder of one, or use --dataset."
        )
    return found[0] if found else None
