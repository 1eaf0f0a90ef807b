"""Builds on real Ray whose videos are text files, for tests of the job that need no decoding."""

import json
import subprocess
import sys
import tarfile
from collections import Counter
from types import SimpleNamespace

import numpy as np

from avshards.core.digests import content_hash
from avshards.core.spool import IN_MEMORY_BYTES, Spool
from avshards.core.storage import Location
from avshards.manifests.store import read_manifest
from avshards.pipeline.job.build import run_build
from avshards.pipeline.job.planning import BuildRequest
from avshards.pipeline.job.settings import JobSettings
from avshards.pipeline.shards.sample_writer import EncodedTrack, EncodedVideo, pack_sample

from .confinement import bare_environment

# So large that Ray keeps a sample on the node that made it.
SAMPLE_BYTES = 120_000
# The command, with the stand-in for `process_video`.
_DRIVER = """
import functools, os, pathlib, signal, sys, time
from avshards.cli.main import main
from avshards.pipeline.job import build
from support.builds import Build

signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored if a shell put the tests in the background
ours = Build(pathlib.Path.cwd())
def before(name, attempt):
    BEFORE
build.run_build = functools.partial(build.run_build, process=ours.stand_in(before))
try:
    main(["preprocess", "videos", "cache", "--shard-megabytes", "0.36", *sys.argv[1:]])
finally:
    print("Imported:", sorted({"av", "ray", "torch"} & sys.modules.keys()))
"""


class Build:
    """A source, a cache, and a stand-in for `process_video` that notes its calls."""

    sample_bytes = SAMPLE_BYTES
    in_memory_bytes = IN_MEMORY_BYTES  # a larger sample is treated as a long video's

    def __init__(self, folder):
        self.source, self.cache, self.log = folder / "videos", folder / "cache", folder / "calls.txt"
        self.source.mkdir(exist_ok=True)

    def add(self, *names, content=""):
        for name in names:
            (self.source / f"{name}.mp4").write_text(f"{name}\n{content}")

    def run(self, before=None, *, source=None, settings=None, **job):
        """`before(name, attempt)` runs on the worker, and may return a failure's status."""
        job = JobSettings(**{"shard_megabytes": 3 * SAMPLE_BYTES / 1e6, "face_weights": str(self.log / "none")} | job)
        request = BuildRequest(source=source or self.source, cache=Location.of(self.cache), settings=settings, job=job)
        return run_build(request, process=self.stand_in(before))

    def start(self, *arguments, before="pass", prefix=(), **variables):
        """The command in a process group of its own, left to set Ray up itself. `before` is a function's body."""
        folder = self.source.parent
        self.log.write_text("")
        environment = bare_environment(folder) | variables
        environment["AVSHARDS_FACE_WEIGHTS"] = str(self.log / "none")
        command = [*prefix, sys.executable, "-c", _DRIVER.replace("BEFORE", before), *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes)

    def stand_in(self, before=None):
        log = self.log
        sample_bytes = self.sample_bytes
        in_memory_bytes = self.in_memory_bytes
        log.write_text("")

        def process(file, *, key, settings, device):
            content = file.read()
            name = content.decode().partition("\n")[0]
            with log.open("a") as calls:
                calls.write(f"{name}\n")
            file.seek(0)
            row = {"status": "ok", "content_hash": content_hash(file), "processing_s": 1.0, "video_codec": device}
            if status := before and before(name, log.read_text().split().count(name)):
                return SimpleNamespace(row=row | {"status": status, "error": "as scripted"}, sample=None)
            track = EncodedTrack([content.ljust(sample_bytes)], *[np.zeros(1, np.uint8)] * 5)
            sample = pack_sample(key, EncodedVideo(np.zeros(1), [track], "txt", None, None), Spool(in_memory_bytes))
            sizes = {"sample_bytes": len(sample.body), "index_bytes": sample.index_bytes, "index_crc": sample.index_crc}
            return SimpleNamespace(row=row | sizes, sample=sample)

        return process

    @property
    def calls(self):
        """How often each video was processed in the last run."""
        return Counter(self.log.read_text().split())

    def column(self, name):
        manifest = read_manifest(self.cache).to_pydict()
        return {path.removesuffix(".mp4"): value for path, value in zip(manifest["path"], manifest[name], strict=True)}

    def stored(self):
        """The text of every sample that a reader of `shards/*.tar` meets, doubles included."""
        return sorted(content.decode().strip() for content in members(self.cache, ".txt"))

    def stored_labels(self):
        return {labels["path"].removesuffix(".mp4"): labels for labels in map(json.loads, members(self.cache, ".json"))}


def members(cache, suffix):
    folder = Location.of(cache) / "shards"
    for entry in folder.list():
        if entry.extension == "tar":
            with (folder / entry.base_name).open() as file, tarfile.open(fileobj=file) as tar:
                yield from (tar.extractfile(member).read() for member in tar if member.name.endswith(suffix))


def names(count):
    return [f"v{number:02d}" for number in range(count)]
