"""Exact sums of money. SQLite has no decimals, so amounts are text, and a function of ours adds them."""

import sqlite3
from decimal import Decimal

import sqlalchemy as sa

from tailrace.prices.money import exact, total


def sum_of_dollars(amounts: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    """Null if every amount is."""
    # An aggregate of our own would take the interpreter's lock for each row, and this does for each group.
    return sa.func.add_dollars(sa.func.group_concat(amounts), type_=sa.Text)


def add_dollars(one: sa.ColumnElement[str], other: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    return sa.func.add_dollars(one, other, type_=sa.Text)


def teach_dollars(connection: sqlite3.Connection) -> None:
    connection.create_function("add_dollars", -1, _add, deterministic=True)


def _add(*lists: str | None) -> str | None:
    joined = ",".join(filter(None, lists))
    return exact(total(map(Decimal, joined.split(",")))) if "," in joined else joined or None
