"""Whatever befalls a cache and its source, and in whatever order, no sample that is still wanted is lost.

Ray is left out, so that thousands of builds take seconds: videos are processed and committed in this process.
`AVSHARDS_HISTORIES=2000` tries that many histories instead of the quick suite's few.
"""

import itertools
import os
import shutil
import tarfile
import tempfile
import zlib
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from avshards.core.errors import AvshardsError
from avshards.core.storage import Location
from avshards.manifests import read_manifest, scan
from avshards.pipeline import verify
from avshards.pipeline.job import build as building
from avshards.pipeline.job.processing import Throughput
from avshards.pipeline.shards.records import commit_shard, shard_name
from avshards.pipeline.shards.shard import LABEL_COLUMNS
from avshards.pipeline.shards.verification import mark_for_rebuilding
from support.builds import Build, names

NAMES = names(6)
HISTORIES = int(os.environ.get("AVSHARDS_HISTORIES", 30))
PARTS = ["shards", "shards/*", "shards/*", "records", "records/*", "manifest.parquet", "cache.json"]

some_names = st.lists(st.sampled_from(NAMES), min_size=1, max_size=len(NAMES), unique=True)
choices = st.integers(0, 11)


class Killed(BaseException):
    pass


def process_here(plan, writer, process):
    """In place of Ray: two samples to a shard."""
    rows = plan.videos.select(["key", "dataset", *LABEL_COLUMNS, "source_bytes", "source_mtime_ns"]).to_pylist()
    for start in range(0, len(rows), 2):
        finished, bodies = [], []
        for row in rows[start : start + 2]:
            with (plan.scan.root / row["path"]).open() as file:
                video = process(file, key=row["key"], settings=plan.settings, device="cpu")
            if video.sample is None:
                writer.add([row | video.row])
                continue
            finished.append(row | video.row | {"processing_version": 1, "sample_crc": zlib.crc32(video.sample.body)})
            bodies.append(video.sample.body)
        if finished:
            writer.add(commit_shard(writer.cache, shard_name(writer.next_shard_number(), finished), finished, bodies))
        if start % 4:
            writer.save()
    writer.save()
    return Throughput(workers=1, seconds=0.0)


@contextmanager
def killed_at(number):
    """The write or deletion of that number does not happen, nor any later one. The lease is spared."""
    count = itertools.count()

    def mortal(operation):
        def attempt(location):
            if not location.name.startswith(".writer-") and number is not None and next(count) >= number:
                raise Killed
            return operation(location)

        return attempt

    with patch.multiple(Location, create=mortal(Location.create), delete=mortal(Location.delete)), suppress(Killed):
        yield


def texts_in(shards):
    """The samples that can still be read from these tars, as the texts of their videos."""
    texts = set()
    for shard in shards:
        with suppress(tarfile.TarError), tarfile.open(shard) as tar:
            for member in tar:
                if member.name.endswith(".txt"):
                    texts.add(tar.extractfile(member).read().decode().strip())
    return {text for text in texts if "\0" not in text}


class CacheHistory(RuleBasedStateMachine):
    """`wanted` holds each sample that was stored, until a build has stored that of a file which took its video's place.

    Harm goes through `self.harmed`, which holds the sound bytes until they are restored.
    """

    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.cleanup.enter_context(patch.object(building, "process_videos", process_here))
        self.cleanup.enter_context(patch.object(os, "fsync"))
        self.build = Build(self.folder)
        self.build.sample_bytes = 100
        self.listing = self.build.source / "list.csv"
        self.cache = self.build.cache
        self.fakes = set()
        self.clock = itertools.count(1)
        self.harmed = {}
        self.old_manifests = []
        self.wanted = set()
        for name in NAMES:
            self.write_video(name, f"{name}\ntake 0")
        self.write_list()

    def write_video(self, name, text):
        file = self.build.source / f"{name}.mp4"
        file.write_text(text)
        os.utime(file, (0, next(self.clock)))

    def write_list(self, left_out=()):
        listed = [name for name in NAMES if name not in left_out]
        rows = [f"{name}.mp4,{'fake' if name in self.fakes else 'real'},person-{name}\n" for name in listed]
        self.listing.write_text("path,label,identity\n" + "".join(rows))

    def in_cache(self):
        return texts_in([*self.cache.glob("shards/*.tar"), *self.cache.glob("set-aside/*/*.tar")])

    def run(self, **job):
        return self.build.run(lambda name, _: None if name in NAMES else "unreadable", source=self.listing, **job)

    @initialize(limit=st.sampled_from([None, 3]))
    def begin(self, limit):
        self.preprocess(limit, replace=False, kill=None)

    @rule(limit=st.sampled_from([None, None, 3]), replace=st.booleans(), kill=st.none() | st.integers(0, 12))
    def preprocess(self, limit, replace, kill):
        before = self.in_cache()
        with suppress(AvshardsError), killed_at(kill):
            self.run(limit=limit, replace=replace)
            found = verify(self.cache)
            assert found.outdated == []
            assert not any(damage.is_absent for damage in found.damage)
        after = self.in_cache()

        videos = {video.read_text() for video in self.build.source.glob("*.mp4")}
        current = texts_in(self.cache.glob("shards/*.tar")) & videos
        replaced_names = {text.partition("\n")[0] for text in current}
        replaced = {text for text in before - current if text.partition("\n")[0] in replaced_names}
        assert before - replaced <= after
        self.wanted = (self.wanted - replaced) | (after - before)
        with suppress(AvshardsError, OSError):
            read_manifest(self.cache)  # only a sound one is worth restoring
            self.old_manifests.append((self.cache / "manifest.parquet").read_bytes())

    @rule()
    def preprocess_to_the_end(self):
        self.preprocess(None, replace=True, kill=None)

    @rule()
    def check(self):
        with suppress(AvshardsError):
            mark_for_rebuilding(self.cache, verify(self.cache).damage)

    @rule()
    def rescan(self):
        with suppress(AvshardsError):
            scan(self.listing, self.cache)

    @rule(chosen=some_names, left_out=st.sets(st.sampled_from(NAMES), max_size=2))
    def relabel(self, chosen, left_out):
        self.fakes ^= set(chosen)
        self.write_list(left_out)

    @rule(chosen=some_names, how=st.sampled_from(["removed", "removed", "emptied", "take 0", "take 1", "take 22"]))
    def change_videos(self, chosen, how):
        for name in chosen:
            if how == "removed":
                (self.build.source / f"{name}.mp4").unlink(missing_ok=True)
            else:
                self.write_video(name, "" if how == "emptied" else f"{name}\n{how}")

    @rule(part=st.sampled_from(PARTS), choice=choices, how=st.sampled_from(["hidden", "cut", "zeroed"]), tenths=choices)
    def harm(self, part, choice, how, tenths):
        places = sorted(self.cache.glob(part))
        if not places:
            return
        place = places[choice % len(places)]
        for file in sorted(place.iterdir()) if place.is_dir() else [place]:
            content = file.read_bytes()
            self.harmed.setdefault(file, content)
            kept = content[: len(content) * tenths // 12]
            if how == "hidden":
                file.unlink()
            else:
                file.write_bytes(kept if how == "cut" else kept.ljust(len(content), b"\0"))

    @precondition(lambda self: self.harmed)
    @rule(choice=choices, everything=st.booleans())
    def restore(self, choice, everything):
        files = sorted(self.harmed)
        for file in files if everything else [files[choice % len(files)]]:
            file.write_bytes(self.harmed.pop(file))

    @precondition(lambda self: self.old_manifests)
    @rule(choice=choices)
    def restore_an_old_manifest(self, choice):
        (self.cache / "manifest.parquet").write_bytes(self.old_manifests[choice % len(self.old_manifests)])

    @invariant()
    def every_wanted_sample_is_somewhere(self):
        if not any(file.suffix == ".tar" for file in self.harmed):
            assert self.wanted <= self.in_cache()

    def teardown(self):
        """With all put back and every video gone, one build gives a sound cache with a sample of each wanted video."""
        with self.cleanup:
            for shard in self.cache.glob("set-aside/*/*.tar"):
                home = self.cache / "shards" / shard.name
                if len(texts_in([shard])) >= len(texts_in([home] if home.exists() else [])):
                    shutil.move(shard, home)
            for file, content in self.harmed.items():
                file.write_bytes(content)
            self.change_videos(NAMES, "removed")
            self.run(replace=True)
            assert self.wanted <= self.in_cache()
            found = verify(self.cache)
            assert (found.damage, found.outdated) == ([], [])
            stored_names = [text.partition("\n")[0] for text in self.build.stored()]
            assert stored_names == sorted({text.partition("\n")[0] for text in self.wanted} | set(stored_names))


TestCacheHistory = CacheHistory.TestCase
# Shrinking a history takes many minutes, and one of 25 steps can be read as it is.
TestCacheHistory.settings = settings(
    max_examples=HISTORIES, stateful_step_count=25, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
