"""`avshards demo`: every step, on toy data."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import AvshardsError
from ..core.settings import Given
from ..core.torch_addons import check_addon
from ..training.loader.settings import ClipSettings
from ..training.settings import ComputeSettings, TrainSettings
from .audit import print_audit, save_audit_page
from .evaluate import print_evaluation
from .preprocess import print_summary
from .terminal import print_table

# Enough for several people in each split, and few enough to end within a minute or so.
PEOPLE = 24
TRAINING = {"size": "small", "epochs": 20, "learning_rate": 0.003, "batch_size": 8}
CLIPS = {"frames": 4}
# The model is too small to gain from a GPU, and would wait longer for compilation than it trains.
COMPUTE = {"gpus": 0}
NOTICE_FILE = "TOY-DATA.txt"
NOTICE = "These scores are about toy data: drawn faces with crude forgeries. They say nothing about real deepfakes."


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where everything goes.")] = Path("avshards-demo"),
) -> None:
    """Generate a small toy dataset, then preprocess, audit, train and evaluate. It downloads nothing."""
    check_addon("torchaudio")
    _claim(folder)
    videos = folder / "videos"
    cache = folder / "cache"
    page = folder / "audit.html"
    run = folder / "run"
    evaluation = folder / "evaluation"

    _announce(1, f"Drawing {PEOPLE} talking people, and forgeries of them")
    listing = _generate(videos)
    _announce(2, "Tracking faces and writing shards", "preprocess", listing, cache)
    _preprocess(listing, cache)
    _announce(3, "Looking for leaks and shortcuts; one is planted", "audit", cache, "--html", page)
    _audit(cache, page)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (TRAINING | CLIPS | COMPUTE).items()]
    command: list[str | Path] = ["train", cache, "--out", run, *flags]
    _announce(4, "Training a small SIMBA, with the jitter that keeps it off the shortcut", *command)
    _train(cache, run)
    _announce(5, "Scoring people whom it has not seen", "evaluate", run, "--out", evaluation)
    auc, trimmed = _evaluate(run, cache, evaluation)

    typer.secho(f"\nAUC on unseen people: {auc:.1%}, and {trimmed:.1%} with silence trimmed. Chance is 50%.", bold=True)
    print(NOTICE, end="\n\n")
    print_table(
        ["Results", ""],
        [
            (videos, "the videos and their list"),
            (cache, "manifest.parquet and the shards"),
            (page, "the audit, for a browser"),
            (run, "the model and its training curves"),
            (evaluation, "each video's score, and the figures above"),
        ],
    )


def _claim(folder: Path) -> None:
    """Mark `folder` as the demo's. It must be new, empty or marked already."""
    if folder.is_file():
        raise AvshardsError(f"{folder} is a file; give a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if names and NOTICE_FILE not in names:
        raise AvshardsError(f"{folder} holds something other than the demo ({names[0]!r}); give a new folder.")
    (folder / NOTICE_FILE).write_text(f"Made by `avshards demo`. {NOTICE}\n")


def _generate(videos: Path) -> Path:
    from tqdm import tqdm

    from ..pipeline.toy.dataset import LIST_FILE, generate_dataset, videos_per_take

    count = PEOPLE * videos_per_take()
    if not (videos / LIST_FILE).exists():  # the list is written last
        with tqdm(total=count, unit="video", leave=False, disable=None) as bar:
            generate_dataset(videos, people=PEOPLE, on_video=bar.update)
    print(f"{videos} holds {count} videos, half of them fake.")
    return videos / LIST_FILE


def _preprocess(listing: Path, cache: Path) -> None:
    from ..pipeline.job import build

    summary = build.preprocess(listing, cache, progress=True)
    print_summary(summary)
    if summary.unfinished:
        raise AvshardsError(f"{summary.unfinished} videos are not done; run the demo again to go on.")


def _audit(cache: Path, page: Path) -> None:
    from ..manifests.audit.report import audit_manifest
    from ..manifests.store import read_manifest

    report = audit_manifest(read_manifest(cache))
    print_audit(report)
    save_audit_page(str(page), str(cache), report)


def _train(cache: Path, run: Path) -> None:
    from ..training.fit.trainer import train

    settings = Given(TrainSettings, TRAINING)
    clips = Given(ClipSettings, CLIPS)
    compute = Given(ComputeSettings, COMPUTE).settings
    trained = train(cache, run, settings=settings, clips=clips, compute=compute, progress=True)
    print(f"{run} keeps epoch {trained.best.number} of {len(trained.history)}.")


def _evaluate(run: Path, cache: Path, out: Path) -> tuple[float | None, float | None]:
    """Score the run and save the results. Returns the AUC, untrimmed and trimmed."""
    from ..training.evaluation.evaluate_run import evaluate

    evaluation = evaluate(run, cache, devices=Given(ComputeSettings, COMPUTE).settings)
    evaluation.save(out)
    print_evaluation(evaluation)
    return evaluation.figures()["auc"], evaluation.figures(trimmed=True)["auc"]


def _announce(number: int, what: str, *command: str | Path) -> None:
    """Print a step's heading, and the command that would do the same."""
    typer.secho(f"\n[{number}/5] {what}", bold=True)
    if command:
        typer.secho(f"$ avshards {shlex.join(map(str, command))}", dim=True)
