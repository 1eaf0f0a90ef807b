import math
import re
from statistics import fmean

import pytest

from avshards.core.errors import AvshardsError
from avshards.training.study.recipe import Layout, load_recipe
from avshards.training.study.score_grid import Grid
from avshards.training.study.tables import latex, markdown, text_rows

TABLES = [f"table{number}" for number in range(1, 6)]


@pytest.mark.parametrize("name", TABLES)
def test_each_row_of_a_recipe_has_its_published_figures(name):
    recipe = load_recipe(name)
    rows = {f"{variant} {evaluation}".strip() for variant in recipe.variants for evaluation in recipe.evaluations}
    metrics = {*recipe.layout.metrics, *["auc_change"] * recipe.layout.trimmed}
    assert set(recipe.paper.figures) == metrics
    for published in recipe.paper.figures.values():
        assert rows <= set(published)
        for average, *columns in published.values() if recipe.layout.average else ():
            assert average == pytest.approx(fmean(columns), abs=0.011)


@pytest.mark.parametrize("name", TABLES)
def test_published_figures_are_the_papers(name, shared):
    text = (shared / "papers" / "deepfake-doctor.txt").read_text()
    lines = text.partition(f"Table {name[-1]}: ")[2].split("\n\n")[1].splitlines()
    cells = [re.sub(r"\s\[\d+\]", "", line).partition("\t") for line in lines]
    printed = {row: list(map(float, re.findall(r"[-+]?\d+\.\d+", rest))) for row, _, rest in cells}
    figures = load_recipe(name).paper.figures
    # A recipe gives its metrics in the order in which the paper prints them within a column.
    stored = {
        row: [value for column in zip(*(rows[row] for rows in figures.values()), strict=True) for value in column]
        for row in figures["auc"]
    }
    assert {row: [value for value in values if not math.isnan(value)] for row, values in stored.items()} == {
        row: values for row, values in printed.items() if values
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('protocol = ["standard"]', "There is no setting 'protocol'; did you mean 'protocols'?"),
        ('protocols = "standard"', "protocols is 'standard'; it must be a list"),
        ("metrics = []", "need at least one entry"),
        ('variants = ["binary"]', r"Each entry of \[variants\] must be a name with its settings"),
        ("[variants]\nA = { jiter = false }", "did you mean 'jitter'?"),
        ("[variants]\nA = { step = 0 }", "step is 0; it must be at least 1"),
        ("[variants]\nA = { seed = 1 }", "A variant cannot set seed"),
        ('[evaluations]\nA = { aggregate = "median" }', "it must be one of first, mean, max"),
        ('[paper]\ndataset = "x"\ncolumns = ["a"]\nauc = { A = [1, 2] }', "a number for each column"),
        ("[variants", "Cannot read .* as TOML"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(AvshardsError, match=message):
        load_recipe(tmp_path / "mine.toml")


def test_seeds_become_a_mean_and_a_deviation():
    grid = Grid("a", "a", ["Plain"], ["method:swap"])
    grid.ours["Plain", "method:swap", "auc"] = {0: 80, 1: 90, 2: 100}
    grid.ours["Plain", "method:swap", "auc_change"] = {0: -1, 1: -2, 2: -6}
    assert text_rows(grid, Layout()) == [["", "swap"], ["Plain", "90.00 ± 10.00 (-3.00)"]]


def test_names_stay_text():
    grid = Grid("a", "a", ["[1] <b>|*"], [r"method:face_swap & 100% \input{x}"])
    assert r"| \[1\] \<b\>\|\* | - |" in markdown([grid], Layout(), [])
    written = latex([grid], Layout(), [])
    assert r" & face\_swap \& 100\% \textbackslash{}input\{x\} \\" in written
    assert r"{[}1] \textless{}b\textgreater{}\textbar{}{*} & - \\" in written
