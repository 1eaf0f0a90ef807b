"""DuckDB SQL over the view `manifest`, and the ready-made queries."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from ..core.errors import AvshardsError
from ..core.local_paths import is_utf8, printable
from ..core.storage import Location, Place
from .store import MANIFEST_FILE, read_manifest, stores_every_column

_BY_SPLIT = ", ".join(f"count(*) FILTER (split = '{name}') AS {name}" for name in ("train", "val", "test", "unused"))
_BY_SPLIT += ", count(*) FILTER (split IS NULL) AS no_split"

# Macros, views and PIVOT create things, which stay in memory.
_READING = {duckdb.StatementType.SELECT, duckdb.StatementType.CREATE, duckdb.StatementType.MULTI}

# DuckDB takes a path with one of these for a pattern, in which a backslash cannot be escaped.
_PATTERN_CHARACTERS = frozenset("*?[")

READY_MADE = {
    "counts": f"SELECT label, method, audio_fake, {_BY_SPLIT} FROM manifest GROUP BY ALL ORDER BY label DESC, 2, 3",
    "shared-people": """
        SELECT person, string_agg(DISTINCT split, ' ' ORDER BY split) AS splits,
               count(*) FILTER (on_screen) AS on_screen, count(*) FILTER (NOT on_screen) AS as_donor
        FROM (SELECT split, shown, unnest(list_distinct(list_append(identities, shown))) AS person
              FROM (SELECT *, coalesce(identity, face_group) AS shown FROM manifest)),
             LATERAL (SELECT person IS NOT DISTINCT FROM shown AS on_screen)
        WHERE split IN ('train', 'val', 'test') GROUP BY person HAVING count(DISTINCT split) > 1 ORDER BY person""",
    "failures": """
        SELECT status, error, count(*) AS videos, min(path) AS example FROM manifest
        WHERE status NOT IN ('ok', 'pending') GROUP BY ALL ORDER BY videos DESC, status, error""",
    "demographics": """
        SELECT race, gender, split, count(DISTINCT coalesce(identity, face_group)) AS people, count(*) AS videos
        FROM manifest GROUP BY ALL ORDER BY ALL""",
    "unused": """
        SELECT unused_reason, method, count(*) AS videos FROM manifest WHERE split = 'unused'
        GROUP BY ALL ORDER BY unused_reason, videos DESC, method""",
}


def query(cache: Place, sql: str) -> pa.Table:
    """Answer a query, or the ready-made one of that name. Statements that write files are refused."""
    if sql not in READY_MADE and len(sql.split()) < 2:
        raise AvshardsError(f"{sql!r} is neither SQL nor a ready-made query; those are {', '.join(READY_MADE)}.")
    sql, location = READY_MADE.get(sql, sql), Location.of(cache)
    # A local file is left to DuckDB, which reads only the columns that the query names.
    is_pattern = not _PATTERN_CHARACTERS.isdisjoint(location.path)
    in_memory = location.is_s3 or is_pattern or not stores_every_column(location)
    with _connection(sql) as connection:
        if in_memory:
            connection.register("manifest", read_manifest(location))
        else:
            file = (location / MANIFEST_FILE).path
            connection.read_parquet(file, hive_partitioning=False).create_view("manifest")
        kinds = {statement.type for statement in connection.extract_statements(sql)}
        answer = connection.sql(sql) if kinds <= _READING else None
        if answer is None:
            raise AvshardsError("A query only reads: give one SELECT, and redirect `--format csv` to keep its answer.")
        # A projection gives two columns of one name different names.
        return answer.select("*").to_arrow_table()


def matching(manifest: pa.Table, condition: str) -> np.ndarray:
    """bool [rows]: where the SQL `condition` is true."""
    numbered = manifest.append_column("__row", pa.array(np.arange(len(manifest))))
    with _connection(condition) as connection:
        connection.register("manifest", numbered)
        rows = connection.table("manifest").filter(condition).select("__row").fetchnumpy()["__row"]
    return np.isin(np.arange(len(manifest)), np.asarray(rows))


@contextmanager
def _connection(sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """A database in memory to run `sql` in. It downloads nothing, spills nothing to disk and fails in one line."""
    if not is_utf8(sql):
        raise AvshardsError(f"The SQL is not UTF-8, as every name in a manifest is: {printable(sql)}")
    config: Any = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": "",
    }
    try:
        with duckdb.connect(config=config) as connection:
            yield connection
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\n\nLINE")[0].split())
        raise AvshardsError(f"The SQL failed: {cause}") from error
