"""`avshards protocols`: which manipulations can be held out."""

from .options import CacheArgument


def protocols(cache: CacheArgument) -> None:
    """List the protocols that the cache's methods allow, with their videos in each split."""
    from ..core.arrays import has_values
    from ..manifests.protocols import count_protocols
    from ..manifests.store import read_manifest
    from .terminal import print_table

    manifest = read_manifest(cache)
    print_table(
        ["protocol", "train", "val", "test", "test fakes", "held out"],
        [
            (protocol.name, *counts, ", ".join(protocol.held_out) or None)
            for protocol, counts in count_protocols(manifest).items()
        ],
    )
    if not has_values(manifest["split"]):
        print("\nNo video has a split yet; run `avshards split` on this cache.")
