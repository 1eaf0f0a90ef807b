"""Protocols: named filters over one split, which hold manipulations out of training and test on them alone.

A manipulation is a method with its audio label, such as "wav2lip (fake audio)". A protocol names the manipulations that
test keeps and those that train and val keep. It moves no video to another split, so people who were apart stay apart.
Protocols are not stored: they follow from the methods that a manifest has.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import equals, is_in, is_true
from ..core.errors import AvshardsError
from .rows import DescribedRow
from .schema import SPLITS, USABLE_STATUSES, Label, Split

ProtocolKind = Literal["standard", "method", "family", "established", "cross-dataset"]


class _MethodAndAudio(NamedTuple):
    method: str | None
    audio_fake: bool | None


# FakeAVCeleb's leave-one-out protocols of Feng et al. (2023), by name. They never use any other fakes.
_ESTABLISHED = {
    "rtvc": _MethodAndAudio("rtvc", audio_fake=True),
    "wav2lip-real-audio": _MethodAndAudio("wav2lip", audio_fake=False),
    "wav2lip-fake-audio": _MethodAndAudio("wav2lip", audio_fake=True),
    "faceswap-wav2lip": _MethodAndAudio("faceswap-wav2lip", audio_fake=True),
    "fsgan-wav2lip": _MethodAndAudio("fsgan-wav2lip", audio_fake=True),
}


@dataclass(frozen=True)
class Protocol:
    """Which fakes each split keeps, named as by `manipulations`. Every split of every protocol keeps its reals."""

    name: str
    kind: ProtocolKind
    held_out: tuple[str, ...] = ()  # the fakes of test; where there are none, the protocol filters nothing
    trained_on: tuple[str, ...] = ()  # the fakes of train and val

    @property
    def subject(self) -> str:
        """What a hold-out is named for: "wav2lip" for `method:wav2lip`."""
        return self.name.removeprefix(f"{self.kind}:")


class ProtocolCounts(NamedTuple):
    """A protocol's videos in each split."""

    train: int
    val: int
    test: int
    test_fakes: int


@dataclass(frozen=True)
class _FakeKind:
    """The fakes of a known method that agree in everything that a protocol looks at."""

    manipulation: str
    method_and_audio: _MethodAndAudio
    dataset: str | None
    is_audio_only: bool
    techniques: list[str]  # never empty: a method that lists none is its own technique
    families: list[str]


def manipulations(manifest: pa.Table) -> list[str | None]:
    """Each row's manipulation: "real", a name such as "wav2lip (fake audio)", or None where it has no label."""
    return manipulation_array(manifest).to_pylist()


def manipulation_array(manifest: pa.Table) -> pa.ChunkedArray:
    """What `manipulations` gives, as an Arrow column. "fake" stands in for an unknown method."""
    method = manifest["method"].fill_null(Label.FAKE)
    audio_label = pc.if_else(manifest["audio_fake"], " (fake audio)", " (real audio)").fill_null("")
    name_if_fake = pc.binary_join_element_wise(method, audio_label, "")
    return pc.if_else(pc.equal(manifest["label"], Label.REAL), Label.REAL, name_if_fake)


def list_protocols(manifest: pa.Table) -> list[Protocol]:
    """Every protocol that the manifest's methods and families allow.

    Returns:
        `standard`, the hold-outs by method, by family and as established for FakeAVCeleb, and `cross-dataset`.
    """
    fakes = _fake_kinds(manifest)
    everything = tuple(sorted({fake.manipulation for fake in fakes}))
    return [
        Protocol("standard", "standard", trained_on=everything),
        *_method_protocols(fakes),
        *_family_protocols(fakes),
        *_established_protocols(fakes),
        Protocol("cross-dataset", "cross-dataset", trained_on=everything),
    ]


def find_protocol(manifest: pa.Table, name: str) -> Protocol:
    """The manifest's protocol of that name.

    Raises:
        AvshardsError: There is none. The message lists those that there are.
    """
    protocols = {protocol.name: protocol for protocol in list_protocols(manifest)}
    if name not in protocols:
        raise AvshardsError(f"There is no protocol {name!r} for these videos; choose from {', '.join(protocols)}.")
    return protocols[name]


def select(
    manifest: pa.Table, *, split: str | None = None, protocol: str = "standard", where: str | None = None
) -> pa.Table:
    """Choose rows by split, protocol and condition, whatever their status.

    Args:
        manifest: The rows to choose from.
        split: train, val, test or unused; None for all rows.
        protocol: A name from `list_protocols`.
        where: An SQL condition on the manifest's columns.

    Returns:
        The rows that meet all three, in their order.

    Raises:
        AvshardsError: There is no such split or protocol, or the condition is not valid SQL.
    """
    if split is not None and split not in list(Split):
        raise AvshardsError(f"There is no split {split!r}; choose from {', '.join(SPLITS)}.")
    keep = np.ones(len(manifest), bool)
    if split is not None:
        keep &= equals(manifest["split"], split)
    if protocol != "standard":
        keep &= belongs(manifest, find_protocol(manifest, protocol))
    if where is not None:
        from .queries import matching  # DuckDB takes a tenth of a second to import

        keep &= matching(manifest, where)
    return manifest if keep.all() else manifest.filter(keep)


def belongs(manifest: pa.Table, protocol: Protocol) -> np.ndarray:
    """Which rows the protocol keeps, as bool [rows].

    A fake of unknown method may be of the held-out one, so no hold-out keeps it.
    """
    if not protocol.held_out:
        return np.ones(len(manifest), bool)
    names = manipulation_array(manifest)
    is_for_training = is_in(manifest["split"], [Split.TRAIN, Split.VAL]) & is_in(
        names, [Label.REAL, *protocol.trained_on]
    )
    is_for_testing = equals(manifest["split"], Split.TEST) & is_in(names, [Label.REAL, *protocol.held_out])
    return is_for_training | is_for_testing


def count_protocols(manifest: pa.Table) -> dict[Protocol, ProtocolCounts]:
    """Each protocol's videos in train, val and test, and its fakes in test. Videos that failed do not count."""
    # A protocol looks at these columns alone, so each is applied to their few combinations and not to every row.
    columns = ["label", "method", "audio_fake", "split"]
    usable = manifest.select(columns).filter(is_in(manifest["status"], USABLE_STATUSES))
    groups = usable.group_by(columns).aggregate([([], "count_all")])
    group_sizes = groups["count_all"].to_numpy()
    is_train = equals(groups["split"], Split.TRAIN)
    is_val = equals(groups["split"], Split.VAL)
    is_test = equals(groups["split"], Split.TEST)
    is_fake = equals(groups["label"], Label.FAKE)

    counts = {}
    for protocol in list_protocols(manifest):
        kept_sizes = np.where(belongs(groups, protocol), group_sizes, 0)
        counts[protocol] = ProtocolCounts(
            train=int(kept_sizes[is_train].sum()),
            val=int(kept_sizes[is_val].sum()),
            test=int(kept_sizes[is_test].sum()),
            test_fakes=int(kept_sizes[is_test & is_fake].sum()),
        )
    return counts


def _method_protocols(fakes: list[_FakeKind]) -> list[Protocol]:
    """A hold-out for each technique that a method begins with: `method:fsgan` takes fsgan and fsgan-wav2lip."""
    protocols = []
    for technique in sorted({fake.techniques[0] for fake in fakes}):
        held_out = [fake for fake in fakes if fake.techniques[0] == technique]
        protocols.append(_hold_out("method", technique, held_out, among=fakes))
    return protocols


def _family_protocols(fakes: list[_FakeKind]) -> list[Protocol]:
    """A hold-out for each family, which takes every fake that involves one of its techniques."""
    # Voice cloning has no family protocol: datasets pair it with video methods without naming it.
    families = {family for fake in fakes if not fake.is_audio_only for family in fake.families}
    protocols = []
    for family in sorted(families):
        # A combination may not list all its families, so it is also recognised by its techniques.
        of_this_family_alone = [fake for fake in fakes if fake.families == [family]]
        techniques = {technique for fake in of_this_family_alone for technique in fake.techniques}
        held_out = [fake for fake in fakes if family in fake.families or techniques.intersection(fake.techniques)]
        protocols.append(_hold_out("family", family, held_out, among=fakes))
    return protocols


def _established_protocols(fakes: list[_FakeKind]) -> list[Protocol]:
    """Those of FakeAVCeleb's published hold-outs for which the manifest has fakes."""
    if not any(fake.dataset == "fakeavceleb" for fake in fakes):
        return []
    used = [fake for fake in fakes if fake.method_and_audio in _ESTABLISHED.values()]
    protocols = []
    for name, method_and_audio in _ESTABLISHED.items():
        held_out = [fake for fake in used if fake.method_and_audio == method_and_audio]
        if held_out:
            protocols.append(_hold_out("established", name, held_out, among=used))
    return protocols


def _hold_out(kind: ProtocolKind, subject: str, held_out: list[_FakeKind], *, among: list[_FakeKind]) -> Protocol:
    """The protocol that tests on `held_out`, and trains on the rest of `among`."""
    tested = {fake.manipulation for fake in held_out}
    trained = {fake.manipulation for fake in among} - tested
    return Protocol(f"{kind}:{subject}", kind, held_out=tuple(sorted(tested)), trained_on=tuple(sorted(trained)))


def _fake_kinds(manifest: pa.Table) -> list[_FakeKind]:
    """The distinct kinds of fake whose method is known."""
    is_known_fake = equals(manifest["label"], Label.FAKE) & is_true(manifest["method"].is_valid())
    columns = ["dataset", "label", "method", "audio_fake", "video_fake", "techniques", "families"]
    distinct = _distinct_rows(manifest.select(columns).filter(is_known_fake))
    names = manipulation_array(distinct).to_pylist()
    return [_fake_kind(row, name) for row, name in zip(distinct.to_pylist(), names, strict=True)]


def _fake_kind(row: DescribedRow, manipulation: str) -> _FakeKind:
    method = row["method"]
    assert method is not None
    return _FakeKind(
        manipulation=manipulation,
        method_and_audio=_MethodAndAudio(method, row["audio_fake"]),
        dataset=row["dataset"],
        is_audio_only=row["video_fake"] is False,
        techniques=row["techniques"] or [method],
        families=row["families"] or [],
    )


def _distinct_rows(table: pa.Table) -> pa.Table:
    """The first of each set of equal rows."""
    keys = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        # Arrow cannot group by a list, so its items are joined by a character that no name holds.
        keys[name] = pc.binary_join(column, "\0") if pa.types.is_list(column.type) else column
    numbered = pa.table(keys | {"row": np.arange(len(table))})
    groups = numbered.group_by(list(keys)).aggregate([("row", "min")])
    return table.take(groups["row_min"])
