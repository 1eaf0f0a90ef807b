import shutil
from dataclasses import replace
from statistics import fmean

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from avshards.core.storage import Location
from avshards.manifests.schema import with_columns
from avshards.manifests.splits.record import SplitRecord, with_record
from avshards.manifests.store import read_manifest, read_record, write_manifest, write_record
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.people.stored_subjects import with_subjects
from avshards.training import TrainSettings, evaluate, load_run
from avshards.training.study.studies import plan_study
from support.archives import written
from support.runs import FLAGS, labelled_videos, people, write_labelled

SMALL = (*FLAGS, "--epochs", 1)
RECIPE = """
protocols = ["method:*"]
average = true
trimmed = true
[variants]
Plain = {}
[evaluations]
first = {}
mean = { aggregate = "mean" }
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("study") / "cache")


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "mine.toml").write_text(RECIPE)
    return tmp_path / "mine.toml"


def table_rows(folder):
    lines = [line for line in (folder / "table.md").read_text().splitlines() if line.startswith("| ")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def test_the_table_holds_what_evaluate_gives_and_nothing_is_done_twice(cli, cache, recipe, tmp_path):
    out = tmp_path / "out"
    assert cli("study", recipe, cache, "--out", out, *SMALL)[0] == 0
    runs = {run.record.settings.protocol: run for run in map(load_run, (out / "runs").iterdir())}
    assert len(list((out / "runs").iterdir())) == len(runs) == 2
    assert runs["method:swap"].record.classes == ["real", "clone (fake audio)"]

    aucs = {}
    for name in ("clone", "swap"):
        scored = evaluate(runs[f"method:{name}"])
        aucs[name] = [100 * scored.figures(trimmed=trimmed)["auc"] for trimmed in (False, True)]
    aucs["average"] = [fmean(pair) for pair in zip(*aucs.values(), strict=True)]
    expected = {name: f"{auc:.2f} ({trimmed - auc:+.2f})" for name, (auc, trimmed) in aucs.items()}
    assert table_rows(out / "mine")["Plain first"] == expected
    results = pq.read_table(out / "mine" / "results.parquet").filter(pc.field("by") == "overall")
    assert len(results) == 2 * 2 * 2  # protocols, evaluations, untrimmed and trimmed
    assert (out / "mine" / "figure.png").read_bytes().startswith(b"\x89PNG")

    # Another recipe that needs the same models, on a copy of the cache, trains and scores nothing.
    before = written(out / "runs")
    (tmp_path / "other.toml").write_text('protocols = ["method:swap"]\nfigure = "embeddings"\nby_manipulation = true')
    moved = shutil.copytree(cache, tmp_path / "moved")
    status, output, _ = cli("study", tmp_path / "other.toml", moved, "--out", out, *SMALL)
    assert (status, written(out / "runs")) == (0, before)
    assert "1 of 1 trainings are finished" in output
    assert table_rows(out / "other") == {"swap / swap (real audio)": {"SIMBA": f"{aucs['swap'][0]:.2f}"}}


def test_tables_are_not_overwritten_while_they_are_the_only_results(cli, cache, recipe, tmp_path):
    out = tmp_path / "out"
    command = ("study", recipe, cache, "--out", out, *SMALL, "--protocol", "method:swap")
    (out / "mine").mkdir(parents=True)
    (out / "mine/table.tex").write_text("my own")
    status, _, error = cli(*command)
    assert status == 2 and "table.tex is not part of a whole study" in error
    assert (out / "mine/table.tex").read_text() == "my own"

    (out / "mine/table.tex").unlink()
    assert cli(*command)[0] == 0
    before = written(out / "mine")
    away = (out / "runs").rename(tmp_path / "away")
    status, _, error = cli(*command, "--seed", 7)
    assert status == 2 and "holds the only results of 1 run" in error

    away.rename(out / "runs")
    metrics = next(out.glob("runs/*/evaluations/*/metrics.json"))
    metrics.write_text('{"scored":')
    status, _, error = cli(*command)
    assert status == 2 and "metrics.json is damaged" in error
    assert written(out / "mine") == before
    metrics.unlink()
    assert cli(*command)[0] == 0


def test_a_dry_run_lists_each_training_and_writes_nothing(cli, cache, recipe, tmp_path):
    status, output, _ = cli("study", recipe, cache, "--out", tmp_path / "out", "--dry-run", "--seeds", 3, "--seed", 5)
    listed = [line.split()[1:5] for line in output.splitlines()[2:]]
    assert listed == [[f"method:{name}", "Plain", str(seed), "new"] for seed in (5, 6, 7) for name in ("clone", "swap")]
    assert status == 0 and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("column", "value"), [("split", "test"), ("label", "fake"), ("status", "no_face"), ("identity", "h"), ("race", "x")]
)
def test_a_changed_cache_reuses_nothing(cache, recipe, tmp_path, column, value):
    changed = shutil.copytree(cache, tmp_path / "changed")
    manifest = read_manifest(changed)
    write_manifest(changed, with_columns(manifest, **{column: [value, *manifest[column].to_pylist()[1:]]}))
    before, after = ({trial.run for trial in plan_study(recipe, [one], tmp_path).trials} for one in (cache, changed))
    assert len(before) == 2 and before.isdisjoint(after)


def test_an_added_column_counts_only_where_a_condition_names_it(cache, recipe, tmp_path):
    changed = shutil.copytree(cache, tmp_path / "changed")
    manifest = read_manifest(changed)
    write_manifest(changed, with_columns(manifest, processing_version=[2] * len(manifest)))

    def is_reused(where):
        plans = (plan_study(recipe, one, tmp_path, settings=TrainSettings(where=where)) for one in (cache, changed))
        return len({plan.trials[0].run for plan in plans}) == 1

    assert is_reused(None) and not is_reused("Processing_Version = 2")


def test_both_directions_train_at_the_lower_rate_and_test_on_the_other_cache(cache, tmp_path):
    videos = people("train", "klm") + people("val", "n") + people("test", "op")
    high = write_labelled(tmp_path / "high", [video | {"sample_rate": 48000} for video in videos])
    trials = plan_study("figure6", [cache, high], tmp_path).trials
    directions = {(trial.cache.name, trial.clips.sample_rate, trial.scorings[0].cache.name) for trial in trials}
    assert directions == {("cache", None, "high"), ("high", 16000, "cache")}
    assert {trial.run for trial in plan_study("table1", str(cache), tmp_path).trials} < {trial.run for trial in trials}


@pytest.mark.parametrize(
    ("dataset", "policy", "note"),
    [("fakeavceleb", "paper", None), ("fakeavceleb", "strict", "--policy paper"), ("list", "paper", "for fakeavceleb")],
)
def test_published_figures_appear_only_where_they_compare(cli, cache, tmp_path, dataset, policy, note):
    copy = shutil.copytree(cache, tmp_path / "copy")
    write_record(copy, replace(read_record(copy), dataset=dataset))
    write_manifest(copy, with_record(read_manifest(copy), SplitRecord(policy)))
    _, output, _ = cli("study", "table1", copy, "--out", tmp_path, *SMALL)
    rows = table_rows(tmp_path / "table1")
    if note:
        assert list(rows) == ["SIMBA binary", "SIMBA multiclass"] and note in output
    else:
        assert rows["SIMBA binary (paper)"] == {"standard AUC": "99.91", "standard AP": "99.99"}
        assert rows["AVFF (paper)"] == {"standard AUC": "99.10", "standard AP": "-"}
    assert "size = small" in (tmp_path / "table1" / "table.md").read_text()


def test_one_impossible_training_spares_the_others_and_leaves_no_average(cli, recipe, tmp_path):
    videos = [video for video in labelled_videos() if (video["method"], video["split"]) != ("clone", "train")]
    cache = write_labelled(tmp_path / "cache", videos)
    status, _, error = cli("study", recipe, cache, "--out", tmp_path, *SMALL)
    assert status == 2 and "1 of 2 trainings failed. cache, method:swap, Plain, seed 0: The train split has" in error
    row = table_rows(tmp_path / "mine")["Plain first"]
    assert row["swap"] == row["average"] == "-" != row["clone"]


@pytest.mark.slow
def test_ray_gives_the_same_results_as_this_process(cli, cache, recipe, tmp_path):
    # Both variants are one model, which only one task may write.
    recipe.write_text('[variants]\nOne = {}\nSame = { variant = "binary" }\nOther = { jitter = false }')
    with ray_session(workers=1):
        assert cli("study", recipe, cache, "--out", tmp_path / "ray", "--address", "auto", *SMALL)[0] == 0
        status, _, error = cli("study", recipe, cache, "--out", tmp_path / "big", "--address", "auto", "--gpus", 4)
    assert status == 2 and "No node of the Ray cluster has the 4 GPUs" in error
    assert cli("study", recipe, cache, "--out", tmp_path / "here", *SMALL)[0] == 0
    ray, here = (pq.read_table(tmp_path / name / "mine" / "results.parquet") for name in ("ray", "here"))
    assert ray["log_loss"].to_pylist() == pytest.approx(here["log_loss"].to_pylist(), rel=1e-2)
    assert len(list((tmp_path / "ray" / "runs").iterdir())) == 2


def test_a_study_lives_on_s3(cli, cache, s3, tmp_path):
    (tmp_path / "one.toml").write_text("")
    assert cli("study", tmp_path / "one.toml", cache, "--out", f"{s3}/study", *SMALL)[0] == 0
    assert (
        "1 of 1 trainings" in cli("study", tmp_path / "one.toml", cache, "--out", f"{s3}/study", "--dry-run", *SMALL)[1]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["table9"], "There is no recipe 'table9'; give a TOML file or one of table1, table2"),
        (["figure6"], "figure6 needs two caches"),
        (["figure9"], "has no protocol 'method:fsgan'; its protocols are standard, method:clone"),
        (["table2", "--no-jitter"], "jitter is False, but every variant of table2 sets its own"),
        (["table1", "--seeds", 0], "seeds is 0; it must be at least 1"),
        (["table1", "nowhere"], "is not a cache"),
    ],
)
def test_a_wrong_request_gets_one_line(cli, cache, tmp_path, arguments, message):
    status, _, error = cli("study", *arguments, cache, "--out", tmp_path / "out")
    assert (status, error.count("\n")) == (2, 1) and message in error
    assert not (tmp_path / "out").exists()


def test_all_trials_choose_their_videos_by_the_rule_that_the_study_began_with(cli, tmp_path):
    videos = labelled_videos()
    videos[0] |= {"tracks": videos[0]["tracks"] * 2, "face_sides": [200, 50]}
    cache = write_labelled(tmp_path / "cache", videos)
    recipe = tmp_path / "plain.toml"
    recipe.write_text('protocols = ["standard"]')

    def training_videos(out, *, seeds):
        assert cli("study", recipe, cache, "--out", tmp_path / out, "--seeds", seeds, *SMALL)[0] == 0
        return [load_run(run).record.train.videos for run in (tmp_path / out / "runs").iterdir()]

    assert training_videos("begun", seeds=1) == [19]
    write_manifest(cache, with_subjects(Location.of(cache), read_manifest(cache))[0])
    assert training_videos("begun", seeds=2) == [19, 19]
    assert "No training uses videos with bystanders" in (tmp_path / "begun" / "plain" / "table.md").read_text()

    assert training_videos("new", seeds=1) == [20]
    assert len({run.name for run in tmp_path.glob("*/runs/*")}) == 3
