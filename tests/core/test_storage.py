import errno

import pytest

from avshards.core import storage
from avshards.core.errors import AvshardsError
from avshards.core.storage import Location, with_retries


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return Location.of(tmp_path if request.param == "local" else request.getfixturevalue("s3")) / "folder"


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(folder):
    (folder / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), (folder / "file").create() as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert (folder / "file").read_bytes() == b"old"
    assert [entry.base_name for entry in folder.list()] == ["file"]


@pytest.mark.parametrize("address", ["s3://key:se/cret@bucket/x", "s3://bucket/x?secret_key=cret"])
def test_an_address_with_a_secret_is_refused_and_not_repeated(address):
    with pytest.raises(AvshardsError, match="give keys, region and endpoint as AWS_ variables") as refusal:
        Location.of(address)
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize(("code", "attempts"), [(errno.EIO, 3), (None, 3), (errno.ENOSPC, 1), (errno.EACCES, 1)])
def test_only_faults_that_may_pass_are_retried(monkeypatch, code, attempts):
    monkeypatch.setattr(storage, "RETRY_DELAYS_S", (0, 0))
    calls = []

    def fail():
        calls.append(code)
        raise OSError(code, "it failed")

    with pytest.raises(OSError, match="it failed"):
        with_retries(fail)
    assert len(calls) == attempts
