"""The command on real encoded videos, from local and S3 storage."""

import os
import shutil
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import webdataset as wds

from avshards.core.storage import Location
from avshards.pipeline import open_cache
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.media.encoding import write_video
from avshards.pipeline.toy.clips import Clip, write_clip
from support.s3 import SECRET

FRAMES = 12


@pytest.fixture(scope="module", autouse=True)
def session(s3_endpoint):
    """Started after the S3 server, whose address the workers inherit."""
    with ray_session(workers=1):
        yield


def write_grey(path, level):
    frames = np.full((FRAMES, 32, 32, 3), level, np.uint8)
    write_video(path, frames, waveform=np.sin(np.arange(FRAMES * 640) / 5) / 2)


def rows_by_path(cache):
    return {row["path"]: row for row in open_cache(cache).manifest.to_pylist()}


def grey_levels(cache):
    opened = open_cache(cache)
    done = [row for row in opened.manifest.to_pylist() if row["status"] == "ok"]
    return {row["path"]: round(opened.read(row["key"]).frames.mean() / 10) * 10 for row in done}


def test_a_list_of_faces_becomes_a_split_cache_that_stock_webdataset_reads(cli, tmp_path, monkeypatch):
    lines = ["path,label,identity"]
    for person in range(3):
        write_clip(tmp_path / f"{person}.mp4", Clip(person=person, take=0), seconds=FRAMES / 25)
        lines.append(f"{person}.mp4,{'fake' if person else 'real'},p{person}")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    status, output, _ = cli("preprocess", tmp_path / "list.csv", tmp_path / "cache")
    assert status == 0 and "3 of 3 videos are done" in output and "Audit: " in output and "Next: " in output

    cache = open_cache(tmp_path / "cache")
    assert cache.manifest["split"].null_count == 0
    assert {"av", "torch", "facenet-pytorch"} <= cache.record.libraries.keys()

    page = (Path(__file__).parents[3] / "docs/cache-format.md").read_text()
    example, met = page.partition("```python\n")[2].partition("```")[0], []
    monkeypatch.chdir(tmp_path)
    exec(f"{example}    met.append((sample['__key__'], frames, mel, label))", {"met": met})
    assert sorted(label for *_, label in met) == ["fake", "fake", "real"]
    for key, frames, mel, _ in met:
        ours = cache.read(key)
        assert np.abs(frames.astype(int) - ours.frames).mean() < 1 and np.array_equal(mel, ours.mel)


def test_files_that_are_no_videos_get_a_row_each_and_the_rest_finish(cli, tmp_path):
    videos = tmp_path / "videos"
    write_grey(videos / "good.mp4", 100)
    (videos / "empty.mp4").touch()
    (videos / "text.mp4").write_text("<html>403 Forbidden</html>")
    (videos / "cut.mp4").write_bytes((videos / "good.mp4").read_bytes()[:3000])
    status, output, _ = cli("preprocess", videos, tmp_path / "cache", "--cropped")
    rows = rows_by_path(tmp_path / "cache")
    assert rows.pop("good.mp4")["status"] == "ok"
    assert [row["status"] for row in rows.values() if row["error"]] == ["unreadable"] * 3
    assert status == 1 and "1 of 4 videos are done" in output and "unreadable" in output
    assert cli("preprocess", videos, tmp_path / "cache", "--cropped")[0] == 1


def test_awkward_names_give_distinct_intact_samples(cli, tmp_path):
    paths = ["take 2.0 (a).mp4", "take 2.1 (a).mp4", "a/00118.mp4", "b/00118.mp4", "Zoë.mp4", "take:1 %20?.mp4"]
    paths += [unicodedata.normalize("NFD", "José.mp4"), f"{'long' * 50}.mp4"]
    levels = {path: 30 + 20 * number for number, path in enumerate(paths)}
    for path, level in levels.items():
        write_grey(tmp_path / "my videos" / path, level)
    cache = tmp_path / "my cache"
    assert cli("preprocess", tmp_path / "my videos", cache, "--cropped")[0] == 0
    assert grey_levels(cache) == levels
    assert len(list(wds.WebDataset(sorted(map(str, cache.glob("shards/*"))), shardshuffle=False))) == len(paths)


def test_when_every_input_fails_the_job_stops_early_with_the_cause(cli, tmp_path):
    (tmp_path / "videos").mkdir()
    for number in range(60):
        (tmp_path / f"videos/{number}.mp4").touch()
    status, _, errors = cli("preprocess", tmp_path / "videos", tmp_path / "cache", "--cropped")
    assert status == 2 and "the first 50 videos all failed (50 unreadable)" in errors and "is empty" in errors


def test_source_and_cache_on_s3(cli, tmp_path, s3):
    source, cache = Location.of(s3) / "videos", Location.of(s3) / "cache"

    def upload(name, level):
        write_grey(tmp_path / "upload.mp4", level)
        (source / name).write_bytes((tmp_path / "upload.mp4").read_bytes())

    upload("a b+c.mp4", 50)
    upload("sub/é.mp4", 100)
    first = cli("preprocess", source, cache, "--cropped")
    assert first[0] == 0 and grey_levels(cache) == {"a b+c.mp4": 50, "sub/é.mp4": 100}

    time.sleep(1)  # S3 keeps times in whole seconds, and the new object may have the old one's size
    upload("sub/é.mp4", 0)
    second = cli("preprocess", source, cache, "--cropped")
    assert "Processed 1 video " in second[1] and grey_levels(cache) == {"a b+c.mp4": 50, "sub/é.mp4": 0}
    assert cli("verify", cache)[0] == 0

    row = rows_by_path(cache)["a b+c.mp4"]
    shard = cache / "shards" / row["shard"]
    content = bytearray(shard.read_bytes())
    content[row["sample_offset"] + 5000] ^= 1
    shard.write_bytes(content)
    status, output, _ = cli("verify", cache)
    assert status == 1 and "a b+c.mp4" in output and "é.mp4" not in output

    files = [Location(f"s3://{entry.path}") for entry in cache.list(recursive=True) if entry.is_file]
    written = b"".join(file.read_bytes() for file in files).decode("latin-1")
    manifest = open_cache(cache).manifest
    assert SECRET not in f"{written} {first} {second} {manifest.to_pylist()} {manifest.schema.metadata}"


@pytest.mark.parametrize("task", ["run_video", "store_shard", "node_problem"])
def test_each_task_that_reaches_storage_has_the_users_home_and_one_thread(tmp_path, task):
    import ray

    file = Location.of(tmp_path / "file")
    file.write_bytes(b"")

    def surroundings():
        from avshards.pipeline.job import tasks

        os.environ["HOME"] = "/of/the/head"  # as in a worker that has run no task yet
        if task == "run_video":
            work = tasks.Work(root=file.parent, settings=None, device="cpu", process=print)
            next(tasks.run_video(work, file, {"path": file.name}, 0, False))
        elif task == "store_shard":
            tasks.store_shard(file, "empty.tar", [])
        else:
            tasks.node_problem(file, file, "")
        return Path.home(), os.environ["OMP_NUM_THREADS"]

    assert ray.get(ray.remote(surroundings).remote()) == (Path.home(), "1")


def test_importing_the_tasks_leaves_the_home_alone():
    program = "import os, avshards.pipeline.job.tasks; print(os.environ['HOME'])"
    environment = os.environ | {"HOME": "/of/the/head", "AVSHARDS_REAL_HOME": "/of/the/user"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "/of/the/head\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent", "cache"], "absent does not exist"),
        (["videos", "videos"], "is not a cache and holds something else ('a.mp4')"),
        (["videos", "videos/a.mp4"], "is a file; a cache is a folder"),
        (["videos", "gs://bucket/cache"], "gs:// is not supported"),
        (["videos", "cache", "--workers", "0"], "workers is 0; it must be at least 1"),
        (["videos", "cache", "--retry", "crash"], "retry is ('crash',); it must be a list, each item one of no_face"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_grey(tmp_path / "videos/a.mp4", 0)
    status, _, errors = cli("preprocess", *arguments)
    assert status == 2 and message in errors and errors.count("\n") == 1
    assert [path.name for path in tmp_path.rglob("*")] == ["videos", "a.mp4"]


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_refused(cli, tmp_path):
    write_grey(tmp_path / "videos/a.mp4", 0)
    status, _, errors = cli("preprocess", tmp_path / "videos", tmp_path / "cache", "--device", "cuda")
    assert status == 2 and "Ray finds no GPU on this machine; use --device cpu" in errors


def test_a_bucket_that_does_not_exist_gets_one_line(cli, tmp_path):
    write_grey(tmp_path / "videos/a.mp4", 0)
    status, _, errors = cli("preprocess", tmp_path / "videos", "s3://mistyped/cache")
    assert status == 2 and "mistyped" in errors and "NO_SUCH_BUCKET" in errors and errors.count("\n") == 1
