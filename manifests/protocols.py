"""Protocols: named filters over one split, which hold manipulations out of training and test on them alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import AvshardsError
from .schema import SPLITS, UNUSED, USABLE_STATUSES

REAL = "real"
# FakeAVCeleb's leave-one-out of Feng et al. (2023): name, method and audio label. Other fakes are never used.
ESTABLISHED = {
    "rtvc": ("rtvc", True),
    "wav2lip-real-audio": ("wav2lip", False),
    "wav2lip-fake-audio": ("wav2lip", True),
    "faceswap-wav2lip": ("faceswap-wav2lip", True),
    "fsgan-wav2lip": ("fsgan-wav2lip", True),
}


@dataclass(frozen=True)
class Protocol:
    """Manipulations are named as by `manipulations`. Real videos are in every split of every protocol."""

    name: str
    kind: Literal["standard", "method", "family", "established", "cross-dataset"]
    held_out: tuple[str, ...] = ()  # the fakes of test; where there are none, the protocol filters nothing
    trained_on: tuple[str, ...] = ()  # the fakes of train and val


def manipulations(manifest: pa.Table) -> list[str | None]:
    """Per row: "real", the method with its audio label, such as "wav2lip (fake audio)", or None without a label."""
    return manipulation_array(manifest).to_pylist()


def manipulation_array(manifest: pa.Table) -> pa.ChunkedArray:
    audio = pc.if_else(manifest["audio_fake"], " (fake audio)", " (real audio)").fill_null("")
    fake = pc.binary_join_element_wise(manifest["method"].fill_null("fake"), audio, "")
    return pc.if_else(pc.equal(manifest["label"], REAL), REAL, fake)


def list_protocols(manifest: pa.Table) -> list[Protocol]:
    """Every protocol that the manifest's methods and families allow."""
    kinds = _kinds_of_fake(manifest)
    names = {kind["name"] for kind in kinds}

    def hold_out(kind: Any, name: str, held: Callable[[dict[str, Any]], Any], among: set[str] = names) -> Protocol:
        out = {fake["name"] for fake in kinds if held(fake)}
        return Protocol(f"{kind}:{name}", kind, tuple(sorted(out)), tuple(sorted(among - out)))

    def by_method(first: str) -> Protocol:
        return hold_out("method", first, lambda fake: fake["techniques"][0] == first)

    def by_family(family: str) -> Protocol:
        own = {technique for fake in kinds if fake["families"] == [family] for technique in fake["techniques"]}
        return hold_out("family", family, lambda fake: family in fake["families"] or own & set(fake["techniques"]))

    def established(name: str) -> Protocol:
        among = {fake["name"] for fake in kinds if (fake["method"], fake["audio_fake"]) in ESTABLISHED.values()}
        return hold_out("established", name, lambda f: (f["method"], f["audio_fake"]) == ESTABLISHED[name], among)

    # Voice cloning has no family protocol: datasets pair it with video methods without naming it.
    families = {family for fake in kinds if fake["video_fake"] is not False for family in fake["families"]}
    hold_outs = [*map(by_method, sorted({fake["techniques"][0] for fake in kinds})), *map(by_family, sorted(families))]
    if any(fake["dataset"] == "fakeavceleb" for fake in kinds):
        hold_outs += [protocol for protocol in map(established, ESTABLISHED) if protocol.held_out]
    everything = tuple(sorted(names))
    return [
        Protocol("standard", "standard", (), everything),
        *hold_outs,
        Protocol("cross-dataset", "cross-dataset", (), everything),
    ]


def count_protocols(manifest: pa.Table) -> dict[Protocol, tuple[int, ...]]:
    """Each protocol's videos in train, val and test, and its fakes in test. Videos that failed do not count."""
    columns = ["label", "method", "audio_fake", "split"]
    usable = manifest.select(columns).filter(_is_in(manifest["status"], USABLE_STATUSES))
    kinds = usable.group_by(columns).aggregate([([], "count_all")])
    cells = [_is_in(kinds["split"], [split]) for split in SPLITS]
    counts = np.array([*cells, cells[-1] & _is_in(kinds["label"], ["fake"])]) * kinds["count_all"].to_numpy()
    return {protocol: tuple((counts @ belongs(kinds, protocol)).tolist()) for protocol in list_protocols(manifest)}


def find_protocol(manifest: pa.Table, name: str) -> Protocol:
    protocols = {protocol.name: protocol for protocol in list_protocols(manifest)}
    if name not in protocols:
        raise AvshardsError(f"There is no protocol {name!r} for these videos; choose from {', '.join(protocols)}.")
    return protocols[name]


def select(
    manifest: pa.Table, *, split: str | None = None, protocol: str = "standard", where: str | None = None
) -> pa.Table:
    """The rows, of any status, in `split` (None for all) under `protocol` that meet the SQL condition `where`."""
    if split is not None and split not in (*SPLITS, UNUSED):
        raise AvshardsError(f"There is no split {split!r}; choose from {', '.join(SPLITS)}.")
    keep = np.ones(len(manifest), bool)
    if split is not None:
        keep &= _is_in(manifest["split"], [split])
    if protocol != "standard":
        keep &= belongs(manifest, find_protocol(manifest, protocol))
    if where is not None:
        from .queries import matching  # DuckDB takes a tenth of a second to import

        keep &= matching(manifest, where)
    return manifest if keep.all() else manifest.filter(keep)


def belongs(manifest: pa.Table, protocol: Protocol) -> np.ndarray:
    """bool [rows]. A fake of unknown method may be of the held-out one, so no hold-out uses it."""
    if not protocol.held_out:
        return np.ones(len(manifest), bool)
    names = manipulation_array(manifest)
    training = _is_in(manifest["split"], ["train", "val"]) & _is_in(names, [REAL, *protocol.trained_on])
    return training | (_is_in(manifest["split"], ["test"]) & _is_in(names, [REAL, *protocol.held_out]))


def _kinds_of_fake(manifest: pa.Table) -> list[dict[str, Any]]:
    """One description for each distinct kind of fake whose method is known."""
    plain = ["dataset", "method", "audio_fake", "video_fake"]
    fakes = manifest.select([*plain, "label", "techniques", "families"])
    fakes = fakes.filter(pc.and_(pc.equal(fakes["label"], "fake"), pc.is_valid(fakes["method"])))
    keys = {name: fakes[name] for name in plain}
    keys |= {name: pc.binary_join(fakes[name], "\0") for name in ("techniques", "families")}
    first = pa.table(keys | {"row": np.arange(len(fakes))}).group_by(list(keys)).aggregate([("row", "min")])
    fakes = fakes.take(first["row_min"])
    return [
        fake | {"name": name, "techniques": fake["techniques"] or [fake["method"]], "families": fake["families"] or []}
        for fake, name in zip(fakes.to_pylist(), manipulations(fakes), strict=True)
    ]


def _is_in(column: pa.ChunkedArray, values: Sequence[str]) -> np.ndarray:
    return pc.is_in(column, pa.array(values, pa.string())).to_numpy(zero_copy_only=False)
