"""The manifest's columns, grouped by the step that fills them, and how a manifest of an earlier release gains them."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


class Status(StrEnum):
    """What became of a video."""

    OK = "ok"
    PENDING = "pending"
    MISSING = "missing"
    NO_FACE = "no_face"
    UNREADABLE = "unreadable"
    TOO_LARGE = "too_large"
    TIMEOUT = "timeout"
    CRASHED = "crashed"


# The statuses of videos that have a sample or may yet get one. The others have failed.
USABLE_STATUSES = (Status.OK, Status.PENDING, Status.MISSING)


class Label(StrEnum):
    """A video is fake if its picture or its sound is."""

    REAL = "real"
    FAKE = "fake"


class Split(StrEnum):
    """What a video is used for."""

    TRAIN = "train"
    VAL = "val"
    TEST = "test"
    UNUSED = "unused"  # left out, for the row's `unused_reason`


class TrackRole(StrEnum):
    """What a stored face is to its video."""

    SUBJECT = "subject"
    BYSTANDER = "bystander"  # far behind a subject, or only passing by
    PRINT = "print"  # on the chest of a larger face


# The splits that can be asked for, as plain text, which is how messages and digests spell them.
SPLITS = (Split.TRAIN.value, Split.VAL.value, Split.TEST.value)

_TEXTS = pa.list_(pa.string())
_SPANS = pa.list_(pa.struct([("start_s", pa.float64()), ("end_s", pa.float64())]))

# From the source's metadata. Null always means "not known".
DESCRIBED = pa.schema(
    [
        ("key", pa.string()),
        ("path", pa.string()),  # relative to the source root, with forward slashes
        ("dataset", pa.string()),
        ("label", pa.string()),  # real or fake
        ("video_fake", pa.bool_()),
        ("audio_fake", pa.bool_()),
        ("audio_fake_basis", pa.string()),  # how audio_fake was derived; null where the metadata gives it
        ("method", pa.string()),  # null for reals
        ("techniques", _TEXTS),  # what a method combines: faceswap-wav2lip is [faceswap, wav2lip]
        ("families", _TEXTS),  # the family of each technique, without repeats
        ("identity", pa.string()),  # the person on screen
        ("identities", _TEXTS),  # everyone named, face and voice donors included
        ("donor_unnamed", pa.bool_()),  # somebody lent a face or voice and the metadata does not say who
        ("original", pa.string()),  # the path of the video that a fake was made from; it may have no row
        ("video_fake_spans", _SPANS),  # null where a fake is not known to be partial
        ("audio_fake_spans", _SPANS),
        ("race", pa.string()),
        ("gender", pa.string()),
        ("official_split", pa.string()),  # train, val or test, as the dataset or list gives it
        ("augmenter", pa.string()),
        ("distractor", pa.string()),
        ("perturbation_parameters", pa.string()),  # JSON
        ("perturbed_by_avshards", pa.bool_()),  # the three above include what `preprocess --perturb` does
        ("source_bytes", pa.int64()),
        ("source_mtime_ns", pa.int64()),
    ]
)

# From splitting.
ASSIGNED = pa.schema(
    [
        ("split", pa.string()),
        ("unused_reason", pa.string()),
        ("face_group", pa.string()),  # who is on screen by face embedding, where the metadata names nobody
    ]
)

# From decoded data, never from a header. Times count from the first frame.
MEASURED = pa.schema(
    [
        ("status", pa.string()),
        ("error", pa.string()),
        ("content_hash", pa.string()),  # of the source file's bytes
        ("num_frames", pa.int32()),
        ("damaged_frames", pa.int32()),  # of those, the ones that are absent for damage to the file
        ("duration_s", pa.float64()),  # to the end of the last frame
        ("frame_rate", pa.float64()),
        ("width", pa.int32()),  # as displayed
        ("height", pa.int32()),
        ("bit_rate", pa.int64()),  # of the video stream, per second
        ("video_codec", pa.string()),
        ("num_tracks", pa.int32()),
        ("num_subjects", pa.int32()),  # how many of the tracks have that role
        ("track_roles", _TEXTS),  # a TrackRole for each track
        ("track_foreground_s", pa.list_(pa.float64())),  # how long each is in the foreground, which decides its role
        ("face_size_px", pa.float64()),  # main track: the median longer side of its box
        ("face_score", pa.float64()),  # main track: the mean detector score
        ("detected_share", pa.float64()),  # main track: the share of frames detected, not bridged or absent
        ("audio_codec", pa.string()),  # this and the rest are null without audio
        ("sample_rate", pa.int32()),
        ("channels", pa.int32()),
        ("antiphase_share", pa.float64()),  # of the sound, in which left and right would have cancelled in the mix
        ("audio_offset_s", pa.float64()),  # where the audio starts; negative before the first frame
        ("audio_excess_s", pa.float64()),  # how far it runs past the last frame; negative where it ends early
        ("peak_level", pa.float64()),  # 1 is full scale
        ("leading_silence_s", pa.float64()),
        ("trailing_silence_s", pa.float64()),  # up to the end of the waveform
        ("processing_s", pa.float64()),
        ("processing_version", pa.int32()),  # which way of cropping and reading sound made the sample
    ]
)

# Where a sample's body lies. The body starts with its index, which locates and checks every other piece.
STORED = pa.schema(
    [
        ("shard", pa.string()),  # the file name within shards/
        ("sample_offset", pa.int64()),
        ("sample_bytes", pa.int64()),
        ("index_bytes", pa.int64()),
        ("index_crc", pa.uint32()),
        ("sample_crc", pa.uint32()),  # of the whole body
    ]
)

SCHEMA = pa.unify_schemas([DESCRIBED, ASSIGNED, MEASURED, STORED])

# The columns added after the first release. No study is filed by them, so that adding one orphans none.
ADDED_COLUMNS = (
    "processing_version",
    "perturbed_by_avshards",
    "damaged_frames",
    "antiphase_share",
    "num_subjects",
    "track_roles",
    "track_foreground_s",
)
# What made a sample whose row does not say.
FIRST_PROCESSING_VERSION = 1
# In every release, a list's own columns follow this one.
_LAST_COLUMN = "sample_crc"

# Both are part of every stored key, and so cannot change.
_KEY_STEM_CHARACTERS = 40
_KEY_HASH_BYTES = 8


def key_for(path: str) -> str:
    """A stable key: a readable stem without dots, which WebDataset would cut at, and a hash of the whole path."""
    path = unicodedata.normalize("NFC", path)
    _, _, file_name = path.rpartition("/")
    stem = file_name.rsplit(".", 1)[0]
    plain_stem = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
    readable = plain_stem[:_KEY_STEM_CHARACTERS] or "video"
    path_hash = hashlib.blake2b(path.encode(), digest_size=_KEY_HASH_BYTES).hexdigest()
    return f"{readable}-{path_hash}"


def conform(table: pa.Table) -> pa.Table:
    """`table` with every column of the schema, in order and typed, followed by the user's own columns."""
    columns = {}
    for field in SCHEMA:
        if field.name in table.column_names:
            columns[field.name] = table[field.name].cast(field.type)
        else:
            columns[field.name] = pa.nulls(len(table), field.type)
    own = {name: table[name] for name in table.column_names if name not in columns}
    return pa.table(columns | own, metadata=table.schema.metadata)


def has_every_column(names: list[str]) -> bool:
    """Whether a manifest with these columns is of this version's schema."""
    return set(SCHEMA.names) <= set(names) - _clashing_columns(names)


def upgraded(manifest: pa.Table) -> pa.Table:
    """A manifest of any release, with the columns that were added since. They are null where nothing tells."""
    names = manifest.column_names
    if has_every_column(names):
        return manifest
    clashing = _clashing_columns(names)
    new_names = [own_column_name(name, names) if name in clashing else name for name in names]
    whole = conform(manifest.rename_columns(new_names)).replace_schema_metadata(manifest.schema.metadata)

    has_sample = pc.equal(whole["status"], Status.OK)
    implied_version = pc.if_else(has_sample, pa.scalar(FIRST_PROCESSING_VERSION, pa.int32()), None)
    implied_perturbed = _has_seed(whole["perturbation_parameters"])
    implied_subjects = pc.if_else(pc.equal(whole["num_tracks"], 1), whole["num_tracks"], None)
    return with_columns(
        whole,
        num_subjects=pc.coalesce(whole["num_subjects"], implied_subjects),
        processing_version=pc.coalesce(whole["processing_version"], implied_version),
        perturbed_by_avshards=pc.coalesce(whole["perturbed_by_avshards"], implied_perturbed),
    )


def _has_seed(parameters: pa.ChunkedArray) -> pa.ChunkedArray:
    """Which rows hold a `seed` of their own, which is all that told the first release's perturbations from DFDC's."""
    distinct = parameters.unique().drop_null().to_pylist()
    seeded = [text for text in distinct if "seed" in json.loads(text or "{}")]
    return pc.is_in(parameters, pa.array(seeded, pa.string()))


def without_added_columns(manifest: pa.Table) -> pa.Table:
    """`manifest` as the first release stored it: a list's own column has the name back that an added one took."""
    earlier = manifest.drop_columns(list(ADDED_COLUMNS))
    former_names = {own_column_name(name, ()): name for name in ADDED_COLUMNS}
    return earlier.rename_columns([former_names.get(name, name) for name in earlier.column_names])


def own_column_name(name: str, others: Collection[str]) -> str:
    """What a list's own column is called in a manifest.

    Where the schema uses its name, it gets `list_` in front, as often as it takes to differ from the `others` too.
    """
    if name not in SCHEMA.names:
        return name
    stored = f"list_{name}"
    while stored in SCHEMA.names or stored in others:
        stored = f"list_{stored}"
    return stored


def _clashing_columns(names: list[str]) -> set[str]:
    """Of a stored manifest's columns, those that are a list's own and whose names the schema has taken since."""
    if _LAST_COLUMN not in names:
        return set()
    first_own = names.index(_LAST_COLUMN) + 1
    return set(names[first_own:]).intersection(ADDED_COLUMNS)


def manifest_from_rows(rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """A manifest from rows that hold any of the schema's columns."""
    return pa.Table.from_pylist(list(rows), schema=SCHEMA)


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """`table` with the named columns replaced by arrays or lists of the same length."""
    for name, values in columns.items():
        field = table.schema.field(name)
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, field.type)
        position = table.schema.get_field_index(name)
        table = table.set_column(position, field, values.cast(field.type))
    return table
