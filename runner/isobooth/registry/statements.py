"""Runs the statements that every call needs without SQLAlchemy's execution layer, which costs more than SQLite."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from sqlalchemy import ClauseElement, Connection, Executable
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.compiler import SQLCompiler

_SQLITE_DIALECT = sqlite.dialect()


class PreparedStatement:
    """`statement`, compiled once for SQLite. Every value in it must be a parameter, and results are not converted."""

    def __init__(self, statement: Executable) -> None:
        self._statement = statement
        self._compile = cache(self._compile_for_sqlite)

    def execute(self, connection: Connection, parameters: Mapping[str, Any]) -> Any:
        """Returns a result that has `rowcount` and `fetchall`."""
        if connection.dialect.name != "sqlite":
            # The round trip dominates, and SQLAlchemy must see an error in order to discard a broken connection.
            return connection.execute(self._statement, parameters)
        sql, converters = self._compile(tuple(parameters))
        values = [convert(parameters[name]) if convert else parameters[name] for name, convert in converters]
        cursor = connection.connection.cursor()
        cursor.execute(sql, values)
        return cursor

    def _compile_for_sqlite(self, names: tuple[str, ...]) -> tuple[str, list[tuple[str, Callable[[Any], Any] | None]]]:
        assert isinstance(self._statement, ClauseElement)
        compiled = self._statement.compile(dialect=_SQLITE_DIALECT, column_keys=list(names))
        assert isinstance(compiled, SQLCompiler)
        return compiled.string, [
            (name, compiled.binds[name].type.dialect_impl(_SQLITE_DIALECT).bind_processor(_SQLITE_DIALECT))
            for name in compiled.positiontup or ()
        ]
