"""`scan` and `audit` on 120,000 videos, through the command line; or how often the audit raises a false alarm.

python -m benchmarks.audit
python -m benchmarks.audit --calibrate 200
"""

import argparse
import json
import tempfile
from pathlib import Path

from avshards.cli.terminal import print_table
from avshards.core.tables import save_csv
from avshards.manifests import audit_manifest
from avshards.manifests.store import CacheRecord, write_manifest, write_record
from tests.support.measurements import flags_anything, measured_manifest, with_shuffled_labels

from .results import save
from .timing import command_seconds

PARTS = 50


def time_commands(folder: Path) -> dict[str, float]:
    manifest = measured_manifest(people=1000, originals=24)
    write_record(folder / "cache", CacheRecord("videos", "list"))
    write_manifest(folder / "cache", manifest)
    rows = manifest.select(["path", "label", "identity", "method", "original"])
    size, paths = len(rows) // PARTS, []
    for number in range(PARTS):
        part, entries = folder / "dfdc" / f"part{number}", rows.slice(number * size, size).to_pylist()
        part.mkdir(parents=True)
        for row in entries:
            (part / row["path"]).touch()
            paths.append(f"dfdc/{part.name}/{row['path']}")
        metadata = {
            row["path"]: {"label": row["label"], "split": "train", "original": row["original"]} for row in entries
        }
        (part / "metadata.json").write_text(json.dumps(metadata))
    save_csv(folder / "list.csv", rows.drop_columns("original").set_column(0, "path", [paths]))

    lines = ("scan dfdc one", "scan list.csv two", "audit cache", "audit cache --html page.html --no-faces")
    return {line: command_seconds(*line.split(), folder=folder) for line in lines}


def false_alarms(audits: int) -> list[dict[str, object]]:
    rows = []
    for people in (12, 100):
        for by in ("video", "original", "person"):
            manifests = (measured_manifest(people=people, seed=seed) for seed in range(audits))
            shuffled = (with_shuffled_labels(manifest, by=by, seed=audits + n) for n, manifest in enumerate(manifests))
            flagged = sum(flags_anything(audit_manifest(manifest)) for manifest in shuffled)
            rows.append({"people": people, "labels drawn by": by, "audits": audits, "flagged": flagged})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrate", type=int, metavar="AUDITS", help="Audit this many shuffled manifests a case.")
    if audits := parser.parse_args().calibrate:
        rows = false_alarms(audits)
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        save("audit_calibration", {"cases": rows})
        return
    with tempfile.TemporaryDirectory() as folder:
        seconds = time_commands(Path(folder))
    print_table(["120,000 videos", "seconds"], [(command, round(value, 1)) for command, value in seconds.items()])
    save("audit", {"seconds": seconds})


if __name__ == "__main__":
    main()
