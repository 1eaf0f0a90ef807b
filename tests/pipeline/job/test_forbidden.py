"""A source on S3 in which one object answers 403."""

import pytest

from avshards.pipeline.cluster.connection import ray_session
from support.builds import Build, names
from support.object_server import serving

NAMES = names(3)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("buckets")) as server, ray_session(workers=1):
        yield server


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_forbidden_object_costs_that_video_alone(server, method):
    build = Build(server.root)
    build.cache = server.root / f"cache-{method}"
    build.add(*NAMES)
    server.forbidden = {(method, "v00.mp4")}  # the first, which also tests the nodes
    listed = server.root / "all.csv"
    listed.write_text("path\n" + "".join(f"s3://videos/{name}.mp4\n" for name in NAMES))

    build.run(source=listed)

    assert list(build.column("status").values()) == ["unreadable", "ok", "ok"]
    assert build.column("error")["s3://videos/v00"] == "there is no permission to read it"
