"""Grouping by face. In most tests a face is a lit stripe, and its embedding says which stripes are lit."""

import functools
import http.server
import socket
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avshards.core.storage import Location
from avshards.manifests import AvshardsError, read_manifest
from avshards.manifests.schema import with_columns
from avshards.pipeline import split_cache
from avshards.pipeline.people import clustering, network
from avshards.pipeline.people.grouping import group_by_face
from support.caches import write_cache
from support.rows import shared_between_splits, video


def track(*people):
    frames = np.zeros((3, 48, 48, 3), np.uint8)
    for person in people:
        frames[:, :, 2 + 11 * (person // 3) :][:, :, :11, person % 3] = 255
    return frames


def filmed(path, *tracks, **columns):
    return video(path, **columns) | {"status": "ok", "tracks": list(tracks), "waveform": None}


def twelve_people():
    return [filmed(f"{person}-{take}.mp4", track(person)) for person in range(12) for take in range(2)]


def groups_of(manifest):
    return dict(zip(manifest["path"].to_pylist(), manifest["face_group"].to_pylist(), strict=True))


@pytest.fixture(autouse=True)
def no_publisher(monkeypatch, tmp_path):
    monkeypatch.setattr(network, "URL", (tmp_path / "absent.pt").as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv(network.WEIGHTS_VARIABLE, raising=False)


@pytest.fixture
def embedded(monkeypatch):
    """Stands in for the network, and lists the faces that it was given."""
    seen = []

    def embed(faces, box):
        assert box == (11, 0, 37, 34)
        seen.extend(faces)
        stripes = np.stack(faces)[:, 20, 7::11].reshape(len(faces), 12) / 255
        return stripes / np.linalg.norm(stripes, axis=1, keepdims=True)

    monkeypatch.setattr(network, "FaceNetwork", lambda _: embed)
    return seen


@pytest.fixture
def group(tmp_path, embedded):
    """Writes a cache of these videos, and splits it."""
    (tmp_path / "weights.pt").write_bytes(b"stripes")

    def run(videos, **options):
        write_cache(tmp_path / "cache", videos, crop_size=48)
        return split_cache(tmp_path / "cache", **{"face_weights": str(tmp_path / "weights.pt")} | options)

    return run


@given(st.integers(0, 1000), st.integers(1, 30))
def test_clusters_are_the_people_in_any_order_and_across_blocks(seed, people):
    generator = np.random.default_rng(seed)
    truth = generator.integers(people, size=100)
    vectors = np.eye(64)[truth] + generator.normal(0, 0.05, (100, 64))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clustering, "_BLOCK", 32)
        labels = clustering.cluster(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 0.5)
    assert np.array_equal(labels[:, None] == labels, truth[:, None] == truth)


def test_a_face_between_two_people_does_not_chain_them():
    labels = clustering.cluster(np.array([[1, 0]] * 3 + [[0, 1]] * 3 + [[0.8, 0.6]]), 0.5)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1, 0]


def test_people_are_split_by_face(group):
    result = group(twelve_people())
    groups = groups_of(result.manifest)
    assert len(set(groups.values())) == 12
    assert all(groups[f"{person}-0.mp4"] == groups[f"{person}-1.mp4"] for person in range(12))
    assert set(result.manifest["split"].to_pylist()) == {"train", "val", "test"}
    assert not shared_between_splits(result.manifest)
    assert "24 videos in 12 face groups: disjoint by face, donors unknown." in result.notes


def test_a_fake_takes_its_originals_group_and_never_joins_two(group, embedded):
    linked = [filmed(f"f{n}.mp4", track((n + 1) % 12), method="fsgan", original=f"{n}-0.mp4") for n in range(12)]
    blends = [filmed(f"b{n}.mp4", track(n, (n + 1) % 12), track(n), method="fsgan") for n in range(12)]
    groups = groups_of(group(twelve_people() + linked + blends).manifest)
    assert len(set(groups.values())) == 12
    assert all(groups[f"f{n}.mp4"] == groups[f"b{n}.mp4"] == groups[f"{n}-0.mp4"] for n in range(12))
    assert len(embedded) == 3 * (24 + 2 * 12)


def test_fakes_with_no_real_like_them_are_grouped_among_themselves(group):
    fakes = [filmed(f"{n}.mp4", track(n % 3), method="fsgan") for n in range(6)]
    fakes += [filmed(f"s{n}.mp4", track(5 + n), method="fsgan", original="absent.mp4") for n in range(2)]
    groups = list(groups_of(group(fakes).manifest).values())
    assert [groups.index(name) for name in groups] == [0, 1, 2, 0, 1, 2, 6, 6]


def test_two_people_in_a_real_video_share_a_group_and_a_passer_by_does_not(group):
    passing = filmed("passing.mp4", *(np.repeat(track(n), 2, axis=0) for n in (2, 3)), states=[[2] * 6, [2] + [0] * 5])
    groups = groups_of(group([*twelve_people(), filmed("both.mp4", track(0), track(1)), passing]).manifest)
    assert groups["0-0.mp4"] == groups["both.mp4"] == groups["1-0.mp4"]
    assert groups["2-0.mp4"] == groups["passing.mp4"] != groups["3-0.mp4"]


def test_a_face_in_the_background_ties_nobody(group):
    behind = filmed("behind.mp4", track(2), track(3), face_sides=[200, 50])
    groups = groups_of(group([*twelve_people(), behind]).manifest)
    assert groups["2-0.mp4"] == groups["behind.mp4"] != groups["3-0.mp4"]


def test_a_bystander_whom_an_earlier_release_embedded_ties_nobody(group, tmp_path):
    tied = group([*twelve_people(), filmed("both.mp4", track(0), track(1))]).manifest
    roles = [["subject", "bystander"] if path == "both.mp4" else None for path in tied["path"].to_pylist()]
    unsplit = [None] * len(tied)
    told = with_columns(tied, track_roles=roles, face_group=unsplit, split=unsplit)
    groups = groups_of(group_by_face(Location.of(tmp_path / "cache"), told)[0])
    assert groups["0-0.mp4"] == groups["both.mp4"] != groups["1-0.mp4"]


def test_an_unnamed_video_of_a_named_person_goes_with_that_person(group):
    named = [filmed(f"named{person}.mp4", track(person), identity=f"p{person}") for person in range(10)]
    manifest = group(twelve_people() + named).manifest
    groups = groups_of(manifest)
    assert [groups[f"{person}-0.mp4"] for person in range(10)] == [f"p{person}" for person in range(10)]
    assert groups["named0.mp4"] is None
    assert not shared_between_splits(manifest)


def test_an_unnamed_video_of_two_named_people_gets_no_split(group):
    named = [filmed(f"named{person}.mp4", track(person), identity=f"p{person}") for person in range(10)]
    result = group([filmed("both.mp4", track(0), track(1)), *named])
    assert result.manifest["split"].is_null().to_pylist() == [True] + [False] * 10
    assert not result.complete


def test_a_group_too_large_to_split_around_is_reported(group):
    notes = group([filmed(f"{n}.mp4", track(max(n - 7, 0))) for n in range(10)]).notes
    assert any("One face group holds 80% of the videos" in note for note in notes)


def test_nothing_is_embedded_where_people_are_named_or_the_split_is_given(group, embedded):
    group([filmed(f"{n}.mp4", track(n), identity=f"p{n}") for n in range(3)])
    group([filmed(f"{n}.mp4", track(0), official_split=name) for n, name in enumerate(["train", "val", "test"])])
    assert not embedded


def test_embeddings_are_kept_until_the_video_or_the_weights_change(group, embedded, tmp_path):
    videos = twelve_people()
    group(videos)
    embedded.clear()
    videos[0] = filmed("0-0.mp4", track(5))
    groups = groups_of(group([*videos, filmed("new.mp4", track(7))], face_weights=None).manifest)
    assert (groups["0-0.mp4"], groups["new.mp4"]) == (groups["5-0.mp4"], groups["7-0.mp4"])
    assert len(embedded) == 2 * 3
    (tmp_path / "weights.pt").write_bytes(b"other")
    group(videos)
    assert len(embedded) == (2 + 24) * 3


def test_the_similarity_can_change_without_the_weights(group, tmp_path):
    videos = [filmed("a.mp4", track(0)), filmed("b.mp4", track(0, 1)), filmed("c.mp4", track(2))]
    assert len(set(groups_of(group(videos).manifest).values())) == 2
    (tmp_path / "weights.pt").unlink()
    for similarity in (0.9, None):
        assert len(set(groups_of(split_cache(tmp_path / "cache", face_similarity=similarity).manifest).values())) == 3


def test_mistyped_weights_do_not_replace_a_split_by_face(group, tmp_path):
    before = group([*twelve_people(), filmed("named.mp4", track(0), identity="ann")]).manifest
    with pytest.raises(AvshardsError, match="does not exist"):
        split_cache(tmp_path / "cache", face_weights="typo.pt")
    assert read_manifest(tmp_path / "cache") == before


@pytest.fixture
def unnamed(tmp_path):
    write_cache(tmp_path / "cache", [filmed(f"{n}.mp4", track(n // 2)) for n in range(4)], crop_size=48)
    return Location.of(tmp_path / "cache")


def test_a_publisher_that_never_answers_costs_only_the_timeout(unnamed, monkeypatch):
    monkeypatch.setattr(network, "TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(network, "URL", f"http://127.0.0.1:{silent.getsockname()[1]}/weights.pt")
        manifest, (note,) = group_by_face(unnamed, read_manifest(unnamed))
    assert manifest == read_manifest(unnamed)
    assert "could not be downloaded (timed out)" in note
    assert "`avshards split CACHE --face-weights FILE`" in note


@pytest.mark.parametrize("content", [None, b"", b"<html>Sign in</html>", b"PK\x03\x04 cut short"])
def test_bad_weights_give_no_split(unnamed, tmp_path, content):
    if content is not None:
        (tmp_path / "weights.pt").write_bytes(content)
    with pytest.raises(AvshardsError, match="does not exist" if content is None else "not a state dict"):
        split_cache(unnamed, face_weights=str(tmp_path / "weights.pt"))
    assert read_manifest(unnamed)["split"].null_count == 4


def test_the_network_is_downloaded_once_and_embeds_as_facenet_pytorch_does(unnamed, tmp_path, monkeypatch):
    import torch
    from facenet_pytorch import InceptionResnetV1, fixed_image_standardization

    torch.manual_seed(0)
    model = InceptionResnetV1(classify=True, num_classes=2)
    faces = np.random.default_rng(0).integers(256, size=(3, 160, 160, 3), dtype=np.uint8)
    pixels = fixed_image_standardization(torch.from_numpy(faces).permute(0, 3, 1, 2).float())
    with torch.no_grad():
        # An untrained network tells images apart only once its batch norms have seen some.
        for module in model.modules():
            module.momentum = 1.0
        model(pixels)
        model.classify = False
        expected = model.eval()(pixels).numpy()
    torch.save(model.state_dict(), tmp_path / "weights.pt")

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setattr(network, "URL", f"http://127.0.0.1:{server.server_port}/weights.pt")
        groups = groups_of(split_cache(unnamed).manifest)
    assert groups["0.mp4"] == groups["1.mp4"] is not None
    assert (expected @ expected.T).min() < 0.95
    np.testing.assert_allclose(
        network.FaceNetwork(network.read_weights(None))(list(faces), (0, 0, 160, 160)), expected, atol=1e-3
    )
