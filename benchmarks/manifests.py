"""The commands that work on a manifest, at FakeAVCeleb's size and at a million rows, and export beside copying.

python -m benchmarks.manifests [--rows 21544 1000000] [--megabytes 5000]
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng.zlib_ng import crc32

from avshards.cli.terminal import print_table
from avshards.core.storage import Location
from avshards.manifests import read_manifest
from avshards.manifests.schema import SPLITS, conform, manifest_from_rows
from avshards.manifests.store import CacheRecord, write_manifest, write_record
from avshards.pipeline import export
from avshards.pipeline.shards.shard import SHARDS_FOLDER, write_shard

from .results import save
from .timing import command_seconds, seconds

VIDEOS_PER_PERSON = 43
METHODS = ["faceswap", "fsgan", "wav2lip", "retalking"]
# A DFDC clip's sample, and a shard of the default size.
SAMPLE_BYTES, SAMPLES_PER_SHARD = 4_200_000, 60


def tangled_manifest(rows: int) -> pa.Table:
    """Everybody has one real video, and fakes with donors drawn from their whole demographic group, one of ten."""
    generator = np.random.default_rng(0)
    people = rows // VIDEOS_PER_PERSON // 10 * 10
    number = np.arange(rows)
    shown = number % people
    fake = number >= people
    donors = np.where(fake, generator.integers(people // 10, size=rows) * 10 + shown % 10, shown)

    def named(prefix: str, numbers: np.ndarray, suffix: str = "") -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast("string"), suffix, "")

    methods = pa.array(METHODS).take(pa.array(generator.integers(len(METHODS), size=rows), mask=~fake))
    identities = named("id", np.column_stack([shown, donors]).ravel())
    columns = {
        "key": named("video-", generator.integers(2**62, size=rows)),
        "path": named("videos/", number, ".mp4"),
        "original": pc.if_else(fake, named("videos/", shown, ".mp4"), None),
        "label": pc.if_else(fake, "fake", "real"),
        "audio_fake": fake & (generator.random(rows) < 0.5),
        "method": methods,
        "identity": named("id", shown),
        "identities": pa.ListArray.from_arrays(np.arange(rows + 1) * 2, identities),
        "race": named("group", shown % 10),
        "status": pa.repeat("pending", rows),
    }
    return conform(pa.table(columns))


def time_manifest(cache: Path, rows: int) -> dict[str, float]:
    write_record(cache, CacheRecord("videos", "list"))
    write_manifest(cache, tangled_manifest(rows))
    figures = {"split, s": command_seconds("split", cache)}
    kept = pc.is_in(read_manifest(cache, columns=["split"])["split"], pa.array(SPLITS))
    return figures | {
        "share kept": pc.mean(kept).as_py(),
        "query counts, s": command_seconds("query", cache, "counts"),
        "query shared-people, s": command_seconds("query", cache, "shared-people"),
        "protocols, s": command_seconds("protocols", cache),
        "split --export, s": command_seconds("split", cache, "--export", cache / "split.csv"),
        "split --import, s": command_seconds("split", cache, "--import", cache / "split.csv"),
    }


def time_export(folder: Path, megabytes: int) -> dict[str, float]:
    """Export neither decodes nor looks into a sample, so random bytes stand in for them."""
    cache, out, body = folder / "cache", folder / "out", os.urandom(SAMPLE_BYTES)
    stored = {"status": "ok", "sample_bytes": len(body), "sample_crc": crc32(body)}
    splits = np.random.default_rng(0).choice(SPLITS, megabytes * 10**6 // len(body), p=[0.6, 0.1, 0.3])
    rows = [stored | {"key": f"video-{number}", "split": split} for number, split in enumerate(splits.tolist())]
    for start in range(0, len(rows), SAMPLES_PER_SHARD):
        name, batch = f"{start:06d}.tar", rows[start : start + SAMPLES_PER_SHARD]
        written = write_shard(Location.of(cache / SHARDS_FOLDER / name), [(row, body) for row in batch])
        for row, offset in zip(batch, written.sample_offsets, strict=True):
            row |= {"shard": name, "sample_offset": offset}
    write_record(cache, CacheRecord("videos", "list"))
    write_manifest(cache, manifest_from_rows(rows))

    def copy(*, flush: bool) -> None:
        subprocess.run(["cp", "-r", cache / SHARDS_FOLDER, out], check=True)
        if flush:
            subprocess.run(["sync", *out.iterdir()], check=True)

    ways = {
        "cp, s": lambda: copy(flush=False),
        "cp and sync, s": lambda: copy(flush=True),
        "export(), s": lambda: export(cache, out),
        "avshards export, s": lambda: command_seconds("export", cache, out),
    }
    figures = dict.fromkeys(ways, float("inf"))
    for name, way in [*ways.items()] * 2:
        figures[name] = min(figures[name], seconds(way))
        shutil.rmtree(out)
    return figures | {"avshards export / cp and sync": figures["avshards export, s"] / figures["cp and sync, s"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[21_544, 1_000_000])
    parser.add_argument("--megabytes", type=int, default=5000, help="how much to export; 0 for nothing")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = {f"{rows:,} rows": time_manifest(Path(folder, str(rows)), rows) for rows in arguments.rows}
        if arguments.megabytes:
            figures[f"{arguments.megabytes:,} MB"] = time_export(Path(folder), arguments.megabytes)
    print_table(["input", "figure", "value"], [(name, *item) for name, own in figures.items() for item in own.items()])
    save("manifests", figures)


if __name__ == "__main__":
    main()
