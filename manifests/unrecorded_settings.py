"""The scan settings of a cache of format 1, which did not record them, worked out from its manifest.

Scanning again with other settings would change the cache's labels or rename its people. So the source is scanned in
each way that it can be, and the settings are those whose result agrees with the stored manifest. Four are in question:
`derive_audio_labels`, `dataset`, and for a list, `fake_label` and `corpus`.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import AvshardsError
from ..core.settings import Given, settings_from
from .datasets.settings import ScanSettings
from .schema import Label

Reader = Callable[[ScanSettings], pa.Table]
# The source's manifest under each `fake_label` with which it can be read.
Readings = dict[int | None, pa.Table]


def infer_scan_settings(stored: pa.Table, dataset: str, read: Reader, given: Given[ScanSettings]) -> ScanSettings:
    """The settings under which the source gives the dataset, people and labels that are stored.

    Args:
        stored: The cache's manifest.
        dataset: What the cache's record says that its source is.
        read: Scans the source with the settings that it is given, and returns the manifest.
        given: What the user names, which settles what the manifest leaves in doubt.

    Returns:
        The settings, with the default wherever nothing tells.

    Raises:
        AvshardsError: It is unclear whether the list's names took a corpus, and the user has not said.
    """
    has_derived_labels = stored["audio_fake_basis"].null_count < len(stored)
    settings = settings_from(ScanSettings, {"derive_audio_labels": has_derived_labels})

    readings = _readings(read, settings, dataset)
    if not readings:
        # The source is not recognised as this dataset, so the first scan may have named it.
        forced = Given(ScanSettings, {"dataset": dataset}).over(settings)
        readings = _readings(read, forced, dataset)
        # Without a video in common, it may be another dataset that was given with the wrong cache.
        if any(len(_still_listed(stored, listed)) for listed in readings.values()):
            settings = forced
    if dataset != "list" or not readings:
        return settings

    # Unless just one value fits, the scan asks for it.
    fitting = [fake_label for fake_label, listed in readings.items() if _keeps_labels(stored, listed)]
    fake_label = fitting[0] if len(fitting) == 1 else None
    # No reading has a corpus, so any of them has the names as typed.
    as_typed = next(iter(readings.values()))
    return replace(settings, fake_label=fake_label, corpus=_corpus(stored, as_typed, given))


def _readings(read: Reader, settings: ScanSettings, dataset: str) -> Readings:
    """The ways in which the source reads as `dataset`. A list with the labels 0 and 1 needs a `fake_label`."""
    readings: Readings = {}
    with suppress(AvshardsError):
        readings[None] = read(replace(settings, fake_label=None))
    if dataset == "list" and not readings:
        for fake_label in (0, 1):
            with suppress(AvshardsError):
                readings[fake_label] = read(replace(settings, fake_label=fake_label))
    return {fake_label: listed for fake_label, listed in readings.items() if _dataset_of(listed) == dataset}


def _dataset_of(manifest: pa.Table) -> str:
    return manifest["dataset"][0].as_py()


def _keeps_labels(stored: pa.Table, listed: pa.Table) -> bool:
    """Whether the labels are the stored ones, but for corrections that leave most reals real and most fakes fake."""
    pairs = stored.select(["key", "label"]).join(listed.select(["key", "label"]), "key", right_suffix="_now")
    pairs = pairs.drop_null()
    transitions = Counter(zip(pairs["label"].to_pylist(), pairs["label_now"].to_pylist(), strict=True))
    turned_fake = transitions[Label.REAL, Label.FAKE]
    turned_real = transitions[Label.FAKE, Label.REAL]
    if turned_fake == 0 and turned_real == 0:
        return len(pairs) > 0
    return transitions[Label.REAL, Label.REAL] > turned_fake and transitions[Label.FAKE, Label.FAKE] > turned_real


def _corpus(stored: pa.Table, listed: pa.Table, given: Given[ScanSettings]) -> str | None:
    """The prefix that the manifest has before the list's bare names; None where it has them as typed."""
    # A row that the list has lost may date from a scan with other flags.
    stored_names = _names(_still_listed(stored, listed)) or _names(stored)
    if any(":" not in name for name in stored_names):
        return None  # a corpus leaves no name bare

    typed_names = _names(listed)
    bare_names = {name.casefold() for name in typed_names if ":" not in name}
    changed_names = sorted(stored_names - typed_names)
    if not bare_names or not changed_names:
        return None

    # Each stored name that is one of the list's behind a prefix is a vote for that prefix.
    votes: Counter[str] = Counter()
    for name in changed_names:
        prefix, _, rest = name.rpartition(":")
        if rest.casefold() in bare_names:
            votes[prefix] += 1
    if votes:
        return max(votes, key=lambda prefix: votes[prefix])

    example = changed_names[0]
    prefix, _, _ = example.rpartition(":")
    if "corpus" not in given.values:
        raise AvshardsError(
            f"The cache has people such as {example}, and this list has none of them, so it is unclear whether "
            f'its names take that prefix; say --corpus {prefix} or --corpus "".'
        )
    return prefix


def _still_listed(stored: pa.Table, listed: pa.Table) -> pa.Table:
    """The stored rows whose videos the source still has."""
    return stored.filter(pc.is_in(stored["key"], listed["key"].combine_chunks()))


def _names(manifest: pa.Table) -> set[str]:
    """Every identity in the manifest, as it is stored."""
    return set(pc.list_flatten(manifest["identities"]).to_pylist())
