import pytest

from support.archives import ARCHIVES, unpack


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.removesuffix(".tar.xz"))
def expected(request, tmp_path, monkeypatch):
    """What a release found in its archive, a copy of which is the working folder."""
    folder, found = unpack(request.param, tmp_path)
    monkeypatch.chdir(folder)
    return found
