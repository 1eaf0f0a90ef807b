"""`evaluate_scores`: another model's scores, judged on the videos that SIMBA would be."""

import math
import posixpath
import unicodedata
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import AvshardsError
from ...core.storage import Location, Place
from ...core.tables import Sheet, read_table
from ...manifests.protocols import select
from ...manifests.schema import with_columns
from ...manifests.seen import Exposure, seen_keys
from ...manifests.splits.record import split_policy
from ...manifests.store import read_manifest
from .candidates import Candidates, refuse_empty
from .report import Evaluation, judge
from .settings import EvaluationSettings

_ALIASES = dict.fromkeys(("key", "filename", "file", "video"), "path") | dict.fromkeys(
    ("prediction", "probability"), "score"
)
_TRAINED_ON = {"val": ["train"], "test": ["train", "val"]}


def evaluate_scores(file: Place, cache: Place, *, settings: EvaluationSettings | None = None) -> Evaluation:
    """`file` is CSV or Parquet with `path` or `key`, `score` (higher is fake) and optionally `score_trimmed`.

    The cache may be only scanned. The model is taken to have been trained on the splits before the one judged.
    """
    settings = settings or EvaluationSettings()
    manifest, protocol = read_manifest(cache), settings.protocol or "standard"
    candidates = Candidates.of(str(Location.of(cache)), manifest, settings, protocol)
    sheet = read_table(file, required=("path", "score"), aliases=_ALIASES)
    names = [name for name in ("score", "score_trimmed") if name == "score" or any(sheet.column(name))]
    found = _read_scores(sheet, names, _match(sheet, manifest, candidates))

    # A video that is only scanned has no hash, by which its face group and its original would count as seen.
    manifest = with_columns(manifest, content_hash=pc.coalesce(manifest["content_hash"], manifest["key"]))
    earlier = [select(manifest, split=split, protocol=protocol) for split in _TRAINED_ON.get(settings.split, ())]
    seen = seen_keys(manifest, [Exposure.of(earlier)])
    candidates.leave_out("without a score", set(candidates.rows["key"].to_pylist()) - found.keys())
    candidates.handle_seen(seen, paper_policy=split_policy(manifest) == "paper", keep=settings.keep_seen)
    refuse_empty([candidates], settings)

    scores = candidates.described()
    for name, values in zip(names, np.array([found[key] for key in scores["key"].to_pylist()]).T, strict=True):
        probabilities = values.min() >= 0 and values.max() <= 1
        decisions = pa.array(values > 0.5) if probabilities else pa.nulls(len(values), pa.bool_())
        scores = scores.append_column(name, pa.array(values))
        scores = scores.append_column(name.replace("score", "predicted_fake"), decisions)
    return judge(scores, [candidates], settings, protocol)


def _match(sheet: Sheet, manifest: pa.Table, candidates: Candidates) -> list[str | None]:
    """Each row's key. A video may be named by its key, its path, a longer path that ends so, or its path's end.

    The suffix may be left out.
    """
    exact, endings = {}, defaultdict(list)
    for key, path in zip(manifest["key"].to_pylist(), manifest["path"].to_pylist(), strict=True):
        tails = _tails(path)
        exact[key] = exact[tails[0]] = key
        for tail in dict.fromkeys([*tails[1:], *(posixpath.splitext(tail)[0] for tail in tails)]):
            endings[tail].append(key)
    keys: list[str | None] = []
    for index, name in enumerate(sheet.column("path")):
        tails = _tails(name)
        key = next((exact[tail] for tail in tails if tail in exact), None)
        if key is None and len(options := endings.get(tails[0], ())) > 1:
            raise sheet.error(index, f"{name!r} fits {len(options)} videos; give the path as the manifest has it.")
        keys.append(key or next(iter(endings.get(tails[0], ())), None))
    if unknown := [name for name, key in zip(sheet.column("path"), keys, strict=True) if key is None]:
        examples = ", ".join(map(repr, unknown[:3]))
        candidates.notes.append(f"{len(unknown)} rows of {sheet.name} name no video of the cache, such as {examples}.")
    return keys


def _tails(path: str) -> list[str]:
    """The path, then without its first folder, and so on."""
    parts = [part for part in unicodedata.normalize("NFC", path).replace("\\", "/").split("/") if part != "."] or [""]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _read_scores(sheet: Sheet, names: list[str], keys: list[str | None]) -> dict[str, tuple[float, ...]]:
    found: dict[str, tuple[float, ...]] = {}
    for index, (key, *values) in enumerate(zip(keys, *(sheet.parsed(name, _number) for name in names), strict=True)):
        if key is None or values[0] is None:
            continue
        if None in values:
            raise sheet.error(index, "it has a score but no score_trimmed; give both, or remove that column.")
        if found.setdefault(key, tuple(values)) != tuple(values):
            raise sheet.error(index, f"{sheet.column('path')[index]!r} has another score above; give one per video.")
    if not found:
        first = f"; its first is {sheet.column('path')[0]!r}" if len(sheet) else ""
        raise AvshardsError(f"No row of {sheet.name} gives a score to a video of the cache{first}.")
    return found


def _number(cell: str) -> float | None:
    """None for no score. A comma is a decimal mark, as no score runs into the thousands."""
    if cell.lower() in ("", "nan", "na", "n/a", "null", "none"):
        return None
    try:
        value = float(cell.removesuffix("%").replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("it must be a finite number, higher for a fake, or empty.")
    return value / 100 if cell.endswith("%") else value
