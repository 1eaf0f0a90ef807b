"""Which videos are perturbed how, and the record of it in the manifest."""

import json
from collections import Counter, defaultdict

import pytest

from avshards.core.errors import AvshardsError
from avshards.manifests.scanning import scan
from avshards.manifests.schema import manifest_from_rows, upgraded, without_added_columns
from avshards.manifests.store import read_manifest, write_manifest
from avshards.pipeline import PreprocessSettings
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.perturb.columns import with_perturbations
from avshards.pipeline.perturb.plan import plan_for
from avshards.pipeline.settings import AUGMENTERS, DISTRACTORS
from support.archives import written
from support.builds import Build, names

COLUMNS = ["key", "augmenter", "distractor", "perturbation_parameters", "perturbed_by_avshards"]


def recorded(count, label="real", **settings):
    manifest = manifest_from_rows({"key": str(number), "label": label} for number in range(count))
    return with_perturbations(manifest, PreprocessSettings(**settings)).select(COLUMNS).to_pylist()


def test_the_mix_has_the_papers_shares():
    rows = recorded(5000, perturb="dfdc")
    for column, kinds, share in (("augmenter", AUGMENTERS, 0.7), ("distractor", DISTRACTORS, 0.3)):
        shares = {name: count / 5000 for name, count in Counter(row[column] for row in rows).items()}
        assert shares == pytest.approx({None: 1 - share} | dict.fromkeys(kinds, share / len(kinds)), abs=0.015)
    assert sum(bool(row["augmenter"] and row["distractor"]) for row in rows) / 5000 == pytest.approx(0.21, abs=0.015)


def test_the_seed_decides_and_the_label_does_not():
    real = recorded(50, perturb="dfdc")
    assert real == recorded(50, "fake", perturb="dfdc")
    assert [row["augmenter"] for row in real] != [r["augmenter"] for r in recorded(50, perturb="dfdc", perturb_seed=1)]


def test_one_name_goes_to_every_video():
    assert {(row["augmenter"], row["distractor"]) for row in recorded(30, perturb="blur")} == {("blur", None)}
    assert {(row["augmenter"], row["distractor"]) for row in recorded(30, perturb="text")} == {(None, "text")}
    assert {row["perturbation_parameters"] for row in recorded(3)} == {None}


def test_names_and_levels_are_those_of_dfdcs_test_set(shared):
    levels = defaultdict(lambda: defaultdict(set))
    for entry in json.loads((shared / "metadata/dfdc/test/metadata.json").read_text()).values():
        for name, parameters in (item for changes in entry["augmentations"].values() for item in changes.items()):
            levels[name].update({what: levels[name][what] | {level} for what, level in parameters.items()})
    assert levels.keys() - {"dog_filter", "flower_filter", "df_tricks"} == {*AUGMENTERS, *DISTRACTORS}
    for name, ours in (AUGMENTERS | DISTRACTORS).items():
        levels[name].pop("random_movement", None)
        assert {what: set(options) for what, options in ours.items()} == levels[name]


def test_the_sources_own_perturbations_stay_beside_ours():
    own = {"key": "a", "augmenter": "noise", "perturbation_parameters": '{"augmenter": {"noise": {"level": 25}}}'}
    settings = PreprocessSettings(perturb="hflip")
    (row,) = with_perturbations(with_perturbations(manifest_from_rows([own]), settings), settings).to_pylist()
    assert row["augmenter"] == "hflip+noise"
    assert json.loads(row["perturbation_parameters"]) == {"augmenter": {"hflip": {}, "noise": {"level": 25}}, "seed": 0}


def test_a_seed_among_the_sources_own_parameters_is_not_taken_for_ours():
    own = {"key": "a", "augmenter": "noise", "perturbation_parameters": '{"augmenter": {"noise": {"seed": 7}}}'}
    released = upgraded(without_added_columns(manifest_from_rows([own])))
    assert released["perturbed_by_avshards"].to_pylist() == [False]
    (row,) = with_perturbations(released, PreprocessSettings(perturb="hflip")).to_pylist()
    assert (row["augmenter"], row["perturbed_by_avshards"]) == ("hflip+noise", True)


def test_a_mistyped_name_lists_the_choices():
    with pytest.raises(AvshardsError, match="perturb is 'grayscale'; it must be one of dfdc, blur"):
        PreprocessSettings(perturb="grayscale")


def test_the_columns_reach_the_manifest_and_survive_later_runs(tmp_path):
    build, settings = Build(tmp_path), PreprocessSettings(perturb="dfdc", perturb_seed=3)
    build.add(*names(10))
    with ray_session(workers=1):
        build.run(lambda name, _: "no_face" if name == "v03" else None, settings=settings)
        first = read_manifest(build.cache).select(COLUMNS)
        for row in first.to_pylist():
            plan = plan_for(row["key"], "dfdc", 3)
            changes = {kind: getattr(plan, kind) for kind in ("augmenter", "distractor")}
            assert [row[kind] for kind in changes] == [change and change.name for change in changes.values()]
            parameters = {kind: {change.name: change.parameters} for kind, change in changes.items() if change}
            assert json.loads(row["perturbation_parameters"]) == parameters | {"seed": 3}
            assert row["perturbed_by_avshards"] is True

        def rescan():
            scan(build.source, build.cache)

        def store_as_the_first_release_did():
            write_manifest(build.cache, without_added_columns(read_manifest(build.cache)))

        shards = written(build.cache / "shards")
        as_released = (store_as_the_first_release_did, build.run, store_as_the_first_release_did, rescan)
        for again in (build.run, rescan, *as_released):
            again()
            assert read_manifest(build.cache).select(COLUMNS).equals(first)
            assert written(build.cache / "shards") == shards

        (build.cache / "manifest.parquet").unlink()
        build.run()
        assert read_manifest(build.cache).select(COLUMNS).equals(first)
