import csv
import io
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avshards.core.tables import read_table, write_csv
from avshards.manifests import AvshardsError, ScanSettings, scan_source
from avshards.manifests.people import people_of

CLEAN = """path,label,identity,donors,method,audio_fake,split,note
clips/a 1.mp4,real,007,,,false,train,first
clips/b.mp4,fake,007,José,wav2lip,true,train,second
clips/c.mp4,real,José,,,false,train,
clips/d.mp4,fake,Ann Lee,7,faceswap,false,test,last
"""
HEADER, BODY = CLEAN.split("\n", 1)
SAVED_AS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "a byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "another header": HEADER.title().replace("_", " ").replace("Path", "File Name") + "\n" + BODY,
    "another case": CLEAN.replace("real", "REAL").replace(",fake", ",Fake").replace("wav2lip", "Wav2Lip"),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,,\n"),
    "a title": "Our videos, May\n\n" + CLEAN,
    "a title that could be a header": "Video,,,\n" + CLEAN,
    "two files joined, with their marks": CLEAN.replace("clips/c", "\ufeff" + HEADER + "\nclips/c"),
    "backslashes": CLEAN.replace("clips/", ".\\clips\\"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "two files joined": CLEAN.replace("clips/c", HEADER + "\nclips/c"),
    "other words": CLEAN.replace("true", "yes").replace("false", "0").replace("train", "Training"),
    "other words for nothing": CLEAN.replace(",,,", ",N/A,-,"),
    "look-alike characters": CLEAN.replace("Ann Lee", "Ann\u00a0Lee\u200b").replace("José,wav", "Jose\u0301,wav"),
    "pandas' whole numbers": CLEAN.replace(",7,", ",7.0,"),
    "a row of totals": CLEAN + "Total,4,,,,2,,\n",
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "a footer": CLEAN + "\nExported on 4 May.\n",
    "a repeated row": CLEAN + BODY.splitlines()[1],
}


@pytest.fixture
def read(tmp_path):
    def scan_text(text, **settings):
        (tmp_path / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return scan_source(tmp_path / "list.csv", ScanSettings(**settings))

    return scan_text


def test_a_clean_list(read):
    manifest = read(CLEAN).manifest
    assert manifest["path"].to_pylist() == ["clips/a 1.mp4", "clips/b.mp4", "clips/c.mp4", "clips/d.mp4"]
    assert manifest["identities"].to_pylist() == [["007"], ["007", "José"], ["José"], ["Ann Lee", "7"]]
    assert manifest["video_fake"].to_pylist() == [False, None, False, True]
    assert manifest["families"].to_pylist() == [None, ["lip-sync"], None, ["face-swap"]]
    assert manifest["official_split"].to_pylist() == ["train", "train", "train", "test"]
    assert manifest["note"].to_pylist() == ["first", "second", None, "last"]


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_list_as_people_save_it_gives_the_same_manifest(read, how):
    assert read(SAVED_AS[how]).manifest.to_pylist() == read(CLEAN).manifest.to_pylist()


def test_parquet_gives_the_same_manifest_and_keeps_its_own_types(read, tmp_path):
    columns = {name: list(cells) for name, *cells in zip(*csv.reader(io.StringIO(CLEAN)), strict=True)}
    typed = {"audio_fake": [False, True, False, False], "donors": [[], ["José"], None, ["7"]], "note": [1.5, 2, 3, 4]}
    pq.write_table(pa.table(columns | typed), tmp_path / "list.parquet")
    manifest = scan_source(tmp_path / "list.parquet").manifest
    assert manifest.drop_columns("note") == read(CLEAN).manifest.drop_columns("note")
    assert manifest["note"].to_pylist() == [1.5, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.mp4,real\nb.mp4,1\n", r"row 3: label is '1'; .* --fake-label"),
        ("Title\n\npath,label\na.mp4,rael\n", r"row 4: label is 'rael'; it must be real, fake or empty"),
        ("path,label\n# reals\na.mp4,real\nb.mp4,rael\n", r"row 4: label is 'rael'"),
        ("path,split\na.mp4,holdout\n", r"row 2: split is 'holdout'"),
        ("path,identity\na.mp4,#REF!\n", r"row 2: identity is '#REF!'; that is a spreadsheet's error"),
        ("path,label\na.mp4,real\n./a.mp4,fake\n", r"row 3: 'a.mp4' is also in row 2, with another label"),
        ("path,start\na.mp4,0\na.mp4,5\n", r"row 3: 'a.mp4' is also in row 2, with another `start`"),
        ("path,method,family\na.mp4,m,x\nb.mp4,m,y\n", r"row 3: the family of 'm' is 'y', but 'x' in row 2"),
        ("path,original\nx/a.mp4,\ny/a.mp4,\nb.mp4,a.mp4\n", r"row 4: original is 'a.mp4', which could be any of"),
        ("path,label,audio_fake\na.mp4,real,true\n", r"row 2: label is real, but"),
        ("path,label\n,real\n", r"row 2: path is ''"),
        ("path\nhttps://example.invalid/a.mp4\n", r"row 2: .* a file's path or an s3:// address"),
        ("path,label\na,b.mp4,real\n", r"row 2: it has 3 cells and the header 2"),
        ('path,label\n"a.mp4,real\nb.mp4,real\n', r"row 2: unexpected end of data"),
        ("path,label,Label\na.mp4,real,fake\n", r"2 columns named 'label'"),
        ("clip,label\na.mp4,real\n", r"needs a header row with the column path; it starts with 'clip,label'"),
        ("path,label\n", r"lists no videos"),
        ("", r"it is empty"),
        ("path\né.mp4\n".encode("cp1252"), r"row 2: this is not UTF-8"),
        (b"PK\x03\x04", r"is a workbook"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named_with_its_row(read, text, message):
    with pytest.raises(AvshardsError, match=message):
        read(text)


@pytest.mark.parametrize(("fake_label", "labels"), [(1, ["real", "fake"]), (0, ["fake", "real"])])
def test_the_user_says_which_number_is_fake(read, fake_label, labels):
    assert read("path,label\na.mp4,0\nb.mp4,1.0\n", fake_label=fake_label).manifest["label"].to_pylist() == labels


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("path\na.mp4\nb.mp4\nTotal\n", ["a.mp4", "b.mp4"]),
        ("path\na.mp4\npresent\n", ["a.mp4", "present"]),
        ("path\na.mp4\nb.rm\nclips/c\n", ["a.mp4", "b.rm", "clips/c"]),
        ("path\na.mp4\nb\nc\n", ["a.mp4", "b", "c"]),
        ("path,label\na.mp4,real\nb,fake\n", ["a.mp4", "b"]),
    ],
)
def test_a_remark_is_told_from_a_video_without_an_extension(read, tmp_path, text, paths):
    (tmp_path / "present").touch()
    scan = read(text)
    assert scan.manifest["path"].to_pylist() == paths
    note = "Left out 1 row with a remark in place of a video's path: 'Total'."
    assert scan.notes == ([note] if "Total" in text else [])


def test_a_remark_in_parquet_takes_its_own_cells_with_it(tmp_path):
    pq.write_table(pa.table({"path": ["Total", "a.mp4", "b.mp4"], "seconds": [5, 2, 3]}), tmp_path / "list.parquet")
    assert scan_source(tmp_path / "list.parquet").manifest["seconds"].to_pylist() == [2, 3]


def test_what_is_merged_or_renamed_is_reported(read):
    scan = read("path,identity,status\na.mp4,Ann,new\nb.mp4,Ann,old\nc.mp4,ann,old\na.mp4,Ann,new\n")
    assert scan.manifest["identity"].to_pylist() == ["Ann"] * 3
    assert scan.manifest["list_status"].to_pylist() == ["new", "old", "old"]
    assert all(part in " ".join(scan.notes) for part in ("letter case", "1 duplicate rows", "'list_status'"))


@pytest.mark.parametrize("donors", ["bo;cy", "bo|cy", '"bo, cy"', "bo cy", "\"['bo', 'cy']\""])
def test_several_donors_in_one_cell(read, donors):
    manifest = read(f"path,identity,donors\na.mp4,al,{donors}\nb.mp4,bo,\n").manifest
    assert manifest["identities"][0].as_py() == ["al", "bo", "cy"]


def test_a_combined_method_has_the_techniques_of_its_parts(read):
    row = read("path,label,method\na.mp4,fake,FSGAN+Wav2Lip\nb.mp4,fake,my-model\n").manifest.to_pylist()
    assert (row[0]["techniques"], row[0]["families"]) == (["fsgan", "wav2lip"], ["face-swap", "lip-sync"])
    assert (row[1]["techniques"], row[1]["families"]) == (["my-model"], None)


def test_a_family_without_a_method_is_not_lost(read):
    row = read("path,label,family\na.mp4,fake,Diffusion\n").manifest.to_pylist()[0]
    assert (row["method"], row["families"]) == ("diffusion", ["diffusion"])


@pytest.mark.parametrize("original", ["real/a.mp4", "a.mp4", "A", "D:\\data\\Real\\a.MP4"])
def test_an_original_is_found_however_it_is_spelled(read, original):
    scan = read(f"path,original\nfake/a.mp4,{original}\nfake/b.mp4,b.mp4\nreal/a.mp4,\n")
    assert scan.manifest["original"].to_pylist() == ["real/a.mp4", "b.mp4", None]
    assert scan.notes == ["1 originals have no row of their own: 'b.mp4'."]


def test_a_column_that_may_be_mistyped_is_named(read):
    (note,) = read(",path,label,identity,method,split,donor_id\n0,a.mp4,,,,,bo\n").notes
    assert note == "The list has no donors. Its other columns are kept, but not read: 'donor_id'."


@pytest.mark.parametrize("dataset", ["fakeavceleb", "folder"])
def test_a_list_is_not_passed_over_for_its_folder(read, dataset):
    with pytest.raises(AvshardsError, match=r"would pass over .*list\.csv"):
        read(CLEAN, dataset=dataset)


def test_names_are_the_same_people_in_two_lists_and_numbers_are_not(tmp_path):
    people = []
    for folder, corpus in (("one", None), ("two", None), ("three", "VoxCeleb")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "list.csv").write_text("path,identity,donors\na.mp4,id00076,12;Ann\n")
        people += people_of(scan_source(tmp_path / folder / "list.csv", ScanSettings(corpus=corpus)).manifest)
    assert set(people[0]) & set(people[1]) == {"voxceleb:id00076", "list:ann"}
    assert people[2] == ["voxceleb:id00076", "voxceleb:12", "voxceleb:ann"]


@given(st.lists(st.text("=+-@'\",;\n a1é").map(str.strip).filter(bool), min_size=1))
def test_written_cells_never_start_a_formula_and_read_back_alike(cells):
    stream = io.StringIO()
    write_csv(stream, ["path", "label"], [[cell, "real"] for cell in cells])
    assert not any(row[0][0] in "=+-@" for row in csv.reader(io.StringIO(stream.getvalue())))
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "list.csv").write_text(stream.getvalue(), encoding="utf-8")
        assert read_table(file, required=["path", "label"]).columns["path"] == cells
