"""How a build runs. None of these changes a stored sample, so they may differ from run to run."""

from dataclasses import dataclass
from typing import Literal

from ...core.settings import check_settings, setting

# What `retry` takes: a status of failure, all of those, or the samples of an earlier processing version. The statuses
# are spelled out, since `--help` reads this module and must not wait for the schema to load pyarrow.
Cause = Literal["no_face", "unreadable", "too_large", "timeout", "crashed", "all", "outdated"]

# The default timeout is meant to catch only a video that hangs, so both of its parts are generous.
_BASE_TIMEOUT_S = 300
_TIMEOUT_S_PER_MEGABYTE = 30


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    """How one run of `preprocess` goes about its work."""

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

    @property
    def renews_outdated(self) -> bool:
        """Whether the samples of earlier processing versions are to be made again."""
        return "outdated" in self.retry

    @property
    def gpus_per_worker(self) -> float:
        """The share of a GPU that each worker reserves."""
        return self.gpu_share if self.device == "cuda" else 0

    def timeout_for(self, source_bytes: int) -> float:
        """The seconds that a video of this size may take."""
        if self.timeout is not None:
            return self.timeout
        return _BASE_TIMEOUT_S + _TIMEOUT_S_PER_MEGABYTE * source_bytes / 1e6
