"""The trainings and evaluations that a recipe asks of some caches, and the folder of each."""

import fnmatch
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.digests import digest_of
from ...core.errors import AvshardsError
from ...core.settings import Given, defining_values, settings_from
from ...core.storage import Location
from ...manifests.protocols import list_protocols, select
from ...manifests.schema import ADDED_COLUMNS, without_added_columns
from ...manifests.splits.record import split_policy
from ...manifests.store import read_manifest, read_record
from ...pipeline.settings import PreprocessSettings
from ..evaluation.settings import EvaluationSettings
from ..loader.rates import choose_audio_format
from ..loader.settings import ClipSettings
from ..settings import TrainSettings
from .baselines import Baseline, possible_baselines
from .recipe import Recipe, apply_variant

METRICS_FILE = "metrics.json"
RUNS_FOLDER = "runs"
# A result may depend on any other column, if only through an SQL condition.
_INCIDENTAL = ["shard", "sample_offset", "processing_s", "source_mtime_ns", "error"]


@dataclass(frozen=True)
class StudiedCache:
    location: Location
    name: str  # in tables
    dataset: str
    policy: str | None
    videos: int
    protocols: tuple[str, ...]
    sample_rate: int | None  # that a model trained on it takes by default
    digest: str  # of its settings, and of the columns that the first release had
    added_digests: tuple[tuple[str, str], ...]  # the name and digest of each later column

    def digests_for(self, where: str | None) -> list[str]:
        """What a result depends on. A column that was added later counts only where the SQL condition names it."""
        words = re.findall(r"\w+", (where or "").lower())
        return [self.digest, *(digest for name, digest in self.added_digests if name in words)]


@dataclass(frozen=True)
class Scoring:
    """One evaluation of a trained model."""

    name: str
    cache: StudiedCache
    settings: EvaluationSettings
    folder: Location

    @property
    def finished(self) -> bool:
        return (self.folder / METRICS_FILE).exists()


@dataclass(frozen=True)
class Trial:
    """One training, with all its evaluations. Trials that would train the same model have the same `run`."""

    variant: str
    cache: StudiedCache
    settings: TrainSettings
    clips: ClipSettings
    run: Location
    scorings: tuple[Scoring, ...]

    @property
    def finished(self) -> bool:
        return all(scoring.finished for scoring in self.scorings)

    def __str__(self) -> str:
        return f"{self.cache.name}, {self.settings.protocol}, {self.variant}, seed {self.settings.seed}"


def plan_trials(
    recipe: Recipe,
    places: list[Location],
    out: Location,
    *,
    settings: Given[TrainSettings],
    clips: Given[ClipSettings],
    seeds: int,
) -> tuple[list[Trial], Baseline]:
    """The trials, and the settings that hold for whatever a variant leaves open. Nothing is written.

    A study that began before a setting was added goes on without it, unless it is given.
    """
    _refuse_overruled(recipe, {**settings.values, **clips.values})
    caches = _read_caches(places)
    if recipe.layout.cross_dataset and len(caches) < 2:
        raise AvshardsError(f"{recipe.name} needs two caches, to train on one and test on the other.")
    if not caches:
        raise AvshardsError(f"{recipe.name} needs a cache.")
    patterns = [settings.values["protocol"]] if "protocol" in settings.values else recipe.layout.protocols

    plans = []
    for possible in possible_baselines():
        baseline = replace(possible, settings=settings.over(possible.settings), clips=clips.over(possible.clips))
        plans.append((_trials(recipe, caches, out, baseline, patterns=patterns, seeds=seeds), baseline))
    if len(plans) == 1:
        return plans[0]
    begun = {entry.base_name for entry in (out / RUNS_FOLDER).list()}
    return max(plans, key=lambda plan: _work_done(plan[0], begun))


def _trials(
    recipe: Recipe,
    caches: list[StudiedCache],
    out: Location,
    baseline: Baseline,
    *,
    patterns: Sequence[str],
    seeds: int,
) -> list[Trial]:
    crossed = recipe.layout.cross_dataset
    lowest_rate = min(cache.sample_rate or 0 for cache in caches)
    first_seed = baseline.settings.seed
    evaluations = {name: given.over(baseline.evaluation) for name, given in recipe.evaluations.items()}
    trials = []
    for cache in caches:
        tested = [other for other in caches if (other is not cache) == crossed]
        clips = baseline.clips
        if crossed and clips.sample_rate is None and cache.sample_rate != lowest_rate:
            clips = replace(clips, sample_rate=lowest_rate)
        for seed, protocol, (variant, overrides) in itertools.product(
            range(first_seed, first_seed + seeds), _matching(patterns, cache), recipe.variants.items()
        ):
            own, own_clips = apply_variant(overrides, replace(baseline.settings, protocol=protocol, seed=seed), clips)
            words = cache.dataset, protocol, own.variant, f"seed{seed}"
            run = out / RUNS_FOLDER / _folder_name(words, *cache.digests_for(own.where), own, own_clips)
            scorings = []
            for other, (name, how) in itertools.product(tested, evaluations.items()):
                folder_name = _folder_name([other.dataset], *other.digests_for(how.where), how)
                scorings.append(Scoring(name, other, how, run / "evaluations" / folder_name))
            trials.append(Trial(variant, cache, own, own_clips, run, tuple(scorings)))
    return trials


def _work_done(trials: list[Trial], begun: set[str]) -> int:
    """The trainings whose folders are among `begun`, and their finished evaluations."""
    found = [trial for trial in trials if trial.run.name in begun]
    return len(found) + sum(scoring.finished for trial in found for scoring in trial.scorings)


def _refuse_overruled(recipe: Recipe, given: dict[str, Any]) -> None:
    variants = recipe.variants.values()
    for name, value in given.items():
        is_always_set = all(name in overrides for overrides in variants)
        if is_always_set and any(overrides[name] != value for overrides in variants):
            raise AvshardsError(
                f"{name} is {value!r}, but every variant of {recipe.name} sets its own; "
                "leave it out, or write a recipe of your own."
            )


def _read_caches(locations: list[Location]) -> list[StudiedCache]:
    records = [read_record(location) for location in locations]
    names = [location.name for location in locations]
    names = names if len(set(names)) == len(names) else list(map(str, locations))
    caches = []
    for location, record, name in zip(locations, records, names, strict=True):
        manifest = read_manifest(location)
        if not len(train := select(manifest, split="train")):
            raise AvshardsError(f"{location} has no video in the split train; see `avshards split`.")
        by_key = manifest.sort_by("key")
        defining_columns = without_added_columns(by_key).drop_columns(_INCIDENTAL)
        made_with = record.settings and defining_values(settings_from(PreprocessSettings, record.settings))
        cache = StudiedCache(
            location=location,
            name=name,
            dataset=record.dataset,
            policy=split_policy(manifest),
            videos=len(manifest),
            protocols=tuple(protocol.name for protocol in list_protocols(manifest)),
            sample_rate=choose_audio_format(train).sample_rate,
            digest=digest_of(made_with, split_policy(manifest), defining_columns),
            added_digests=tuple((column, digest_of(by_key.select([column]))) for column in ADDED_COLUMNS),
        )
        caches.append(cache)
    return caches


def _matching(patterns: Sequence[str], cache: StudiedCache) -> list[str]:
    names = []
    for pattern in patterns:
        if not (found := [pattern] if pattern in cache.protocols else fnmatch.filter(cache.protocols, pattern)):
            raise AvshardsError(
                f"{cache.location} has no protocol {pattern!r}; its protocols are {', '.join(cache.protocols)}."
            )
        names += found
    return list(dict.fromkeys(names))


def _folder_name(words: Sequence[str], *identity: object) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', '-'.join(words))[:80]}-{digest_of(*identity)}"
