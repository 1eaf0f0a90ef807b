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
from .schema import Split
from .store import MANIFEST_FILE, read_manifest, stores_every_column

# The statements that a query may hold. Macros, views and PIVOT create things, but those stay in memory.
_READ_ONLY_STATEMENTS = {duckdb.StatementType.SELECT, duckdb.StatementType.CREATE, duckdb.StatementType.MULTI}

# DuckDB takes a path with one of these for a pattern, in which a backslash cannot be escaped.
_PATTERN_CHARACTERS = frozenset("*?[")

_COUNT_OF_EACH_SPLIT = ", ".join(f"count(*) FILTER (split = '{split}') AS {split}" for split in Split)

READY_MADE = {
    "counts": f"""
        SELECT label, method, audio_fake, {_COUNT_OF_EACH_SPLIT}, count(*) FILTER (split IS NULL) AS no_split
        FROM manifest
        GROUP BY ALL
        ORDER BY label DESC, method, audio_fake""",
    "shared-people": """
        WITH videos AS (
            SELECT split, identities, coalesce(identity, face_group) AS shown
            FROM manifest
            WHERE split IN ('train', 'val', 'test')
        ), appearances AS (
            SELECT split, shown, unnest(list_distinct(list_append(identities, shown))) AS person
            FROM videos
        )
        SELECT person,
               string_agg(DISTINCT split, ' ' ORDER BY split) AS splits,
               count(*) FILTER (person IS NOT DISTINCT FROM shown) AS on_screen,
               count(*) FILTER (person IS DISTINCT FROM shown) AS as_donor
        FROM appearances
        GROUP BY person
        HAVING count(DISTINCT split) > 1
        ORDER BY person""",
    # Missing files are listed too, although they count as usable: this is where a user looks for them.
    "failures": """
        SELECT status, error, count(*) AS videos, min(path) AS example
        FROM manifest
        WHERE status NOT IN ('ok', 'pending')
        GROUP BY ALL
        ORDER BY videos DESC, status, error""",
    "demographics": """
        SELECT race, gender, split, count(DISTINCT coalesce(identity, face_group)) AS people, count(*) AS videos
        FROM manifest
        GROUP BY ALL
        ORDER BY ALL""",
    "unused": """
        SELECT unused_reason, method, count(*) AS videos
        FROM manifest
        WHERE split = 'unused'
        GROUP BY ALL
        ORDER BY unused_reason, videos DESC, method""",
}


def query(cache: Place, sql: str) -> pa.Table:
    """Answer a query about a cache's manifest.

    Args:
        cache: The cache's folder, local or on S3.
        sql: DuckDB SQL over the view `manifest`, or the name of a ready-made query.

    Returns:
        The rows of the answer.

    Raises:
        AvshardsError: The cache cannot be read, or the SQL fails, gives no answer or would write a file.
    """
    if sql in READY_MADE:
        sql = READY_MADE[sql]
    elif len(sql.split()) < 2:
        raise AvshardsError(f"{sql!r} is neither SQL nor a ready-made query; those are {', '.join(READY_MADE)}.")

    location = Location.of(cache)
    reads_in_place = _can_read_in_place(location)
    with _connection(sql) as connection:
        if reads_in_place:
            file = (location / MANIFEST_FILE).path
            connection.read_parquet(file, hive_partitioning=False).create_view("manifest")
        else:
            connection.register("manifest", read_manifest(location))
        only_reads = all(statement.type in _READ_ONLY_STATEMENTS for statement in connection.extract_statements(sql))
        answer = connection.sql(sql) if only_reads else None
        if answer is None:
            raise AvshardsError("A query only reads: give one SELECT, and redirect `--format csv` to keep its answer.")
        # A projection gives two columns of one name different names.
        return answer.select("*").to_arrow_table()


def matching(manifest: pa.Table, condition: str) -> np.ndarray:
    """Which rows meet the SQL `condition`, as bool [rows].

    Raises:
        AvshardsError: The condition is not valid SQL over the manifest's columns.
    """
    row_numbers = np.arange(len(manifest))
    numbered = manifest.append_column("__row", pa.array(row_numbers))
    with _connection(condition) as connection:
        connection.register("manifest", numbered)
        matches = connection.table("manifest").filter(condition).select("__row").fetchnumpy()
    return np.isin(row_numbers, np.asarray(matches["__row"]))


def _can_read_in_place(cache: Location) -> bool:
    """Whether the manifest's file can be left to DuckDB, which then reads only the columns that the query names."""
    is_pattern = not _PATTERN_CHARACTERS.isdisjoint(cache.path)
    if cache.is_s3 or is_pattern:
        return False
    # An older release's manifest lacks columns, which only `read_manifest` adds.
    return stores_every_column(cache)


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
        # DuckDB ends its message by quoting the SQL, with a pointer that makes no sense on one line.
        message, _, _ = str(error).partition("\n\nLINE")
        cause = " ".join(message.split())
        raise AvshardsError(f"The SQL failed: {cause}") from error
