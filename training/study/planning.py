"""The trials that a recipe asks of some caches, and the folder of each.

A study keeps no list of what it has done. Each folder's name ends in a digest of all that the result depends on: the
cache's content and the settings. So running a study again finds its finished work, two recipes that need the same
model share its folder, and a changed cache or setting leads to a new one.
"""

import fnmatch
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.digests import digest_of
from ...core.errors import AvshardsError
from ...core.settings import Given
from ...core.storage import Location
from ..evaluation.files import EVALUATIONS_FOLDER
from ..loader.settings import ClipSettings
from ..settings import TrainSettings
from .baselines import Baseline, possible_baselines
from .caches import StudiedCache, read_caches
from .recipe import Recipe, apply_variant
from .trials import RUNS_FOLDER, Scoring, Trial

# The characters of a folder's name before its digest. Names of methods can be long, and file systems allow 255 bytes.
_LONGEST_LABEL = 80
# This enters the digest of a run whose videos include some with bystanders.
_WITH_BYSTANDERS = "with bystanders"


@dataclass(frozen=True)
class StudyPlan:
    """A study's trials, and the settings that hold for whatever a variant leaves open."""

    trials: list[Trial]
    baseline: Baseline


def plan_trials(
    recipe: Recipe,
    locations: list[Location],
    out: Location,
    *,
    settings: Given[TrainSettings],
    clips: Given[ClipSettings],
    seeds: int,
) -> StudyPlan:
    """List a trial for each cache, seed, protocol and variant. Nothing is written.

    Args:
        recipe: The protocols, variants and evaluations.
        locations: The caches.
        out: The study's output folder, which may hold earlier work.
        settings: The training settings that the user named. A protocol among them replaces the recipe's.
        clips: The clip settings that the user named.
        seeds: How many seeds each training gets.

    Raises:
        AvshardsError: The caches do not suit the recipe, or the recipe overrules a named setting.
    """
    _refuse_overruled(recipe, {**settings.values, **clips.values})
    caches = read_caches(locations)
    if recipe.layout.cross_dataset and len(caches) < 2:
        raise AvshardsError(f"{recipe.name} needs two caches, to train on one and test on the other.")
    if not caches:
        raise AvshardsError(f"{recipe.name} needs a cache.")
    patterns = recipe.layout.protocols
    if "protocol" in settings.values:
        patterns = (settings.values["protocol"],)

    runs_folder = out / RUNS_FOLDER
    plans = []
    for defaults, admits_bystanders in itertools.product(possible_baselines(), _bystander_rules(caches)):
        baseline = replace(defaults, settings=settings.over(defaults.settings), clips=clips.over(defaults.clips))
        planner = _Planner(recipe, caches, baseline, admits_bystanders, runs_folder)
        plans.append(StudyPlan(planner.trials(patterns, seeds), baseline))
    return _furthest_advanced(plans, runs_folder)


@dataclass(frozen=True)
class _Planner:
    """Lists a recipe's trials under one baseline, and one rule on bystanders."""

    recipe: Recipe
    caches: list[StudiedCache]
    baseline: Baseline
    admits_bystanders: bool
    runs_folder: Location

    def trials(self, protocol_patterns: Sequence[str], seed_count: int) -> list[Trial]:
        first_seed = self.baseline.settings.seed
        seeds = range(first_seed, first_seed + seed_count)
        trials = []
        for cache in self.caches:
            protocols = _matching_protocols(protocol_patterns, cache)
            for seed, protocol, variant in itertools.product(seeds, protocols, self.recipe.variants):
                trials.append(self._trial(cache, seed, protocol, variant))
        return trials

    def _trial(self, cache: StudiedCache, seed: int, protocol: str, variant: str) -> Trial:
        base_settings = replace(self.baseline.settings, protocol=protocol, seed=seed)
        settings, clips = apply_variant(self.recipe.variants[variant], base_settings, self._base_clips(cache))
        depends_on = [*cache.digests_for(settings.where), settings, clips]
        if self.admits_bystanders and cache.has_bystander_videos and not clips.keep_several_faces:
            depends_on.append(_WITH_BYSTANDERS)
        words = [cache.dataset, protocol, settings.variant, f"seed{seed}"]
        run = self.runs_folder / _folder_name(words, depends_on=depends_on)
        scorings = tuple(
            self._scoring(name, test_cache, run)
            for test_cache in self._test_caches(cache)
            for name in self.recipe.evaluations
        )
        return Trial(variant, cache, settings, clips, self.admits_bystanders, run, scorings)

    def _scoring(self, name: str, cache: StudiedCache, run: Location) -> Scoring:
        settings = self.recipe.evaluations[name].over(self.baseline.evaluation)
        folder_name = _folder_name([cache.dataset], depends_on=[*cache.digests_for(settings.where), settings])
        return Scoring(name, cache, settings, run / EVALUATIONS_FOLDER / folder_name)

    def _test_caches(self, training_cache: StudiedCache) -> list[StudiedCache]:
        if self.recipe.layout.cross_dataset:
            return [cache for cache in self.caches if cache is not training_cache]
        return [training_cache]

    def _base_clips(self, cache: StudiedCache) -> ClipSettings:
        """The clip settings before a variant's changes.

        Across datasets, every model takes the lowest sample rate, since a mel band means another frequency at each
        rate. A cache that has the lowest keeps the default, and so shares its runs with other recipes.
        """
        clips = self.baseline.clips
        if not self.recipe.layout.cross_dataset or clips.sample_rate is not None:
            return clips
        lowest_rate = min(other.sample_rate or 0 for other in self.caches)
        if cache.sample_rate == lowest_rate:
            return clips
        return replace(clips, sample_rate=lowest_rate)


def _bystander_rules(caches: list[StudiedCache]) -> list[bool]:
    """The values of `admits_bystanders` under which a study may have begun, with that of a new study first."""
    if not all(cache.tells_subjects for cache in caches):
        return [False]
    if any(cache.has_bystander_videos for cache in caches):
        return [True, False]
    return [True]


def _furthest_advanced(plans: list[StudyPlan], runs_folder: Location) -> StudyPlan:
    """The plan of which most is done already. For a new study that is the first, which has today's defaults."""
    if len(plans) == 1:
        return plans[0]
    existing_runs = {entry.base_name for entry in runs_folder.list()}

    def work_done(plan: StudyPlan) -> int:
        begun = [trial for trial in plan.trials if trial.run.name in existing_runs]
        finished = [scoring for trial in begun for scoring in trial.scorings if scoring.finished]
        return len(begun) + len(finished)

    return max(plans, key=work_done)


def _refuse_overruled(recipe: Recipe, given: dict[str, Any]) -> None:
    """Raise for a setting that the user named in vain, because every variant sets it and some set it otherwise."""
    variants = recipe.variants.values()
    for name, value in given.items():
        is_always_set = all(name in overrides for overrides in variants)
        if is_always_set and any(overrides[name] != value for overrides in variants):
            raise AvshardsError(
                f"{name} is {value!r}, but every variant of {recipe.name} sets its own; "
                "leave it out, or write a recipe of your own."
            )


def _matching_protocols(patterns: Sequence[str], cache: StudiedCache) -> list[str]:
    """The cache's protocols that the names or patterns stand for, each once."""
    protocols = []
    for pattern in patterns:
        # A name comes before a pattern, since a method's name may hold brackets.
        matches = [pattern] if pattern in cache.protocols else fnmatch.filter(cache.protocols, pattern)
        if not matches:
            raise AvshardsError(
                f"{cache.location} has no protocol {pattern!r}; its protocols are {', '.join(cache.protocols)}."
            )
        protocols += matches
    return list(dict.fromkeys(protocols))


def _folder_name(words: Sequence[str], *, depends_on: Sequence[object]) -> str:
    """A label for people to read, then the digest that tells the folder from any other."""
    label = re.sub(r"[^A-Za-z0-9_]+", "-", "-".join(words))
    return f"{label[:_LONGEST_LABEL]}-{digest_of(*depends_on)}"
