"""Adding a setting or a column leaves what a release stored in use."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from avshards.core.digests import digest_of
from avshards.core.settings import former_values
from avshards.core.storage import Location
from avshards.manifests import AvshardsError, ScanSettings
from avshards.manifests.schema import ADDED_COLUMNS, SCHEMA
from avshards.pipeline import PreprocessSettings, open_cache
from avshards.training import ClipSettings, EvaluationSettings, TrainSettings
from support.archives import ARCHIVES, TRAINING, unpack, written

ROOT = Path(__file__).parents[2]
# A later avshards: in each file, the text before which a line is added. No default is the former behaviour.
ADDITIONS = {
    "pipeline/settings.py": ("    align:", '    sharpen: bool = setting(True, "New.", formerly=False)'),
    "manifests/datasets/settings.py": ("    corpus:", '    follow: bool = setting(True, "New.", formerly=False)'),
    "training/settings.py": ("    epochs:", '    smoothing: float = setting(0.1, "New.", formerly=0.0)'),
    "training/loader/settings.py": ("    jitter:", '    flip: bool = setting(True, "New.", formerly=False)'),
    "training/evaluation/settings.py": ("    resamples:", '    views: int = setting(2, "New.", formerly=1)'),
    # The released list has a column `studio` of its own, which has to make way.
    "manifests/schema.py": ('        ("race",', '        ("language", pa.string()), ("studio", pa.string()),'),
}
# Runs each command of a JSON list, and prints the exit status and the output of each.
DRIVER = """
import contextlib, io, json, sys
from avshards.cli.main import main

def run(command):
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            main([str(word) for word in command])
        except SystemExit as stop:
            return stop.code or 0, output.getvalue()

print(json.dumps({name: run(command) for name, command in json.loads(sys.argv[1]).items()}))
"""


def later_avshards(folder):
    package = folder / "avshards"
    for layer in ("core", "manifests", "pipeline", "training", "cli"):
        shutil.copytree(ROOT / layer, package / layer, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").touch()
    for name, (place, line) in ADDITIONS.items():
        source = (package / name).read_text()
        assert source.count(place) == 1
        (package / name).write_text(source.replace(place, f"{line}\n{place}"))
    schema = package / "manifests/schema.py"
    schema.write_text(schema.read_text().replace("ADDED_COLUMNS = (", 'ADDED_COLUMNS = ("language", "studio", '))
    return folder


def test_a_later_version_goes_on_as_before_and_starts_anew_with_its_defaults(expected, tmp_path):
    study = ["study", "recipe.toml", "cache", "--epochs", 1, *TRAINING]
    succeeding = {
        "query": ["query", "cache", "SELECT count(language) FROM manifest"],
        "preprocess": ["preprocess", "videos/numbered.csv", "cache", "--crop-size", 32],
        "resume": ["train", "cache", "--out", "stopped", "--epochs", 2, *TRAINING],
        "new run": ["train", "cache", "--out", "new", "--epochs", 1, *TRAINING],
        "evaluate": ["evaluate", "finished", "cache", "--gpus", 0, "--resamples", 0],
        "study": [*study, "--out", "study"],
        "study as asked": [*study, "--out", "study", "--flip", "--dry-run"],
        "new study": [*study, "--out", "new-study", "--dry-run"],
    }
    refused = {
        "other crops": ["preprocess", "videos/numbered.csv", "cache", "--sharpen"],
        "other training": ["train", "cache", "--out", "stopped", "--smoothing", 0.1],
    }
    runs = written(Path("study/runs"))
    environment = os.environ | {"PYTHONPATH": str(later_avshards(tmp_path / "later"))}
    command = [sys.executable, "-c", DRIVER, json.dumps(succeeding | refused)]
    results = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    output = {name: text for name, (_, text) in results.items()}
    assert [name for name, (status, _) in results.items() if status] == list(refused), output

    def stored(file, *keys):
        record = json.loads(Path(file).read_text())
        return [record[part][name] for part, name in keys]

    assert "nothing to process" in output["preprocess"]
    assert stored("cache/cache.json", ("settings", "sharpen"), ("scan_settings", "follow")) == [False, False]
    added = ("settings", "smoothing"), ("clips", "flip"), ("preprocessing", "sharpen")
    assert "at step 3." in output["resume"]
    assert stored("stopped/run.json", *added) == [0.0, False, False]
    assert stored("new/run.json", *added) == [0.1, True, False]
    assert "sharpen is False, not True" in output["other crops"]
    assert "smoothing is 0.0, not 0.1" in output["other training"]

    assert "1 of 1 trainings are finished" in output["study"] and written(Path("study/runs")) == runs
    assert all(change in output["study"] for change in ("smoothing = 0.0", "flip = False", "views = 1"))
    (released_run,) = Path("study/runs").iterdir()
    assert released_run.name not in output["study as asked"] + output["new study"]

    with pytest.raises(AvshardsError, match="'sharpen' is from a newer avshards than this one; upgrade it"):
        open_cache("cache")


def test_whatever_the_first_release_lacked_is_declared_as_added(tmp_path):
    folder, _ = unpack(ARCHIVES[0], tmp_path)
    run = json.loads((folder / "finished/run.json").read_text())
    first_settings = {
        PreprocessSettings: run["preprocessing"],
        TrainSettings: run["settings"],
        ClipSettings: run["clips"],
        ScanSettings: ["dataset", "fake_label", "corpus", "derive_audio_labels"],
        EvaluationSettings: [
            "aggregate",
            "clips",
            "split",
            "protocol",
            "where",
            "keep_seen",
            "batch_size",
            "resamples",
            "seed",
        ],
    }
    for kind, names in first_settings.items():
        undeclared = [field.name for field in dataclasses.fields(kind) if field.name not in former_values(kind)]
        assert undeclared == list(names), f"A setting that is added to {kind.__name__} needs `formerly=`."
    first_columns = pq.read_schema(folder / "unfinished/manifest.parquet").names
    undeclared = [name for name in SCHEMA.names if name not in ADDED_COLUMNS]
    assert undeclared == first_columns, "A column that is added to the schema belongs in ADDED_COLUMNS."
    assert SCHEMA.names[-1] == first_columns[-1], "An added column goes before the last, which a list's own follow."


def test_an_evaluation_of_another_cache_has_the_digest_of_the_first_release():
    assert digest_of(Location("/data/cache"), EvaluationSettings(aggregate="mean")) == "2431ce46de"
