"""How clips are cut from videos, and how they are delivered."""

from dataclasses import dataclass

from ...core.errors import AvshardsError
from ...core.settings import check_settings, setting

# The least `sample_rate` in Hz: half a telephone's. A lower number is more likely meant as kHz.
LOWEST_RATE = 4000
# The greatest: the highest that recordings commonly have.
HIGHEST_RATE = 192000


@dataclass(frozen=True, kw_only=True)
class ClipSettings:
    """How clips are cut from videos.

    `jitter`, `balance` and `keep_several_faces` act in training alone, `clips` and `all_tracks` outside it.
    """

    frames: int = setting(16, "Frames in a clip.", minimum=1, maximum=1024)
    step: int = setting(5, "Take every step-th frame; 1 takes consecutive frames.", minimum=1, maximum=1024)
    jitter: bool = setting(True, "In training, start each clip at a random frame.")
    trim_silence: bool = setting(False, "Cut leading and trailing silence from both picture and sound.")
    balance: bool = setting(False, "In training, draw real and fake videos equally often.")
    keep_several_faces: bool = setting(
        False, "Train on videos with several subjects, as if the main one were the fake."
    )
    sample_rate: str | int | None = setting(
        None, "The model's rate in Hz, or native for each video's own. By default the training split decides."
    )
    clips: int = setting(1, "In evaluation, the most clips taken from a face, without overlap.", minimum=1)
    all_tracks: bool = setting(False, "In evaluation, take clips from every face, not the main one alone.")
    frame_size: int | None = setting(None, "Resize frames to this side, in pixels.", minimum=8, maximum=1024)
    waveform: bool = setting(False, "Add the waveform to each batch.")

    def __post_init__(self) -> None:
        if isinstance(self.sample_rate, str) and self.sample_rate.isdecimal():  # a flag arrives as text
            object.__setattr__(self, "sample_rate", int(self.sample_rate))
        rate = self.sample_rate
        is_allowed_number = isinstance(rate, int) and LOWEST_RATE <= rate <= HIGHEST_RATE
        if rate not in (None, "native") and not is_allowed_number:
            raise AvshardsError(
                f"sample_rate is {rate!r}; it must be native or a whole number from {LOWEST_RATE} to {HIGHEST_RATE}."
            )
        check_settings(self)

    @property
    def span(self) -> int:
        """The video frames that one clip covers."""
        return self.frames * self.step


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """How one rank gets its clips. None of it but `seed` changes the order."""

    train: bool = setting(False, "Shuffle, jitter, and leave out videos whose label may be wrong.")
    batch_size: int = setting(16, "Clips per rank and step.", minimum=1)
    workers: int = setting(4, "Cores that decode.", minimum=0)
    rank: int = setting(0, "This process's number.", minimum=0)
    world_size: int = setting(1, "The number of processes.", minimum=1)
    seed: int = setting(0, "Decides the order and the jitter, together with the epoch.", minimum=0)
    drop_last: bool = setting(False, "In training, skip an epoch's last step if it is not full.")
    pin_memory: bool = setting(False, "Decode into page-locked memory, for a faster copy to the GPU.")

    def __post_init__(self) -> None:
        check_settings(self)
        if self.rank >= self.world_size:
            raise AvshardsError(f"rank is {self.rank}; it must be below world_size, which is {self.world_size}.")
