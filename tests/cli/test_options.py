"""A flag that is given counts, whatever its value, and every flag is a key of the TOML file."""

import json
import re

import pytest

from avshards.cli.main import COMMANDS
from avshards.manifests import read_manifest
from avshards.manifests.store import read_record
from avshards.pipeline import PreprocessSettings, preprocess
from support.runs import write_labelled

WITHOUT_OPTIONS = ("demo", "protocols", "verify")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("options") / "cache")


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "config.toml").write_text(text)
        return "--config", tmp_path / "config.toml"

    return write


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_a_toml_key(cli, config, command):
    flags = set(re.findall(r"^  --([\w-]+)", cli(command, "--help")[1], re.MULTILINE)) - {"help", "config"}
    assert bool(flags) == (command not in WITHOUT_OPTIONS)
    if flags:
        error = cli(command, *config("zzz = 1"))[2]
        keys = error.strip().removesuffix(".").partition("the settings are ")[2].split(", ")
        assert set(keys) == {flag.replace("-", "_") for flag in flags}


def test_a_commands_own_options_come_from_the_file_unless_flags_give_them(cli, config, cache, tmp_path):
    assert cli("export", cache, tmp_path / "val", *config('split = ["val"]\nshard_megabytes = 64'))[0] == 0
    assert cli("export", cache, tmp_path / "test", *config('split = "val"'), "--split", "test")[0] == 0
    assert sorted(tar.name for tar in tmp_path.glob("*/*.tar")) == ["test-000000.tar", "val-000000.tar"]
    assert json.loads(cli("query", cache, "SELECT 1 AS one", *config('format = "json"'))[1]) == [{"one": 1}]
    assert "trainings are finished" in cli("study", "table1", cache, *config('out = "studies"\ndry_run = true'))[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("face_similarity = 50", "face_similarity is 50.0; it must lie between 0 and 1"),
        ("face_similarity = true", "Invalid value for '--face-similarity'"),
        ("face_similarity = [0.5]", "face_similarity is [0.5]; it must be a single value"),
        ("face_similarty = 0.5", "did you mean 'face_similarity'?"),
    ],
)
def test_a_wrong_key_is_named(cli, config, cache, text, message):
    status, _, error = cli("split", cache, *config(text))
    assert status == 2 and message in error


def test_a_study_runs_the_standard_protocol_when_asked(cli, config, cache, tmp_path):
    for asking in (("--protocol", "standard"), config('protocol = "standard"')):
        output = cli("study", "table2", cache, "--out", tmp_path, "--dry-run", *asking)[1]
        assert {line.split()[1] for line in output.splitlines()[2:]} == {"standard"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("study table2 CACHE --out out --jitter", "jitter is True, but every variant of table2 sets its own"),
        ("split CACHE --export split.csv --seed 0", "--export writes the stored split"),
        ("split CACHE --import split.csv --policy strict", "--import takes the split as listed"),
        ("evaluate run --clips 5", "clips is 5, but only the first is scored"),
        ("predict run video.mp4 --clips 5", "clips is 5, but only the first is scored"),
        ("evaluate CACHE --scores scores.csv --aggregate first", "A file of scores needs no model"),
    ],
)
def test_a_flag_without_effect_is_refused_at_its_default_value_too(cli, cache, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    status, _, error = cli(*(cache if word == "CACHE" else word for word in command.split()))
    assert (status, error.count("\n")) == (2, 1) and message in error


def test_a_dataset_of_crops_is_searched_for_faces_only_when_asked(cli, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "meta_data.csv").write_text(
        "source,target1,target2,method,category,type,race,gender,path,\n"
        "id00001,-,-,real,A,RealVideo-RealAudio,African,men,1.mp4,FakeAVCeleb/RealVideo-RealAudio/African/men/id00001\n"
    )
    cli("preprocess", source, tmp_path / "plain", "--crop-size", 64)
    preprocess(source, tmp_path / "object", settings=PreprocessSettings(crop_size=64))
    cli("preprocess", source, tmp_path / "asked", "--no-cropped")
    cli("preprocess", source, tmp_path / "asked")
    assert read_manifest(tmp_path / "asked")["dataset"].to_pylist() == ["fakeavceleb"]
    cropped = [read_record(tmp_path / name).settings["cropped"] for name in ("plain", "object", "asked")]
    assert cropped == [True, True, False]
