"""How a build runs. None of these changes a stored sample, so they may differ from run to run."""

from dataclasses import dataclass
from typing import Literal

from ...core.settings import check_settings, setting

Cause = Literal["no_face", "unreadable", "too_large", "timeout", "crashed", "all", "outdated"]


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    workers: int | None = setting(None, "How many videos to process at once; by default one per core.", minimum=1)
    address: str | None = setting(None, "Join a running Ray cluster: auto or HOST:PORT. Without it, Ray starts here.")
    limit: int | None = setting(None, "Process a fair sample of this many videos, and project the whole.", minimum=1)
    retry: tuple[Cause, ...] = setting(
        (),
        "Process again the videos that failed with this status, all that failed, or the outdated samples, which an "
        "avshards made that cropped otherwise; may be repeated.",
    )
    replace: bool = setting(
        False,
        "Go on although much of the cache would be replaced, or lost samples cannot be made again. The old sample of "
        "a changed video that now fails is set aside.",
    )
    device: Literal["cpu", "cuda"] = setting("cpu", "Where MTCNN runs.")
    gpu_share: float = setting(0.125, "The share of a GPU that one worker takes, with cuda.", minimum=0.01, maximum=1)
    timeout: float | None = setting(
        None, "The seconds that one video may take; by default 300, and 30 more per megabyte.", minimum=1
    )
    give_up_after: int = setting(50, "Stop if this many videos fail before any succeeds; 0 never stops.", minimum=0)
    shard_megabytes: float = setting(256, "The size at which a shard is closed.", minimum=0.01, maximum=4096)
    face_weights: str | None = setting(None, "A weights file for grouping unnamed people by face.")

    def __post_init__(self) -> None:
        check_settings(self)

    def timeout_for(self, source_bytes: int) -> float:
        return self.timeout or 300 + 30 * source_bytes / 1e6
