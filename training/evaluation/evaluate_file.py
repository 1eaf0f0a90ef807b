"""`evaluate_scores`: another model's scores, judged on the videos that SIMBA would be judged on."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...core.tables import Sheet, read_table
from ...manifests.paths import PATH_OR_KEY_ALIASES, PathMatcher
from ...manifests.protocols import select
from ...manifests.schema import Split, with_columns
from ...manifests.seen import Seen, seen_keys
from ...manifests.splits.record import split_policy
from ...manifests.store import read_manifest
from .candidates import Candidates, refuse_empty
from .report import Evaluation, judge
from .settings import EvaluationSettings

# Scores are made from a cache, so a column `key` holds its keys, which name a video more surely than a file's name.
_ALIASES = {"key": "path"} | PATH_OR_KEY_ALIASES | dict.fromkeys(["prediction", "probability"], "score")
# The splits that a model is taken to have seen, by the split on which it is judged.
_TRAINED_ON: dict[str, list[Split]] = {Split.VAL: [Split.TRAIN], Split.TEST: [Split.TRAIN, Split.VAL]}
_NO_SCORE = ("", "nan", "na", "n/a", "null", "none")
# A probability above this says that a fake is the likelier.
_FAKE_ABOVE = 0.5
# Enough unknown names to recognise a pattern, and few enough for one line.
_MOST_EXAMPLES = 3


def evaluate_scores(file: Place, cache: Place, *, settings: EvaluationSettings | None = None) -> Evaluation:
    """Judge the scores that another model gave to a cache's videos.

    The model is taken to have been trained on the splits before the one that is judged.

    Args:
        file: CSV or Parquet with `path` or `key`, `score` (higher is fake) and optionally `score_trimmed`.
        cache: The cache whose videos were scored. It may be only scanned.
        settings: Which videos are judged; by default the test split.

    Returns:
        The figures, the scores, and an account of the videos that were left out.

    Raises:
        AvshardsError: A row is ambiguous or holds no number, or no video is left to judge.
    """
    settings = settings or EvaluationSettings()
    protocol = settings.protocol or "standard"
    manifest = read_manifest(cache)
    candidates = Candidates.of(str(Location.of(cache)), manifest, settings, protocol)

    sheet = read_table(file, required=("path", "score"), aliases=_ALIASES)
    score_columns = ["score"]
    if any(sheet.column("score_trimmed")):
        score_columns.append("score_trimmed")
    keys = _keys_of_rows(sheet, manifest)
    candidates.notes.extend(_describe_unknown_rows(sheet, keys))
    scores_by_key = _read_scores(sheet, score_columns, keys)

    seen = _seen_in_training(manifest, settings.split, protocol)
    unscored = set(candidates.rows["key"].to_pylist()) - scores_by_key.keys()
    candidates.leave_out("without a score", unscored)
    candidates.handle_seen(seen, paper_policy=split_policy(manifest) == "paper", keep=settings.keep_seen)
    refuse_empty([candidates], settings)

    table = _with_scores(candidates.described(), score_columns, scores_by_key)
    return judge(table, [candidates], settings, protocol)


def _keys_of_rows(sheet: Sheet, manifest: pa.Table) -> list[str | None]:
    """The key of the video that each row of `sheet` names, or None where the cache has no such video."""
    manifest_keys = manifest["key"].to_pylist()
    matcher = PathMatcher(manifest["path"].to_pylist(), manifest_keys)
    keys = []
    for index, name in enumerate(sheet.column("path")):
        rows = matcher.best_rows(name)
        if len(rows) > 1:
            raise sheet.error(index, f"{name!r} fits {len(rows)} videos; give the path as the manifest has it.")
        keys.append(manifest_keys[rows[0]] if rows else None)
    return keys


def _describe_unknown_rows(sheet: Sheet, keys: list[str | None]) -> list[str]:
    unknown = [name for name, key in zip(sheet.column("path"), keys, strict=True) if key is None]
    if not unknown:
        return []
    examples = ", ".join(repr(name) for name in unknown[:_MOST_EXAMPLES])
    return [f"{len(unknown)} rows of {sheet.name} name no video of the cache, such as {examples}."]


def _read_scores(sheet: Sheet, score_columns: list[str], keys: list[str | None]) -> dict[str, list[float]]:
    """The scores of each video that has any, one for each of `score_columns`."""
    names = sheet.column("path")
    columns = [sheet.parsed(column, _parse_score) for column in score_columns]
    scores_by_key: dict[str, list[float]] = {}
    for index, (key, *scores) in enumerate(zip(keys, *columns, strict=True)):
        main_score = scores[0]
        if key is None or main_score is None:
            continue
        if None in scores:
            raise sheet.error(index, "it has a score but no score_trimmed; give both, or remove that column.")
        earlier_scores = scores_by_key.setdefault(key, scores)
        if earlier_scores != scores:
            raise sheet.error(index, f"{names[index]!r} has another score above; give one per video.")
    if not scores_by_key:
        example = f"; its first is {names[0]!r}" if names else ""
        raise AvshardsError(f"No row of {sheet.name} gives a score to a video of the cache{example}.")
    return scores_by_key


def _parse_score(cell: str) -> float | None:
    """The number in a cell, or None for no score. A comma is a decimal mark, as no score runs into the thousands."""
    if cell.lower() in _NO_SCORE:
        return None
    number = cell.removesuffix("%").replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        score = float(number)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise ValueError("it must be a finite number, higher for a fake, or empty.")
    return score / 100 if cell.endswith("%") else score


def _seen_in_training(manifest: pa.Table, judged_split: str, protocol: str) -> set[str]:
    """The keys of the videos that share a person or footage with the splits before `judged_split`."""
    # A video that is only scanned has no hash, by which its face group and its original would count as seen.
    # Its key stands in.
    manifest = with_columns(manifest, content_hash=pc.coalesce(manifest["content_hash"], manifest["key"]))
    earlier_splits = _TRAINED_ON.get(judged_split, [])
    trained_on = [select(manifest, split=split.value, protocol=protocol) for split in earlier_splits]
    return seen_keys(manifest, [Seen.of(trained_on)])


def _with_scores(videos: pa.Table, score_columns: list[str], scores_by_key: dict[str, list[float]]) -> pa.Table:
    """`videos` with each column of scores, and beside it the decisions that the scores imply."""
    by_video = np.array([scores_by_key[key] for key in videos["key"].to_pylist()])  # [videos, score columns]
    for column, scores in zip(score_columns, by_video.T, strict=True):
        videos = videos.append_column(column, pa.array(scores))
        videos = videos.append_column(column.replace("score", "predicted_fake"), _decisions(scores))
    return videos


def _decisions(scores: np.ndarray) -> pa.Array:
    """Whether each score says "fake". Scores that are not probabilities have no known threshold, and give nulls."""
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    if not are_probabilities:
        return pa.nulls(len(scores), pa.bool_())
    return pa.array(scores > _FAKE_ABOVE)
