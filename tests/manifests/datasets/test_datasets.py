"""Each adapter on a small release. Scanning opens no video, so the videos are empty files."""

import json

import pytest

from avshards.manifests import AvshardsError, ScanSettings, scan_source

FAKEAVCELEB = """source,target1,target2,method,category,type,race,gender,path,
id00001,-,-,real,A,RealVideo-RealAudio,Asian (East),men,1.mp4,x
id00001,fake.mp4,-,rtvc,B,RealVideo-FakeAudio,Asian (East),men,1_fake.mp4,x
id00001,2,-,faceswap,C,FakeVideo-RealAudio,Asian (East),men,1_2.mp4,x
id00001,id00002,-,fsgan-wav2lip,D,FakeVideo-FakeAudio,Asian (East),men,1_id00002_a_id00003_wavtolip.mp4,x
id00001,-,-,wav2lip,D,FakeVideo-FakeAudio,Asian (East),men,1_id00004_wavtolip.mp4,x
id00001,-,-,faceswap-wav2lip,D,FakeVideo-FakeAudio,Asian (East),men,1_id00004_wavtolip.mp4,x
"""
DEEPSPEAK = {
    "annotations-fake.csv": "video-file,kind,engine,identity-source,identity-target,recording-target,audio-config\n"
    "memo-1-5-playht.mp4,avatar,memo,13,12,5,real\ndiff2lip-1-5-real.mp4,lip-sync,diff2lip,12,12,5,elevenlabs\n",
    "annotations-real.csv": "video-file,identity\n12-5.mp4,12\n13-1.mp4,13\n",
    "annotations-split-def.csv": "identity,split\n12.0,test\n",
}
DFDC_REAL = {"label": "REAL", "split": "train"}
LAVDF_REAL = {"modify_video": False, "modify_audio": False, "fake_periods": []}


@pytest.fixture
def release(tmp_path):
    def scan_files(files, videos=(), **settings):
        for path, content in (dict.fromkeys(videos, "") | files).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return scan_source(tmp_path, ScanSettings(**settings))

    return scan_files


def fakeavceleb_real(name):
    return f"\nid00001,-,-,real,A,RealVideo-RealAudio,African,men,{name},x"


def cells(scan, *columns):
    """The named columns of each row, by file name."""
    return {row["path"].rpartition("/")[2]: tuple(row[name] for name in columns) for row in scan.manifest.to_pylist()}


def test_fakeavceleb_takes_its_people_from_the_file_names(release):
    scan = release({"FakeAVCeleb_v1.2/meta_data.csv": FAKEAVCELEB})
    one, two, three, four = (f"voxceleb:id0000{number}" for number in (1, 2, 3, 4))
    assert cells(scan, "method", "video_fake", "audio_fake", "identities", "donor_unnamed") == {
        "1.mp4": (None, False, False, [one], False),
        "1_fake.mp4": ("rtvc", False, True, [one], False),
        "1_2.mp4": ("faceswap", True, False, [one], True),
        "1_id00002_a_id00003_wavtolip.mp4": ("fsgan-wav2lip", True, True, [one, two, three], False),
        "1_id00004_wavtolip.mp4": ("faceswap-wav2lip", True, True, [one, four], True),
    }
    real = "FakeAVCeleb_v1.2/RealVideo-RealAudio/Asian (East)/men/id00001/1.mp4"
    assert set(scan.manifest["original"].to_pylist()) == {None, real}
    assert scan.cropped
    assert "1 files are listed twice" in scan.notes[0]


def test_a_copy_of_fakeavceleb_with_other_names_has_the_same_keys(release):
    keys = cells(release({"meta_data.csv": FAKEAVCELEB}), "key")
    copy = FAKEAVCELEB.replace("path,\n", "filename,path\n").replace("\n", "\r\n")
    scan = release({"meta_data.csv": copy}, ["RealVideo-RealAudio/Asian_East/men/id00001/1.mp4"])
    assert cells(scan, "key") == keys
    assert cells(scan, "status", "race")["1.mp4"] == ("pending", "Asian (East)")


def test_deepspeak_finds_videos_by_name_and_trusts_the_audio_column(release):
    scan = release(DEEPSPEAK, ["test/real/12-5.mp4", "test/real/._13-1.mp4", "memo/memo-1-5-playht.mp4"])
    assert cells(scan, "status", "audio_fake", "identities", "original", "official_split") == {
        "12-5.mp4": ("pending", False, ["deepspeak:12"], None, "test"),
        "13-1.mp4": ("missing", False, ["deepspeak:13"], None, None),
        "memo-1-5-playht.mp4": ("pending", False, ["deepspeak:12", "deepspeak:13"], "test/real/12-5.mp4", "test"),
        "diff2lip-1-5-real.mp4": ("missing", True, ["deepspeak:12"], "test/real/12-5.mp4", "test"),
    }
    assert scan.notes == ["annotations-split-def.csv gives no split to 1 people: 'deepspeak:13'."]


def test_dfdc_joins_parts_sample_validation_and_test(release):
    fake, real = {"label": "FAKE", "split": "train", "original": "r.mp4"}, {"label": "REAL", "split": "train"}
    changes = {"augmenter": {"blur": {"level": 2}}, "distractor": {"dots": {}}}
    scan = release(
        {
            "part_00/dfdc_train_part_0/metadata.json": {"r.mp4": real, "f.mp4": fake},
            "train_sample_videos/metadata.json": {"f.mp4": fake, "g.mp4": fake},
            "validation/labels.csv": "filename,label\n4000.mp4,1\n",
            "test/labels.csv": "filename,label\nt.mp4,0\n",
            "test/metadata.json": {"t.mp4": {"is_fake": 0, "augmentations": changes}},
        },
        ["test_videos/unlabelled.mp4"],
    )
    original = "part_00/dfdc_train_part_0/r.mp4"
    assert cells(scan, "label", "audio_fake", "original", "official_split", "augmenter", "distractor") == {
        "r.mp4": ("real", None, None, "train", None, None),
        "f.mp4": ("fake", None, original, "train", None, None),
        "g.mp4": ("fake", None, original, "train", None, None),
        "4000.mp4": ("fake", None, None, "val", None, None),
        "t.mp4": ("real", None, None, "test", "blur", "dots"),
    }
    assert "train_sample_videos/f.mp4" in scan.notes[0]
    assert "test_videos/unlabelled.mp4" in scan.notes[1]


@pytest.mark.parametrize(("name", "dataset"), [("4000.mp4", "dfdc"), ("holiday.mp4", "folder")])
def test_a_labels_csv_is_dfdcs_only_with_its_names(release, name, dataset):
    scan = release({"validation/labels.csv": f"filename,label\n{name},1\n"}, [f"validation/{name}"])
    assert scan.dataset == dataset


def test_the_dfdc_preview_names_its_people(release):
    entries = {
        "original_videos/12/12_A_001.mp4": {"label": "real", "set": "train", "target_id": "12", "swapped_id": None},
        "method_A/12/12_A/34_12_A_001.mp4": {"label": "fake", "set": "train", "target_id": "12", "swapped_id": "34"},
    }
    assert cells(release({"dataset.json": entries}), "method", "identities", "original") == {
        "12_A_001.mp4": (None, ["dfdc:12"], None),
        "34_12_A_001.mp4": ("method_a", ["dfdc:12", "dfdc:34"], "original_videos/12/12_A_001.mp4"),
    }


def test_faceforensics_reads_people_from_paths(release):
    real = "original_sequences/youtube/c23/videos/634.mp4"
    videos = [
        real,
        "manipulated_sequences/Face2Face/c23/videos/634_660.mp4",
        "manipulated_sequences/DeepFakeDetection/c23/videos/01_02__hall__YVGY8LOK.mp4",
    ]
    scan = release({"splits/val.json": [["634", "660"]]}, videos)
    assert cells(scan, "identities", "original", "official_split") == {
        "634.mp4": (["faceforensics:634"], None, "val"),
        "634_660.mp4": (["faceforensics:634", "faceforensics:660"], real, "val"),
        "01_02__hall__YVGY8LOK.mp4": (
            ["deepfakedetection:01", "deepfakedetection:02"],
            "original_sequences/actors/c23/videos/01__hall.mp4",
            None,
        ),
    }


def test_in_celebdf_1_is_real(release):
    listed = "1 YouTube-real/00170.mp4\r\n0 Celeb-synthesis/id1_id0_0007.mp4\r\n"
    scan = release({"List_of_testing_videos.txt": listed}, ["Celeb-real/id1_0007.mp4"])
    assert cells(scan, "label", "identities", "original", "official_split") == {
        "00170.mp4": ("real", None, None, "test"),
        "id1_0007.mp4": ("real", ["celebdf:id1"], None, "train"),
        "id1_id0_0007.mp4": ("fake", ["celebdf:id1", "celebdf:id0"], "Celeb-real/id1_0007.mp4", "test"),
    }


def test_lavdf_keeps_the_spans_of_what_is_faked(release):
    entry = {"file": "dev/2.mp4", "original": "dev/1.mp4", "split": "dev", "fake_periods": [[2.5, 3.25]]}
    scan = release({"metadata.min.json": [entry | {"modify_video": False, "modify_audio": True}]})
    assert cells(scan, "method", "video_fake_spans", "audio_fake_spans", "original", "official_split") == {
        "2.mp4": ("sv2tts", None, [{"start_s": 2.5, "end_s": 3.25}], "dev/1.mp4", "val")
    }


def test_avdeepfake1m_shares_its_people_with_fakeavceleb(release):
    entry = {"file": "id00001/x/1/f.mp4", "original": "id00001/x/1/real.mp4", "split": "val"}
    entry |= {"modify_type": "visual_modified", "visual_fake_segments": [[1, 2]], "audio_fake_segments": []}
    scan = release({"val_metadata.json": [entry]}, ["val/id00001/x/1/f.mp4"])
    assert cells(scan, "status", "identity", "video_fake_spans", "audio_fake", "original") == {
        "f.mp4": ("pending", "voxceleb:id00001", [{"start_s": 1, "end_s": 2}], False, "val/id00001/x/1/real.mp4")
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"meta_data.csv": FAKEAVCELEB.replace("rtvc", "tts")}, "row 3: method is 'tts'"),
        ({"meta_data.csv": FAKEAVCELEB.replace("faceswap-wav2lip", "fsgan")}, "row 7: .* with another method"),
        ({"annotations-real.csv": "video-file,identity\n1.mp4,2.84E+02\n"}, "row 2: .* a plain whole number"),
        ({"annotations-real.csv": "video-file,identity\n1.mp4,1\nTotal,1\n"}, "row 3: video_file is 'Total'"),
        ({"annotations-split-def.csv": "identity,split\n1,test\n1,train\n"}, "row 3: .* with another split"),
        ({"metadata.json": {"a.mp4": {"label": "?!", "split": "train"}}}, "entry 'a.mp4': label is '\\?!'"),
        ({"metadata.json": '{"a.mp4": {"label": "REAL", "split": "tr'}, "not valid JSON"),
        ({"List_of_testing_videos.txt": "1 Celeb-synthesis/id1_id0_0007.mp4"}, "row 1: .* 0 and that of a fake"),
        (
            {"metadata.json": [{"file": "1.mp4", "modify_video": 1, "modify_audio": 0, "fake_periods": [[3, 2]]}]},
            "entry 1: its faked spans",
        ),
        ({"a/meta_data.csv": FAKEAVCELEB} | DEEPSPEAK, "several datasets \\(fakeavceleb, deepspeak\\)"),
        ({"splits/val.json": [["634", "660"], ["001"]]}, "entry 2: it must be a pair of numbers"),
        ({"metadata.json": {"a.mp4": DFDC_REAL, "./a.mp4": DFDC_REAL | {"label": "FAKE"}}}, "two different entries"),
        ({"part0.zip": ""}, "Unpack its archives"),
    ],
)
def test_damaged_metadata_is_named(release, files, message):
    with pytest.raises(AvshardsError, match=message):
        release(files)


@pytest.mark.parametrize(
    ("file", "content_with"),
    [
        ("meta_data.csv", lambda names: FAKEAVCELEB.split("\n")[0] + "".join(map(fakeavceleb_real, names))),
        ("annotations-real.csv", lambda names: "video-file,identity\n" + "".join(f"{name},12\n" for name in names)),
        ("metadata.json", lambda names: dict.fromkeys(names, DFDC_REAL)),
        ("metadata.min.json", lambda names: [LAVDF_REAL | {"file": name} for name in names]),
    ],
)
def test_a_name_counts_once_however_its_accent_is_encoded(release, file, content_with):
    scan = release({file: content_with(["\u00e9.mp4", "e\u0301.mp4"])})
    assert [path.rpartition("/")[2] for path in scan.manifest["path"].to_pylist()] == ["\u00e9.mp4"]
    assert "duplicate" in scan.notes[0]


def test_the_dataset_setting_overrides_recognition(release):
    assert release(DEEPSPEAK, ["a.mp4"], dataset="folder").manifest["path"].to_pylist() == ["a.mp4"]
    with pytest.raises(AvshardsError, match=r"lists no fakeavceleb videos; it needs meta_data\.csv"):
        release({}, dataset="fakeavceleb")
