import json
import tarfile

import pyarrow.parquet as pq
import pytest
import webdataset

from avshards.core.storage import Location
from avshards.manifests import AvshardsError
from avshards.manifests.schema import with_columns
from avshards.manifests.store import write_manifest
from avshards.pipeline import export, split_cache
from avshards.pipeline.shards import exporting
from support.caches import write_cache
from support.rows import pairs


def make_cache(place):
    write_cache(place, [row | {"status": "ok", "num_frames": 3} for row in pairs(20)], crop_size=16)
    return split_cache(place).manifest


@pytest.fixture
def cache(tmp_path):
    make_cache(tmp_path / "cache")
    return tmp_path / "cache"


def members(files):
    found = {}
    for file in files:
        with tarfile.open(file) as tar:
            found |= {member.name: tar.extractfile(member).read() for member in tar}
    return found


def test_each_split_becomes_a_series_of_the_same_bytes(cache, tmp_path):
    done = export(cache, tmp_path / "out", shard_megabytes=0.1)
    assert members((tmp_path / "out").glob("*.tar")) == members((cache / "shards").glob("*.tar"))
    rows = pq.read_table(cache / "manifest.parquet").to_pylist()
    assert [series.split for series in done.series] == ["train", "val", "test"]
    assert "{000000.." in done.series[0].pattern
    for series in done.series:
        keys = [sample["__key__"] for sample in webdataset.WebDataset(series.pattern, shardshuffle=False)]
        assert sorted(keys) == sorted(row["key"] for row in rows if row["split"] == series.split)


def test_the_exported_manifest_locates_each_sample(cache, tmp_path):
    export(cache, tmp_path / "out", shard_megabytes=0.1)
    rows = pq.read_table(tmp_path / "out/manifest.parquet").to_pylist()
    assert len(rows) == 60
    for row in rows:
        content = (tmp_path / "out" / row["shard"]).read_bytes()
        assert content[row["sample_offset"] :].startswith(f"{row['key']}.index".encode())


def test_a_protocol_and_a_condition_choose_the_videos(cli, cache, tmp_path):
    arguments = ["--protocol", "method:wav2lip", "--where", "label = 'fake'", "--split", "train", "--split", "test"]
    assert cli("export", cache, tmp_path / "out", *arguments)[0] == 0
    methods = {
        file.name: [json.loads(content)["method"] for name, content in members([file]).items() if name.endswith("json")]
        for file in (tmp_path / "out").glob("*.tar")
    }
    assert methods == {"train-000000.tar": ["faceswap"] * 12, "test-000000.tar": ["wav2lip"] * 6}


def test_from_s3_to_s3(s3, cache, tmp_path):
    make_cache(f"{s3}/cache")
    export(f"{s3}/cache", f"{s3}/out")
    export(cache, tmp_path / "out")
    assert Location.of(f"{s3}/out/val-000000.tar").read_bytes() == (tmp_path / "out/val-000000.tar").read_bytes()


def test_an_unfinished_cache_is_exported_with_a_warning(cli, cache, tmp_path):
    manifest = pq.read_table(cache / "manifest.parquet")
    write_manifest(cache, with_columns(manifest, status=["pending"] * 2 + ["ok"] * 58))
    status, out, _ = cli("export", cache, tmp_path / "out")
    assert status == 1
    assert "Left out 2 videos whose status is pending." in out


@pytest.mark.parametrize("damage", ["is missing", "is cut short", "fails its checksum"])
def test_damage_stops_the_export_and_leaves_no_part_of_a_series(cache, tmp_path, damage):
    shard = max((cache / "shards").iterdir())
    content = shard.read_bytes()
    shard.unlink()
    if damage != "is missing":
        shard.write_bytes(content[:4000] if damage == "is cut short" else content[:4000] + b"\xaa\xbb" + content[4002:])
    with pytest.raises(AvshardsError, match=damage):
        export(cache, tmp_path / "out", shard_megabytes=0.05)
    assert not list(tmp_path.glob("out/*"))


def test_ctrl_c_leaves_no_part_of_a_series(cli, cache, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(exporting, "write_manifest", interrupt)
    assert cli("export", cache, tmp_path / "out")[0] == 130
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("out", "arguments", "message"),
    [
        ("cache", [], "holds something already"),
        ("cache/cache.json", [], "holds something already"),
        ("out", ["--where", "false"], "no video meets"),
        ("out", ["--split", "dev"], "There is no split 'dev'"),
        ("out", ["--shard-megabytes", "0"], "must be above 0"),
    ],
)
def test_a_mistake_gets_one_line(cli, cache, tmp_path, out, arguments, message):
    status, _, error = cli("export", cache, tmp_path / out, *arguments)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert not (tmp_path / "out").exists()


def test_a_killed_exports_partial_files_are_cleared_and_its_tars_are_not(cache, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for name in ("train-000000.tar", ".train-000001.tar.0a1b2c3d.partial"):
        (out / name).write_text("left")
    with pytest.raises(AvshardsError, match="tars of an unfinished export"):
        export(cache, out)
    assert [file.name for file in out.iterdir()] == ["train-000000.tar"]
    (out / "train-000000.tar").rename(out / ".train-000000.tar.0a1b2c3d.partial")
    assert export(cache, out).series
    assert not list(out.glob(".*"))
