"""The scan settings of a cache of format 1, which did not record them, worked out from its manifest."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import AvshardsError
from ..core.settings import Given, settings_from
from .datasets.settings import ScanSettings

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
    """
    has_derived_labels = stored["audio_fake_basis"].null_count < len(stored)
    settings = settings_from(ScanSettings, {"derive_audio_labels": has_derived_labels})

    readings = _readings(read, settings, dataset)
    if not readings:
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
    as_typed = next(iter(readings.values()))
    return replace(settings, fake_label=fake_label, corpus=_corpus(stored, as_typed, given))


def _readings(read: Reader, settings: ScanSettings, dataset: str) -> Readings:
    """The ways in which the source reads as `dataset`. A list with the labels 0 and 1 needs a `fake_label`."""
    readings = {}
    for fake_label in (None, 0, 1) if dataset == "list" else (None,):
        with suppress(AvshardsError):
            readings[fake_label] = read(replace(settings, fake_label=fake_label))
        if None in readings:
            break
    return {fake_label: listed for fake_label, listed in readings.items() if listed["dataset"][0].as_py() == dataset}


def _keeps_labels(stored: pa.Table, listed: pa.Table) -> bool:
    """Whether the labels are the stored ones, but for corrections that leave most reals real and most fakes fake."""
    pairs = stored.select(["key", "label"]).join(listed.select(["key", "label"]), "key", right_suffix="_now")
    pairs = pairs.drop_null()
    counts = Counter(zip(pairs["label"].to_pylist(), pairs["label_now"].to_pylist(), strict=True))
    if not counts["real", "fake"] and not counts["fake", "real"]:
        return len(pairs) > 0
    return counts["real", "real"] > counts["real", "fake"] and counts["fake", "fake"] > counts["fake", "real"]


def _corpus(stored: pa.Table, listed: pa.Table, given: Given[ScanSettings]) -> str | None:
    """The prefix that the manifest has before the list's bare names; None where it has them as typed."""
    # A row that the list has lost may date from a scan with other flags.
    names = _names(_still_listed(stored, listed)) or _names(stored)
    if any(":" not in name for name in names):
        return None  # a corpus leaves no name bare

    typed = _names(listed)
    bare = {name.casefold() for name in typed if ":" not in name}
    prefixed = [name.rpartition(":") for name in sorted(names - typed)]
    if not bare or not prefixed:
        return None
    if prefixes := Counter(prefix for prefix, _, rest in prefixed if rest.casefold() in bare):
        return max(prefixes, key=prefixes.__getitem__)

    prefix, _, rest = prefixed[0]
    if "corpus" not in given.values:
        raise AvshardsError(
            f"The cache has people such as {prefix}:{rest}, and this list has none of them, so it is unclear whether "
            f'its names take that prefix; say --corpus {prefix} or --corpus "".'
        )
    return prefix


def _still_listed(stored: pa.Table, listed: pa.Table) -> pa.Table:
    return stored.filter(pc.is_in(stored["key"], listed["key"].combine_chunks()))


def _names(manifest: pa.Table) -> set[str]:
    return set(pc.list_flatten(manifest["identities"]).to_pylist())
