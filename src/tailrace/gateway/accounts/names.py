"""The names of seats and teams: which are allowed, and how one is found as a person typed it.

Each function takes a table that has the columns `name` and `folded_name`.
"""

import re
import unicodedata
from itertools import count

import sqlalchemy as sa

from tailrace.gateway.store.paging import Row
from tailrace.problems import BadInput, NotFound
from tailrace.text import one_line
from tailrace.user_input import closest_name, folded

_MAX_NAME = 100
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")


def checked_name(typed_name: str, whose: str) -> str:
    name = _tidy(_INVISIBLE.sub("", typed_name))
    if not 0 < len(name) <= _MAX_NAME or one_line(name) != name:
        raise BadInput(f"{whose} name has 1 to {_MAX_NAME} characters, and no control characters")
    return name


def name_columns(typed_name: str, whose: str) -> dict[str, str]:
    name = checked_name(typed_name, whose)
    return {"name": name, "folded_name": folded(name)}


def row_with_name(
    connection: sa.Connection, table: sa.Table, query: sa.Select[*tuple[object, ...]], typed_name: str
) -> Row | None:
    # A name that an earlier version stored may still have invisible characters.
    for name in dict.fromkeys((_tidy(typed_name), _tidy(_INVISIBLE.sub("", typed_name)))):
        if row := connection.execute(query.where(table.c.folded_name == folded(one_line(name)))).first():
            return row
    return None


def name_contains(table: sa.Table, text: str) -> sa.ColumnElement[bool]:
    return table.c.folded_name.contains(folded(one_line(_tidy(text))), autoescape=True)


def similar_name_in(
    connection: sa.Connection, table: sa.Table, typed_name: str, *among: sa.ColumnElement[bool]
) -> str | None:
    """Return another name that this one could be a typo of."""
    own = folded(one_line(typed_name[:_MAX_NAME]))
    others = connection.scalars(sa.select(table.c.folded_name).where(table.c.folded_name != own, *among)).all()
    return closest_name(own, others)


def unknown_name(
    connection: sa.Connection, table: sa.Table, typed_name: str, *among: sa.ColumnElement[bool]
) -> NotFound:
    similar = similar_name_in(connection, table, typed_name, *among)
    advice = f"did you mean {similar}?" if similar else f"`tailrace {table.name} list` shows them"
    return NotFound(f"there is no {table.name.removesuffix('s')} named {typed_name!r}; {advice}")


def name_once_deleted(connection: sa.Connection, table: sa.Table, name: str) -> str:
    """Another name frees the present one, and keeps what is deleted apart from a successor in reports."""
    endings = (" (deleted)" if number == 1 else f" (deleted {number})" for number in count(1))
    names = (name[: _MAX_NAME - len(ending)] + ending for ending in endings)
    return next(name for name in names if not row_with_name(connection, table, sa.select(table.c.id), name))


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())
