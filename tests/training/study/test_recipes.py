"""Every shipped recipe, scaled down, on toy videos laid out as the paper's two datasets are released."""

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from avshards.manifests.splits.assign import compute_split
from avshards.manifests.splits.settings import SplitSettings
from avshards.manifests.store import write_manifest
from avshards.pipeline.cluster.connection import ray_session
from avshards.pipeline.job.build import preprocess
from avshards.pipeline.settings import PreprocessSettings
from support.releases import write_deepspeak, write_fakeavceleb
from support.runs import SIZE

pytestmark = pytest.mark.slow
SMALL = ("--size", "small", "--frames", 2, "--frame-size", SIZE, "--epochs", 1, "--gpus", 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    with ray_session(workers=1):
        for name, write, people in (("favc", write_fakeavceleb, 10), ("deepspeak", write_deepspeak, 8)):
            release = write(folder / "releases" / name, people=people)
            manifest = preprocess(release, folder / name, settings=PreprocessSettings(crop_size=32)).manifest
            write_manifest(folder / name, compute_split(manifest, SplitSettings(policy="paper")).manifest)
    return folder


@pytest.mark.parametrize(
    ("recipe", "caches", "evaluations"),
    [
        ("table1", ["favc"], 2),
        ("table2", ["favc"], 8 * 4),
        ("table3", ["deepspeak"], 6 * 5),
        ("table4", ["favc"], 2 * 5),
        ("table5", ["deepspeak"], 2 * 3 * 5),
        ("figure5", ["favc", "deepspeak"], 2 * (4 + 5)),
        ("figure6", ["favc", "deepspeak"], 2 * 2),
        ("figure8", ["favc", "deepspeak"], 2 * (2 + 2)),
        ("figure9", ["favc"], 2 * 2),
        ("figure10", ["deepspeak"], 2 * 2),
    ],
)
def test_a_recipe_fills_its_table(cli, folder, recipe, caches, evaluations):
    status, output, error = cli("study", recipe, *(folder / name for name in caches), "--out", folder / "out", *SMALL)
    assert status == 0, error
    results = pq.read_table(folder / "out" / recipe / "results.parquet")
    overall = results.filter((pc.field("by") == "overall") & ~pc.field("trimmed"))
    assert (len(overall), overall["auc"].null_count) == (evaluations, 0)
    assert ("(paper)" in output) == recipe.startswith("table")
    assert (folder / "out" / recipe / "figure.pdf").read_bytes().startswith(b"%PDF")
