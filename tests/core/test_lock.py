import json
import subprocess
import sys
import threading

import pytest

from avshards.core import lock
from avshards.core.errors import AvshardsError
from avshards.core.storage import Location
from avshards.manifests.store import cache_lock

HOLD = """
import sys
from avshards.manifests.store import cache_lock
with cache_lock(sys.argv[1]):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["local", "s3"])
def cache(request, tmp_path):
    return Location.of(tmp_path if request.param == "local" else request.getfixturevalue("s3")) / "cache"


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(lock, "RENEW_S", 0.05)
    monkeypatch.setattr(lock, "EXPIRY_S", 0.3)


def test_a_second_writer_is_refused_until_the_first_is_killed(cache, caplog):
    command = [sys.executable, "-c", HOLD, str(cache)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(AvshardsError, match=f"has another writer, process {holder.pid} on "), cache_lock(cache):
            pass
        holder.kill()
    with cache_lock(cache):
        pass
    assert cache.list() == []
    assert "Waiting" not in caplog.text


def test_a_silent_writer_on_another_machine_is_displaced(cache, quick, caplog):
    (cache / ".writer-1.json").write_bytes(json.dumps({"host": "elsewhere", "pid": 7}).encode())
    with cache_lock(cache):
        assert not (cache / ".writer-1.json").exists()
    assert "whether process 7 on elsewhere still writes" in caplog.text


def test_a_writer_that_renews_on_another_machine_is_respected(cache, quick, monkeypatch):
    monkeypatch.setattr(lock, "EXPIRY_S", 30)
    with cache_lock(cache) as first:
        lock._lock_file(first.file).unlink()
        with pytest.raises(AvshardsError, match="has another writer"), cache_lock(cache):
            pass
        first.check()


def test_a_displaced_writer_stops(tmp_path, quick):
    with cache_lock(tmp_path) as lease, pytest.raises(AvshardsError, match="Another writer has taken over"):
        for _ in range(200):
            lease.file.delete()
            threading.Event().wait(0.05)
            lease.check()


def test_a_folder_that_holds_something_else_is_refused_and_untouched(cache):
    (cache / "thesis.tex").write_bytes(b"x")
    with pytest.raises(AvshardsError, match=r"holds something else \('thesis.tex'\)"), cache_lock(cache):
        pass
    assert [entry.base_name for entry in cache.list()] == ["thesis.tex"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "cache.json").write_text('{"format_version": 99}')
    with pytest.raises(AvshardsError, match="has cache format 99"), cache_lock(tmp_path):
        pass


def test_a_folder_made_in_vain_is_removed(tmp_path):
    with cache_lock(tmp_path / "mistyped"):
        pass
    assert list(tmp_path.iterdir()) == []
