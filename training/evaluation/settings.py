"""Which videos are judged, and how a video's clips become one score."""

from dataclasses import dataclass
from typing import Any, Literal

from ...core.errors import AvshardsError
from ...core.settings import Given, check_settings, setting


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    """How the clips of a face become its score. Evaluation and prediction share these."""

    aggregate: Literal["first", "mean", "max"] = setting(
        "first", "Score a face by its first clip, or by the mean or maximum over its clips."
    )
    clips: int = setting(5, "The most clips that mean and max take from a face, without overlap.", minimum=1)

    def __post_init__(self) -> None:
        check_settings(self)
        # At the default, only `check_given_clips` can tell whether a user named the number.
        if self.clips != ScoreSettings.clips:
            _refuse_unused_clips(self)


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(ScoreSettings):
    """Which videos of a cache are scored, and how the intervals of their figures are drawn."""

    split: Literal["train", "val", "test", "all"] = setting("test", "The videos to score.")
    protocol: str | None = setting(None, "By default the run's own, and standard on another cache.")
    where: str | None = setting(None, "An SQL condition on the manifest that the videos meet.")
    keep_seen: bool = setting(False, "Also score people seen in training, and report the leak.")
    batch_size: int = setting(16, "Clips that a rank scores at once.", minimum=1)
    resamples: int = setting(1000, "Resamples of the people, for 95% intervals.", minimum=0, maximum=100_000)
    seed: int = setting(0, "Seeds the resampling.", minimum=0)


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ScoreSettings):
    """How raw videos are processed and scored."""

    cropped: bool | None = setting(
        None, "The videos are face crops. By default, those as small as the crops that the run was trained on."
    )
    workers: int | None = setting(None, "Videos processed at once. By default as the cores allow.", minimum=1)
    gpu: bool = setting(True, "Score on a GPU where there is one.")


def check_given_clips(given: Given[Any]) -> None:
    """Raise where a user named a number of clips that has no effect, be it the default one."""
    if "clips" in given.values:
        _refuse_unused_clips(given.settings)


def _refuse_unused_clips(settings: ScoreSettings) -> None:
    if settings.aggregate == "first" and settings.clips != 1:
        raise AvshardsError(f"clips is {settings.clips}, but only the first is scored; set aggregate to mean or max.")
