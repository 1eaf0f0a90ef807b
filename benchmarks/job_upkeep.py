"""`preprocess` with nothing left to do on 120,000 videos, and `verify` beside reading the same bytes."""

import argparse
import dataclasses
import tempfile
import zlib
from pathlib import Path

import numpy as np

from avshards.cli.terminal import print_table
from avshards.core.storage import Location
from avshards.manifests import scan
from avshards.manifests.results import with_results
from avshards.manifests.schema import MEASURED, with_columns
from avshards.manifests.splits.assign import extend_split
from avshards.manifests.store import read_record, write_manifest, write_record
from avshards.pipeline import PreprocessSettings, verify
from avshards.pipeline.shards.records import commit_shard, shard_name
from avshards.pipeline.shards.shard import LABEL_COLUMNS
from tests.support.measurements import measured_manifest

from .job_sources import VIDEOS_PER_PERSON, write_list
from .results import save
from .timing import command, seconds

# As in a build of DFDC.
SAMPLES_PER_SHARD, SAMPLE_BYTES = 60, 8192 * 512


def finished_cache(folder: Path, *, videos: int, sample_bytes: int) -> None:
    """`videos/list.csv` and its `cache`, whose samples are noise."""
    folder.mkdir(parents=True)
    (folder / "empty").touch()
    cache = Location.of(folder / "cache")
    manifest = scan(write_list(folder / "videos", [folder / "empty"], videos), cache).manifest
    measured = measured_manifest(people=videos // VIDEOS_PER_PERSON, originals=VIDEOS_PER_PERSON // 5)
    manifest = with_columns(manifest, **{name: measured[name] for name in MEASURED.names})
    body = np.random.default_rng(0).bytes(sample_bytes)
    stored = {"status": "ok", "sample_bytes": sample_bytes, "sample_crc": zlib.crc32(body)}
    placed = []
    columns = dict.fromkeys(["key", *LABEL_COLUMNS, *MEASURED.names])
    for number, batch in enumerate(manifest.select(list(columns)).to_batches(SAMPLES_PER_SHARD)):
        rows = [row | stored for row in batch.to_pylist()]
        placed += commit_shard(cache, shard_name(number, rows), rows, [body] * len(rows))
    write_manifest(cache, extend_split(with_results(manifest, placed)).manifest)
    write_record(cache, dataclasses.replace(read_record(cache), settings=dataclasses.asdict(PreprocessSettings())))


def resume(folder: Path) -> None:
    assert "nothing to process" in command("preprocess", folder / "videos/list.csv", folder / "cache")


def read_shards(cache: Path) -> None:
    piece = bytearray(1 << 20)
    for shard in cache.glob("shards/*.tar"):
        with shard.open("rb", buffering=0) as file:
            while file.readinto(piece):
                pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep the two caches in this folder, and use them if they are there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        many, large = (Path(arguments.work or scratch, name) for name in ("many", "large"))
        if not large.exists():
            finished_cache(many, videos=120_000, sample_bytes=512)
            finished_cache(large, videos=1200, sample_bytes=SAMPLE_BYTES)
        timings = {
            "preprocess, nothing to do": (resume, many),
            "reading 5 GB": (read_shards, large / "cache"),
            "verify()": (verify, large / "cache"),
            "avshards verify": (command, "verify", large / "cache"),
        }
        best = {name: min(seconds(*work) for _ in range(2)) for name, work in timings.items()}
    print_table(["what", "seconds"], [(name, round(value, 2)) for name, value in best.items()])
    save("job_upkeep", {"seconds": best})


if __name__ == "__main__":
    main()
