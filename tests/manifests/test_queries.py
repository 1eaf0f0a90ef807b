import json

import pytest

from avshards.manifests import query
from support.rows import video, write_scanned

ROWS = [
    video("a.mp4", "ann", split="train", gender="f", status="ok"),
    video("=b.mp4", "bob", "ann", method="fsgan", split="test", gender="m", status="ok"),
    video("c.mp4", "cy", "ann", method="fsgan", split="unused", unused_reason="why", status="no_face", error="dark"),
    video("d.mp4", face_group="face:d", split="val"),
    video("e.mp4", face_group="face:d", split="test"),
]


@pytest.fixture
def cache(tmp_path):
    return write_scanned(tmp_path / "it's a [cache] *" / "split=odd", ROWS)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("counts", [("real", None, False, 1, 1, 1, 0, 0), ("fake", "fsgan", False, 0, 0, 1, 1, 0)]),
        ("shared-people", [("ann", "test train", 1, 1), ("face:d", "test val", 2, 0)]),
        ("failures", [("no_face", "dark", 1, "c.mp4")]),
        ("unused", [("why", "fsgan", 1)]),
        (
            "demographics",
            [
                (None, "f", "train", 1, 1),
                (None, "m", "test", 1, 1),
                *((None, None, split, 1, 1) for split in ("test", "unused", "val")),
            ],
        ),
    ],
)
def test_ready_made_queries(cache, name, expected):
    assert [tuple(row.values()) for row in query(cache, name).to_pylist()] == expected


def test_a_cache_on_s3(s3):
    assert query(write_scanned(f"{s3}/cache", ROWS), "SELECT count(*) AS n FROM manifest").to_pylist() == [{"n": 5}]


def test_json_is_strict_and_keeps_every_column(cli, cache):
    status, out, _ = cli(
        "query", cache, "SELECT sum(1) AS n, 2 AS n, ['nan'::DOUBLE] AS x FROM manifest", "--format", "json"
    )
    assert (status, json.loads(out)) == (0, [{"n": 5, "n_1": 2, "x": [None]}])
    assert json.loads(cli("query", cache, "FROM manifest LIMIT 0", "--format", "json")[1]) == []


def test_csv_keeps_text_from_running_as_a_formula(cli, cache):
    out = cli("query", cache, "SELECT path, -1 AS n FROM manifest ORDER BY path LIMIT 2", "--format", "csv")[1]
    assert out == "path,n\n'=b.mp4,-1\na.mp4,-1\n"


def test_pivot_and_describe(cli, cache):
    pivot = query(cache, "PIVOT (SELECT label, split FROM manifest) ON label GROUP BY split ORDER BY split")
    assert pivot.to_pylist()[0] == {"split": "test", "fake": 1, "real": 1}
    assert "leading_silence_s" in cli("query", cache, "DESCRIBE manifest")[1]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("count", "those are counts, shared-people"),
        ("SELEC * FROM manifest", "syntax error"),
        ("SELECT metod FROM manifest", '"metod" not found'),
        ("DELETE FROM manifest", "A query only reads"),
        ("COPY manifest TO 'copy.csv'", "A query only reads"),
    ],
)
def test_a_bad_query_gets_one_line(cli, cache, sql, message):
    status, _, error = cli("query", cache, sql)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
