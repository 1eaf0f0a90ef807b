"""`avshards query`."""

import decimal
import json
import math
import sys
from typing import Annotated, Any, Literal

import typer

from .options import CacheArgument, with_settings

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
    batches = answer.to_batches(65536)
    rows = (row for batch in batches for row in zip(*(map(_number, c.to_pylist()) for c in batch.columns), strict=True))
    if format == "json":
        records = (_finite(dict(zip(answer.column_names, row, strict=True))) for row in rows)
        print("[" + ",\n ".join(json.dumps(record, ensure_ascii=False, default=str) for record in records) + "]")
    elif format == "csv":
        write_csv(sys.stdout, answer.column_names, rows)
    else:
        print_table(answer.column_names, rows)


def _number(value: Any) -> Any:
    """DuckDB gives sums of integers as decimals."""
    if isinstance(value, decimal.Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return value


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else _number(value)
