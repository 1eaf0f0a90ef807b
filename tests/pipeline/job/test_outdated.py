"""A cache that a version resumes which makes samples otherwise."""

import functools
import io

import pytest

from avshards.manifests import audit_manifest, read_manifest
from avshards.manifests.store import write_manifest
from avshards.pipeline import verify
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.job import build as building
from avshards.pipeline.job import outdated
from avshards.pipeline.processing_version import PROCESSING_VERSION as OLD
from support.builds import Build, names

NAMES = names(7)
NEW = OLD + 1


class LaterBuild(Build):
    """As the next processing version builds. Its samples end in the word "later"."""

    def stand_in(self, before=None):
        process = super().stand_in(before)

        def process_otherwise(file, **arguments):
            video = process(io.BytesIO(file.read() + b"later"), **arguments)
            video.row["processing_version"] = NEW
            return video

        return process_otherwise


@pytest.fixture(scope="module", autouse=True)
def session():
    with ray_session(workers=2):
        yield


@pytest.fixture
def later(tmp_path, monkeypatch):
    earlier = Build(tmp_path)
    earlier.add(*NAMES)
    earlier.run()
    monkeypatch.setattr(outdated, "PROCESSING_VERSION", NEW)
    return LaterBuild(tmp_path)


def assert_stored(build, *, old):
    """Each video has one intact sample, of the new kind unless it is among `old`."""
    found = verify(build.cache)
    assert (found.damage, found.outdated, found.pending) == ([], [], 0)
    assert build.column("processing_version") == {name: OLD if name in old else NEW for name in NAMES}
    assert build.stored() == [name if name in old else f"{name}\nlater" for name in NAMES]


def test_a_mixture_is_announced_and_mended(later):
    later.add("extra")
    notes = " ".join(later.run(retry=("all",)).notes)
    assert later.calls == {"extra": 1}
    assert f"(7 by version {OLD}, 1 by version {NEW})" in notes and "Add --retry outdated to make 7 samples" in notes
    assert "mixed_versions" in [finding.kind for finding in audit_manifest(read_manifest(later.cache)).findings]

    summary = later.run(retry=("outdated",))
    assert later.calls == dict.fromkeys(NAMES, 1)
    assert (summary.not_renewed, set(later.column("processing_version").values())) == (0, {NEW})
    assert not any("version" in note or "outdated" in note for note in summary.notes)
    assert later.run(retry=("outdated",)).processed == 0


def test_the_user_is_warned_before_the_first_sample_of_another_kind(later, caplog):
    later.add("extra")
    later.run()
    assert "makes samples otherwise" in caplog.text


def test_a_sample_is_kept_where_its_video_has_gone_or_fails(later, cli, monkeypatch):
    def fail_some(name, attempt):
        if name == "v02":
            raise ValueError("a fault")
        return "no_face" if name == "v01" else None

    (later.source / "v00.mp4").unlink()
    monkeypatch.setattr(building, "run_build", functools.partial(building.run_build, process=later.stand_in(fail_some)))
    status, output, _ = cli("preprocess", later.source, later.cache, "--retry", "outdated")
    assert status == 1
    assert "Kept 2 outdated samples that could not be made again" in output
    assert "Kept 1 outdated sample whose videos have gone: 'v00.mp4'" in output
    assert_stored(later, old=NAMES[:3])


def test_a_stop_in_the_middle_loses_nothing_and_keeps_the_work_done(later):
    def stop_at_the_end(writer, suspect):
        if NEW in writer.manifest["processing_version"].to_pylist():
            raise KeyboardInterrupt

    before = read_manifest(later.cache)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "tidy_shards", stop_at_the_end)
        later.run(retry=("outdated",), limit=4)
    renewed = set(later.calls)
    write_manifest(later.cache, before)  # as if killed before it was saved
    assert (len(renewed), verify(later.cache).damage) == (4, [])

    assert later.run().processed == 0
    assert_stored(later, old=set(NAMES) - renewed)


def test_samples_of_a_newer_version_are_never_replaced(later, monkeypatch):
    later.run(retry=("outdated",))
    assert_stored(later, old=[])
    monkeypatch.undo()
    summary = Build(later.source.parent).run(retry=("outdated",))
    assert summary.processed == 0 and any("A newer avshards" in note for note in summary.notes)
