"""How a source is read."""

from dataclasses import dataclass
from typing import Literal

from ...core.settings import check_settings, setting

DatasetName = Literal[
    "fakeavceleb", "deepspeak", "dfdc", "faceforensics", "celebdf", "lavdf", "avdeepfake1m", "list", "folder"
]


@dataclass(frozen=True, kw_only=True)
class ScanSettings:
    """How a source is read. A cache remembers these from one scan to the next."""

    dataset: DatasetName | None = setting(None, "What the source is; by default its files tell.")
    fake_label: int | None = setting(None, "Which of a list's labels 0 and 1 means fake.", minimum=0, maximum=1)
    corpus: str | None = setting(None, "Prefix a list's identities with this corpus, such as voxceleb.")
    derive_audio_labels: bool = setting(
        False, "Fill unknown audio labels by comparing each fake's sound with its original's, assumed to be real."
    )

    def __post_init__(self) -> None:
        check_settings(self)
