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

AVERAGE = "average"
_SHIPPED = Path(__file__).parent / "recipes"


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The plain keys of a recipe file."""

    title: str = "Study"
    protocols: tuple[str, ...] = ("standard",)  # names, or patterns such as method:*
    cross_dataset: bool = False  # test on each of the other caches
    metrics: tuple[Literal["auc", "ap", "accuracy"], ...] = ("auc",)
    by_manipulation: bool = False  # a score for each manipulation tested, instead of one for each protocol
    average: bool = False
    trimmed: bool = False  # also give what trimming silence changes
    figure: Literal["bars", "embeddings"] = "bars"

    def __post_init__(self) -> None:
        check_settings(self)
        if not self.protocols or not self.metrics:
            raise AvshardsError("protocols and metrics each need at least one entry.")


@dataclass(frozen=True)
class Published:
    """A paper's table. `figures` are in per cent, by metric (auc, or auc_change for trimming), row and column."""

    dataset: str
    columns: list[str]
    figures: dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Recipe:
    name: str
    layout: Layout
    variants: dict[str, dict[str, Any]]  # by name, the training and clip settings that make it
    evaluations: dict[str, Given[EvaluationSettings]]
    paper: Published | None


def load_recipe(recipe: str | os.PathLike[str]) -> Recipe:
    """A shipped recipe by its name, or a TOML file."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"), key=lambda path: (len(path.stem), path))}
    path = shipped.get(os.fspath(recipe), Path(recipe))
    if not path.is_file():
        raise AvshardsError(f"There is no recipe {str(recipe)!r}; give a TOML file or one of {', '.join(shipped)}.")
    values = read_toml(path)
    try:
        variants = _named_tables(values, "variants") or {"SIMBA": {}}
        for overrides in variants.values():
            if fixed := {"protocol", "seed"}.intersection(overrides):
                raise AvshardsError(f"A variant cannot set {fixed.pop()}; use the key protocols and the flag --seeds.")
            apply_variant(overrides, TrainSettings(), ClipSettings())
        evaluations = {
            name: Given(EvaluationSettings, table)
            for name, table in (_named_tables(values, "evaluations") or {"": {}}).items()
        }
        for evaluation in evaluations.values():
            check_given_clips(evaluation)
        paper = _published(values.pop("paper")) if "paper" in values else None
        return Recipe(path.stem, Given(Layout, values).settings, variants, evaluations, paper)
    except AvshardsError as error:
        raise AvshardsError(f"In the recipe {recipe}: {error}") from error


def apply_variant(
    overrides: dict[str, Any], settings: TrainSettings, clips: ClipSettings
) -> tuple[TrainSettings, ClipSettings]:
    refuse_unknown(overrides, TrainSettings, ClipSettings)
    of_clips = {name: value for name, value in overrides.items() if hasattr(clips, name)}
    of_training = {name: value for name, value in overrides.items() if name not in of_clips}
    return dataclasses.replace(settings, **of_training), dataclasses.replace(clips, **of_clips)


def _named_tables(values: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    tables = values.pop(key, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise AvshardsError(f"Each entry of [{key}] must be a name with its settings: name = {{ setting = value }}.")
    return tables


def _published(table: Any) -> Published:
    match table:
        case {"dataset": str(dataset), "columns": list(columns), **figures} if all(
            isinstance(rows, dict) and all(_is_row(row, len(columns)) for row in rows.values())
            for rows in figures.values()
        ):
            return Published(dataset, columns, cast(Any, figures))
    raise AvshardsError("[paper] needs a dataset, its columns, and under each metric a number for each column.")


def _is_row(row: Any, length: int) -> bool:
    return isinstance(row, list) and len(row) == length and all(isinstance(value, int | float) for value in row)
