"""Make the archive of caches, runs and a study by which later versions are held to this one.

Run it once for a release, with that release installed: `python tests/released/make.py`. An archive that is committed
is never made again. Its `expected/` folder holds what the release itself read, scored and resumed.
"""

import csv
import json
import os
import shutil
import socket
import tarfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np

from avshards.cli.main import main
from avshards.manifests import split_fingerprint
from avshards.pipeline import open_cache
from avshards.pipeline.toy.dataset import generate_dataset
from avshards.training import evaluate, load_run
from avshards.training.fit.step import Stepper

NAME = f"avshards-{version('avshards')}"
# Records hold absolute paths, so the folder is one that says nothing of the machine.
FOLDER = Path("/tmp") / NAME
ARCHIVE = Path(__file__).resolve().parent / f"{NAME}.tar.xz"

# Each person has a real video and, in turn, one of these.
FAKES = ("faceswap", "voiceclone")
CACHES = {
    "cache": "videos/numbered.csv",
    "unfinished": "videos/coded.csv --corpus lab --fake-label 0 --limit 13",
    "lossless": "videos/numbered.csv --cropped --image-format png --limit 1",
}
TRAINING = "--size small --frames 4 --step 2 --batch-size 4 --learning-rate 0.003 --gpus 0 --precision float32"
# An epoch has two steps, so this is the middle of the second.
STEPS_BEFORE_STOP = 3
# Frames are most of the archive, so those of one video in each cache are kept whole, and the mean colour of the rest.
VIDEOS_KEPT_WHOLE = 1


def run(command):
    try:
        main(command.split())
    except SystemExit as stop:
        assert not stop.code, command


def write_videos():
    """Two lists of the same videos, with numbered people. In `coded.csv` the label 0 means fake."""
    listing = generate_dataset("videos", people=8, seconds=0.48, sample_rate=8000)
    with listing.open() as file:
        generated = list(csv.DictReader(file))
    listing.unlink()

    numbered = []
    for row in generated:
        people = {name: row[name] and int(row[name].removeprefix("person")) for name in ("identity", "donors")}
        fake = FAKES[people["identity"] % len(FAKES)]
        if not row["path"].endswith(("real-a.mp4", f"{fake}.mp4")):
            Path("videos", row["path"]).unlink()
            continue
        numbered.append(row | people | {"studio": "north" if people["identity"] < 4 else "south"})
    coded = [
        {name: row[name] for name in ("path", "identity", "donors", "method")} | {"label": int(row["label"] == "real")}
        for row in numbered
    ]
    for name, rows in (("numbered", numbered), ("coded", coded)):
        with Path(f"videos/{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)


def train_until_stopped(command):
    take_step = Stepper.step
    steps = iter(range(STEPS_BEFORE_STOP))

    def step_or_stop(stepper, batch):
        if next(steps, None) is None:
            raise InterruptedError
        return take_step(stepper, batch)

    with patch.object(Stepper, "step", step_or_stop), suppress(SystemExit):
        main(f"{command} --checkpoint-minutes 0".split())


def describe_cache(name):
    """Saves the samples' arrays, and returns the labels."""
    cache = open_cache(name)
    rows = cache.manifest.select(["key", "path", "status", "label", "identities", "split"]).to_pylist()
    stored = [row["key"] for row in rows if row["status"] == "ok"]
    arrays = {}
    for key in stored:
        sample = cache.read(key)
        arrays[f"{key}/colours"] = sample.frames.mean(axis=(1, 2), dtype=np.float32)
        arrays[f"{key}/times_s"] = sample.times_s
        arrays[f"{key}/face_boxes"] = sample.face_boxes
        # In their stored types, the archive's compression finds these in the shards.
        arrays[f"{key}/waveform"] = (sample.waveform * 32768).astype(np.int16)
        arrays[f"{key}/mel"] = np.asfortranarray(sample.mel, np.float16)
        if key in stored[:VIDEOS_KEPT_WHOLE]:
            arrays[f"{key}/frames"] = sample.frames
    np.savez(f"expected/{name}.npz", **arrays)
    return {"split_fingerprint": split_fingerprint(cache.manifest), "rows": rows}


def describe_run(folder):
    scores = evaluate(folder).scores.select(["key", "score", "score_trimmed"])
    history = [{"steps": epoch.steps, "train_loss": epoch.train_loss} for epoch in load_run(folder).history]
    return {"scores": scores.to_pylist(), "history": history}


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def make():
    if ARCHIVE.exists():
        raise SystemExit(f"{ARCHIVE} exists, and what a release has stored never changes.")
    FOLDER.mkdir()
    os.chdir(FOLDER)
    write_videos()
    for name, arguments in CACHES.items():
        source, _, flags = arguments.partition(" ")
        run(f"preprocess {source} {name} --crop-size 32 --workers 1 {flags}")
    run(f"train cache --out finished --epochs 1 {TRAINING}")
    run("evaluate finished --gpus 0")
    train_until_stopped(f"train cache --out stopped --epochs 2 {TRAINING}")
    Path("recipe.toml").write_text('[evaluations]\nfirst = {}\nmean = { aggregate = "mean" }\n')
    run(f"study recipe.toml cache --out study --epochs 1 {TRAINING}")

    shutil.copytree("stopped", "resumed")
    run(f"train cache --out resumed --epochs 2 {TRAINING}")
    Path("expected").mkdir()
    expected = {name: describe_cache(name) for name in CACHES}
    expected |= {name: describe_run(name) for name in ("finished", "resumed")}
    Path("expected/expected.json").write_text(json.dumps(expected, indent=1))
    shutil.rmtree("resumed")
    # A checkpoint takes a megabyte, and only a run that goes on reads its own.
    for checkpoint in [*Path("finished").glob("checkpoint.*"), *Path("study").rglob("checkpoint.*")]:
        checkpoint.unlink()

    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        archive.add(FOLDER, NAME, filter=without_owner)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    # TensorBoard puts the machine's name into those of its files.
    with patch.object(socket, "gethostname", lambda: "localhost"):
        make()
