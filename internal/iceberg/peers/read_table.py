"""Prints a table's rows as pyiceberg reads them, one JSON object a line.

Usage: read_table.py CATALOG_PROPERTIES_JSON TABLE[,TABLE...] [COLUMN VALUE]
Bytes are hex, times are microseconds, dates are ISO and maps are objects, as in ReadTable.java.
"""

import json
import math
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import AlwaysTrue, EqualTo
from pyiceberg.types import IcebergType, ListType, MapType, StructType, UUIDType

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def plain(value: Any, kind: IcebergType) -> Any:
    if value is None:
        return None
    if isinstance(kind, StructType):
        return {field.name: plain(value[field.name], field.field_type) for field in kind.fields}
    if isinstance(kind, ListType):
        return [plain(item, kind.element_type) for item in value]
    if isinstance(kind, MapType):
        return {str(key): plain(item, kind.value_type) for key, item in value}
    if isinstance(kind, UUIDType):
        return str(value if isinstance(value, UUID) else UUID(bytes=value))
    if isinstance(value, time):
        value = datetime.combine(EPOCH.date(), value)
    if isinstance(value, datetime):
        return (value.replace(tzinfo=value.tzinfo or timezone.utc) - EPOCH) // timedelta(microseconds=1)
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, date) or isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value.hex() if isinstance(value, bytes) else value


def main(properties: str, names: str, *equal: str) -> None:
    catalog = load_catalog("spillway", **json.loads(properties))
    for table in map(catalog.load_table, names.split(",")):
        for row in table.scan(row_filter=EqualTo(*equal) if equal else AlwaysTrue()).to_arrow().to_pylist():
            print(json.dumps(plain(row, table.schema().as_struct())))


if __name__ == "__main__":
    main(*sys.argv[1:])
