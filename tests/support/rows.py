"""Manifests made from a few words about who is in each video, and how it was faked."""

from hypothesis import strategies as st

from avshards.manifests.schema import SPLITS, key_for, manifest_from_rows
from avshards.manifests.store import CacheRecord, write_manifest, write_record

FAMILIES = {"faceswap": "face-swap", "fsgan": "face-swap", "wav2lip": "lip-sync", "retalking": "lip-sync"}
METHODS = [*FAMILIES, "faceswap-wav2lip", "fsgan-retalking"]


def video(path, identity=None, *donors, method=None, **columns):
    row = {"key": key_for(path), "path": path, "dataset": "list", "status": "pending", "identity": identity}
    row |= {"label": "fake" if method else "real", "video_fake": bool(method), "audio_fake": False}
    row["identities"] = [name for name in (identity, *donors) if name] or None
    if method:
        techniques = method.split("-")
        families = list(dict.fromkeys(FAMILIES[technique] for technique in techniques))
        row |= {"method": method, "techniques": techniques, "families": families}
    return row | columns


def pairs(count, *, start=0, **columns):
    """People who come in pairs, each with a real video and two fakes made with the partner's face."""
    rows = []
    for number in range(start, start + count):
        name, partner, real = f"p{number}", f"p{number ^ 1}", f"real/p{number}.mp4"
        rows.append(video(real, name, **columns))
        for method in ("faceswap", "wav2lip"):
            rows.append(video(f"{method}/{name}.mp4", name, partner, method=method, original=real, **columns))
    return rows


@st.composite
def random_rows(draw):
    """Rows over any graph of people. An original may show somebody else, or have no row."""
    people = [f"p{number}" for number in range(draw(st.integers(1, 30)))]
    person, gender = st.sampled_from(people), st.sampled_from(["f", "m", None])
    rows = [video(f"real/{name}.mp4", name, gender=draw(gender)) for name in people if draw(st.booleans())]
    for number in range(draw(st.integers(1, 60))):
        rows.append(
            video(
                f"fake/{number}.mp4",
                draw(person | st.none()),
                *draw(st.lists(person, max_size=2)),
                method=draw(st.sampled_from(METHODS)),
                audio_fake=draw(st.sampled_from([True, False, None])),
                original=draw(st.none() | person.map("real/{}.mp4".format)),
                donor_unnamed=draw(st.integers(0, 9)) == 9,
                content_hash=draw(st.none() | st.integers(0, 40).map(str)),
            )
        )
    return rows


def write_scanned(folder, rows):
    write_record(folder, CacheRecord(source_root="videos", dataset="list"))
    write_manifest(folder, manifest_from_rows(rows))
    return folder


def splits_of(manifest):
    return dict(zip(manifest["path"].to_pylist(), manifest["split"].to_pylist(), strict=True))


def shared_between_splits(manifest):
    """The people, originals and file contents found in two splits, worked out without the code under test."""
    seen = {}
    for row in manifest.to_pylist():
        if row["split"] in SPLITS:
            names = ("identity", "face_group", "path", "original", "content_hash")
            for thing in [*(row[name] for name in names), *(row["identities"] or ())]:
                seen.setdefault(thing, set()).add(row["split"])
    return {thing for thing, splits in seen.items() if thing is not None and len(splits) > 1}
