"""A recipe: which models to train under which protocols, and how to lay out their scores."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from ...core.errors import AvshardsError
from ...core.settings import Given, check_settings, read_toml, refuse_unknown
from ..evaluation.settings import EvaluationSettings, check_given_clips
from ..loader.settings import ClipSettings
from ..settings import TrainSettings

_SHIPPED_FOLDER = Path(__file__).parent / "recipes"
# The study itself varies these, and a table's columns and deviations stand for them.
_NOT_FOR_VARIANTS = ("protocol", "seed")

Metric = Literal["auc", "ap", "accuracy"]
# The settings that an entry of [variants] or [evaluations] changes, by name.
Overrides = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The plain keys of a recipe file."""

    title: str = "Study"
    protocols: tuple[str, ...] = ("standard",)  # names, or patterns such as method:*
    cross_dataset: bool = False  # test on each of the other caches
    metrics: tuple[Metric, ...] = ("auc",)
    by_manipulation: bool = False  # a score for each manipulation tested, instead of one for each protocol
    average: bool = False  # also give the mean over the columns
    trimmed: bool = False  # also give what trimming silence changes
    figure: Literal["bars", "embeddings"] = "bars"

    def __post_init__(self) -> None:
        check_settings(self)
        if not self.protocols or not self.metrics:
            raise AvshardsError("protocols and metrics each need at least one entry.")


@dataclass(frozen=True)
class Published:
    """A paper's table, to be shown beside ours."""

    dataset: str
    columns: list[str]
    # In per cent, by metric (auc, or auc_change for trimming), then row, then column. NaN where the paper gives none.
    figures: dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Recipe:
    """The checked content of a recipe file."""

    name: str  # the file's, without its suffix
    layout: Layout
    variants: dict[str, Overrides]  # by name, the training and clip settings that make each
    evaluations: dict[str, Given[EvaluationSettings]]  # by name; every trained model gets them all
    paper: Published | None


def load_recipe(recipe: str | os.PathLike[str]) -> Recipe:
    """Read and check a recipe.

    Args:
        recipe: The name of a shipped recipe, or a TOML file.

    Raises:
        AvshardsError: There is no such recipe, or it holds a mistake.
    """
    path = _find_recipe(recipe)
    content = read_toml(path)
    try:
        # The tables are taken out, which leaves the plain keys.
        variants = _parse_variants(content.pop("variants", {}))
        evaluations = _parse_evaluations(content.pop("evaluations", {}))
        paper = _parse_paper(content.pop("paper")) if "paper" in content else None
        layout = Given(Layout, content).settings
    except AvshardsError as error:
        raise AvshardsError(f"In the recipe {recipe}: {error}") from error
    return Recipe(path.stem, layout, variants, evaluations, paper)


def apply_variant(
    overrides: Overrides, settings: TrainSettings, clips: ClipSettings
) -> tuple[TrainSettings, ClipSettings]:
    """Make a variant's changes, each to the kind of settings that has its name.

    Raises:
        AvshardsError: A name is unknown, or a value is not allowed.
    """
    refuse_unknown(overrides, TrainSettings, ClipSettings)
    of_clips = {name: value for name, value in overrides.items() if hasattr(clips, name)}
    of_training = {name: value for name, value in overrides.items() if name not in of_clips}
    return dataclasses.replace(settings, **of_training), dataclasses.replace(clips, **of_clips)


def _find_recipe(recipe: str | os.PathLike[str]) -> Path:
    # Shorter names come first, so that the message lists figure9 before figure10.
    shipped_files = sorted(_SHIPPED_FOLDER.glob("*.toml"), key=lambda path: (len(path.stem), path))
    shipped = {path.stem: path for path in shipped_files}
    path = shipped.get(os.fspath(recipe), Path(recipe))
    if not path.is_file():
        raise AvshardsError(f"There is no recipe {str(recipe)!r}; give a TOML file or one of {', '.join(shipped)}.")
    return path


def _parse_variants(section: Any) -> dict[str, Overrides]:
    """A recipe without variants trains the default model."""
    variants = _named_tables(section, "variants") or {"SIMBA": {}}
    for overrides in variants.values():
        for name in _NOT_FOR_VARIANTS:
            if name in overrides:
                raise AvshardsError(f"A variant cannot set {name}; use the key protocols and the flag --seeds.")
        apply_variant(overrides, TrainSettings(), ClipSettings())  # checks the names and values
    return variants


def _parse_evaluations(section: Any) -> dict[str, Given[EvaluationSettings]]:
    """A recipe without evaluations has the default one, which adds nothing to the name of a row."""
    tables = _named_tables(section, "evaluations") or {"": {}}
    evaluations = {name: Given(EvaluationSettings, overrides) for name, overrides in tables.items()}
    for evaluation in evaluations.values():
        check_given_clips(evaluation)
    return evaluations


def _named_tables(section: Any, title: str) -> dict[str, Overrides]:
    if not isinstance(section, dict) or not all(isinstance(entry, dict) for entry in section.values()):
        raise AvshardsError(f"Each entry of [{title}] must be a name with its settings: name = {{ setting = value }}.")
    return section


def _parse_paper(section: Any) -> Published:
    match section:
        case {"dataset": str(dataset), "columns": list(columns), **figures}:
            if all(_is_table(rows, len(columns)) for rows in figures.values()):
                return Published(dataset, columns, cast(Any, figures))
    raise AvshardsError("[paper] needs a dataset, its columns, and under each metric a number for each column.")


def _is_table(rows: Any, width: int) -> bool:
    return isinstance(rows, dict) and all(_is_row(row, width) for row in rows.values())


def _is_row(row: Any, width: int) -> bool:
    return isinstance(row, list) and len(row) == width and all(isinstance(value, int | float) for value in row)
