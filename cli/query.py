"""`avshards query`: SQL over the manifest."""

import decimal
import json
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .options import CacheArgument, with_settings

if TYPE_CHECKING:
    import pyarrow as pa

# As Python objects, rows take many times the memory that they do in Arrow.
_ROWS_AT_A_TIME = 65536
_SQL = "DuckDB SQL over the view `manifest`, or one of counts, shared-people, failures, demographics and unused."


@with_settings
def query(
    cache: CacheArgument,
    sql: Annotated[str, typer.Argument(help=_SQL)],
    format: Annotated[Literal["table", "csv", "json"], typer.Option(help="How the answer is printed.")] = "table",
) -> None:
    """Answer SQL over the manifest, or a ready-made query."""
    from ..core.tables import write_csv
    from ..manifests import queries
    from .terminal import print_table

    answer = queries.query(cache, sql)
    rows = _rows_of(answer)
    if format == "json":
        records = (_finite(dict(zip(answer.column_names, row, strict=True))) for row in rows)
        lines = (json.dumps(record, ensure_ascii=False, default=str) for record in records)
        print("[" + ",\n ".join(lines) + "]")
    elif format == "csv":
        write_csv(sys.stdout, answer.column_names, rows)
    else:
        print_table(answer.column_names, rows)


def _rows_of(table: "pa.Table") -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(_ROWS_AT_A_TIME):
        columns = [map(_number, column.to_pylist()) for column in batch.columns]
        yield from zip(*columns, strict=True)


def _number(value: Any) -> Any:
    """A decimal, which is how DuckDB gives sums of integers, as a plain number. Other values stay as they are."""
    if isinstance(value, decimal.Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return value


def _finite(value: Any) -> Any:
    """`value` with None for each NaN or infinity in it, which JSON lacks."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return _number(value)
