"""The scan settings of a cache of format 1, which did not record them, worked out from its manifest."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from .datasets.settings import ScanSettings
from .errors import AvshardsError
from .settings import settings_from


def infer_scan_settings(stored: pa.Table, read: Callable[[ScanSettings], pa.Table]) -> ScanSettings:
    """The settings under which the source gives the people and labels that are stored.

    Args:
        stored: The cache's manifest.
        read: Scans the source with the settings that it is given, and returns the manifest.
    """
    has_derived_labels = stored["audio_fake_basis"].null_count < len(stored)
    settings = settings_from(ScanSettings, {"derive_audio_labels": has_derived_labels})
    if "list" not in pc.unique(stored["dataset"]).to_pylist():
        return settings

    # A list with the labels 0 and 1 cannot be read without `fake_label`, and its other columns may rule out one value.
    readings = {}
    for fake_label in (None, 0, 1):
        with suppress(AvshardsError):
            readings[fake_label] = read(replace(settings, fake_label=fake_label))
        if None in readings:
            break
    if not readings:
        return settings  # the scan itself says what is wrong with the list

    agreeing = [fake_label for fake_label, listed in readings.items() if _mostly_agrees(stored, listed)]
    as_typed = next(iter(readings.values()))
    return replace(settings, fake_label=agreeing[0] if len(agreeing) == 1 else None, corpus=_corpus(stored, as_typed))


def _mostly_agrees(stored: pa.Table, listed: pa.Table) -> bool:
    """Whether most videos keep their label. Some may have been corrected since."""
    before = stored["label"].take(pc.index_in(listed["key"], stored["key"]))
    share = pc.mean(pc.equal(before, listed["label"])).as_py()
    return share is not None and share > 0.5


def _corpus(stored: pa.Table, listed: pa.Table) -> str | None:
    """The prefix that the manifest most often has before the list's names; None where it has them as typed."""
    bare = {name.casefold() for name in _names(listed) if ":" not in name}
    prefixes: Counter[str] = Counter()
    for name in _names(stored):
        prefix, _, rest = name.rpartition(":")
        if rest.casefold() in bare:
            prefixes[prefix] += 1
    return max(prefixes, key=prefixes.__getitem__, default="") or None


def _names(manifest: pa.Table) -> list[str]:
    return pc.list_flatten(manifest["identities"]).to_pylist()
