"""What a study adds to the settings of its trainings."""

from dataclasses import dataclass

from ...core.settings import check_settings, setting


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    """The settings of a study as a whole."""

    seeds: int = setting(1, "Train everything this many times, from --seed upwards.", minimum=1, maximum=100)

    def __post_init__(self) -> None:
        check_settings(self)
