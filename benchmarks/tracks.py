"""Tracks and subjects against a folder's `truth.csv`: who is lost to training, and who is taken for somebody else.

The file has a row for each video, with these columns. Others are ignored.

    path       relative to the folder
    subjects   a number, or one followed by "or more"; 1 where the column is missing
    cuts       optional: the frames, separated by spaces, at which everybody on screen gives way to other people
"""

import argparse
import csv
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from avshards.cli.terminal import print_table
from avshards.pipeline.video import set_up_worker
from tests.support.scenes import Stored, process

from .one_video import decode_alone
from .results import save

T = TypeVar("T")

_SHEET_FRAMES = 16
_SHEET_SIDE_PX = 80


@dataclass(frozen=True)
class Outcome:
    """What became of one video."""

    path: str
    truth: str
    subjects: int
    tracks: int
    main_visible: float  # the share of frames in which the main track is not black
    is_right: bool  # in its number of subjects
    is_lost: bool  # it has one subject, and training would leave it out
    is_undercounted: bool  # it has several, and training would use it
    mixed_tracks: int  # those that run across a cut to other people
    decoding_s: float
    processing_s: float


def judge(folder: Path, truth: dict[str, str], sheets: Path | None) -> Outcome:
    """Process the video of one row of `truth.csv`, and write its contact sheet into `sheets` if that is given."""
    video = folder / truth["path"]
    _, decoding_s = _with_cpu_time(decode_alone, video)
    stored, processing_s = _with_cpu_time(process, video)
    num_tracks = stored.row["num_tracks"] if stored.reader else 0
    if sheets and num_tracks:
        _write_sheet(stored, sheets / f"{truth['path']}.png")

    expected = truth.get("subjects", "1")
    least = int(expected.split()[0])
    found = stored.row.get("num_subjects", num_tracks)
    cuts = [int(frame) for frame in (truth.get("cuts") or "").split()]
    return Outcome(
        path=truth["path"],
        truth=expected,
        subjects=found,
        tracks=num_tracks,
        main_visible=float(stored.visible().mean()) if num_tracks else 0,
        is_right=found >= least if expected.endswith("or more") else found == least,
        is_lost=expected == "1" and found != 1,
        is_undercounted=least > 1 and found == 1,
        mixed_tracks=sum(_crosses(stored.detected(track), cuts) for track in range(num_tracks)),
        decoding_s=decoding_s,
        processing_s=processing_s,
    )


def summarise(outcomes: list[Outcome]) -> dict[str, float]:
    processing_s = sum(outcome.processing_s for outcome in outcomes)
    decoding_s = sum(outcome.decoding_s for outcome in outcomes)
    return {
        "videos": len(outcomes),
        "right": sum(outcome.is_right for outcome in outcomes),
        "with_one_subject": sum(outcome.truth == "1" for outcome in outcomes),
        "lost_to_training": sum(outcome.is_lost for outcome in outcomes),
        "several_counted_as_one": sum(outcome.is_undercounted for outcome in outcomes),
        "tracks_with_two_people": sum(outcome.mixed_tracks for outcome in outcomes),
        "times_decoding": round(processing_s / decoding_s, 2),
    }


def _crosses(is_detected: np.ndarray, cuts: list[int]) -> bool:
    return any(is_detected[:cut].any() and is_detected[cut:].any() for cut in cuts)


def _with_cpu_time(work: Callable[[Path], T], video: Path) -> tuple[T, float]:
    started = time.process_time()
    result = work(video)
    return result, time.process_time() - started


def _write_sheet(stored: Stored, file: Path) -> None:
    """One row for each track, of frames spread over those in which it is visible."""
    rows = []
    for track in range(stored.row["num_tracks"]):
        visible = np.flatnonzero(stored.visible(track))
        chosen = visible[np.linspace(0, len(visible) - 1, _SHEET_FRAMES).astype(int)]
        rows.append(np.hstack(list(stored.reader.frames(chosen.tolist(), track=track))))
    size = (_SHEET_FRAMES * _SHEET_SIDE_PX, len(rows) * _SHEET_SIDE_PX)
    sheet = cv2.resize(np.vstack(rows), size, interpolation=cv2.INTER_AREA)
    file.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(file), cv2.cvtColor(sheet, cv2.COLOR_RGB2BGR))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", type=Path, help="a folder with a truth.csv")
    parser.add_argument("--sheets", type=Path, help="a folder to write each video's contact sheet into")
    parser.add_argument("--save", metavar="NAME", help="keep the figures as results/NAME.json")
    arguments = parser.parse_args()
    truth_file = arguments.videos / "truth.csv"
    truths = list(csv.DictReader(truth_file.read_text().splitlines())) if truth_file.is_file() else []
    if not truths:
        parser.error(f"{truth_file} is missing or lists no video")

    set_up_worker()
    process(arguments.videos / truths[0]["path"])  # loads the networks, which is no part of any video's time
    outcomes = [judge(arguments.videos, truth, arguments.sheets) for truth in truths]

    shown = ["path", "truth", "subjects", "tracks", "main_visible", "mixed_tracks"]
    print_table(shown, ([getattr(outcome, name) for name in shown] for outcome in outcomes))
    summary = summarise(outcomes)
    for name, value in summary.items():
        print(f"{name.replace('_', ' ')}: {value}")
    if arguments.save:
        save(arguments.save, summary | {"outcomes": [asdict(outcome) for outcome in outcomes]})


if __name__ == "__main__":
    main()
