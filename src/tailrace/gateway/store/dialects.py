"""The SQL that differs between SQLite and PostgreSQL: sums of money, tags, long lists and `INSERT … ON CONFLICT`."""

import sqlite3
from importlib import import_module
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import Insert
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tailrace.billing.prices.money import exact_total


class _Spelled(FunctionElement[Any]):
    type: sa.types.TypeEngine[Any] = sa.Text()
    inherit_cache = True
    spelling: ClassVar[dict[str, str]]


class TagValue(_Spelled):
    """It takes a column of tags and a tag's name."""

    inherit_cache = True
    spelling: ClassVar = {"sqlite": """json_extract({0}, '$."' || {1} || '"')""", "postgresql": "(({0})::json ->> {1})"}


class Position(_Spelled):
    """Where the second text begins in the first, or 0. Unlike SQLite's LIKE, it minds letter case."""

    type = sa.Integer()
    inherit_cache = True
    spelling: ClassVar = {"sqlite": "instr({0}, {1})", "postgresql": "strpos({0}, {1})"}


class SumOfDollars(_Spelled):
    """Amounts are text, since SQLite has no decimals. The result is null if every amount is null."""

    inherit_cache = True
    spelling: ClassVar = {
        # An aggregate of our own would take the interpreter's lock for each row, while this takes it once a group.
        "sqlite": "add_dollars(group_concat({0}))",
        "postgresql": "trim_scale(sum(({0})::numeric))::text",
    }


class AddedDollars(_Spelled):
    inherit_cache = True
    spelling: ClassVar = {
        "sqlite": "add_dollars({0}, {1})",
        "postgresql": "coalesce(trim_scale(({0})::numeric + ({1})::numeric)::text, {0}, {1})",
    }


class _Items(_Spelled):
    inherit_cache = True
    spelling: ClassVar = {
        "sqlite": "(SELECT value FROM json_each({0}))",
        "postgresql": "(SELECT json_array_elements_text({0}))",
    }


def in_list(column: sa.ColumnElement[str], parameter: str) -> sa.ColumnElement[bool]:
    """Like `in_`, but the list is one parameter, so the statement is not built and parsed anew for each length."""
    return column.bool_op("IN")(_Items(sa.bindparam(parameter, type_=sa.JSON)))


@compiles(_Spelled)
def _spell(element: _Spelled, compiler: SQLCompiler, **options: Any) -> str:
    arguments = (compiler.process(argument, **options) for argument in element.clauses)
    return element.spelling[compiler.dialect.name].format(*arguments)


def register_dollar_function(connection: sqlite3.Connection) -> None:
    connection.create_function("add_dollars", -1, _add, deterministic=True)


def _add(*lists: str | None) -> str | None:
    joined = ",".join(filter(None, lists))
    return exact_total(joined.split(",")) if "," in joined else joined or None


def insert_into(table: sa.Table, dialect: str) -> Insert:
    """Return an INSERT that has the `on_conflict_…` methods, which are alike in both dialects."""
    insert: Insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    return insert
