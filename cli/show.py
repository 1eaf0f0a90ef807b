"""`avshards show`: a stored sample, to watch and to look at."""

from pathlib import Path
from typing import Annotated

import typer

from .options import CacheArgument, with_settings


@with_settings
def show(
    cache: CacheArgument,
    key: Annotated[str, typer.Argument(help="A video's key, or its path in the manifest.", show_default=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")] = Path(),
    track: Annotated[int, typer.Option(help="Which face; 0 is the main one.")] = 0,
) -> None:
    """Write a stored sample as a video with sound, and a picture of its frames over the mel."""
    from ..pipeline.previews.sample import show_sample

    video, picture = show_sample(cache, key, out, track=track)
    print(f"Wrote {video} and {picture}.")
