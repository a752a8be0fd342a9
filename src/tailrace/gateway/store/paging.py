"""Long lists, a page at a time. A cursor names the last row seen, so rows that come or go shift nothing."""

import base64
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

import msgspec
import sqlalchemy as sa

from tailrace.problems import BadValue

_T = TypeVar("_T")
# PostgreSQL sends all rows at once unless it is asked for a cursor.
_MOST_HELD = 10_000
_Integer = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Row = sa.Row[*tuple[Any, ...]]


def columns_of(row: Row) -> dict[str, Any]:
    # SQLAlchemy's names are of a subclass of str, which msgspec refuses.
    return dict(zip(map(str, row._fields), row, strict=True))


class Page(msgspec.Struct, frozen=True):
    """A page without a limit is the whole list."""

    limit: int | None = None
    after: str | None = None

    @property
    def with_one_more(self) -> "Page | None":
        """What must be read to fill this page and to know whether another follows. It is None for a long page."""
        return Page(self.limit + 1, self.after) if self.limit and self.limit < _MOST_HELD else None


WHOLE = Page()


class Listing(Generic[_T]):
    """One page of a query's results. Iterate over it once, while its transaction is open."""

    def __init__(
        self,
        connection: sa.Connection,
        query: sa.Select[*tuple[Any, ...]],
        order: Sequence[sa.ColumnElement[Any]],
        page: Page,
        build: Callable[[Row], _T],
        *,
        descending: bool = False,
    ) -> None:
        self.next: str | None = None
        """After iteration, this is the cursor of the following page, if there is one."""
        if page.after:
            values = zip(position_in(page.after, order), order, strict=True)
            here, last = sa.tuple_(*order), sa.tuple_(*(sa.literal(value, by.type) for value, by in values))
            query = query.where(here < last if descending else here > last)
        query = query.add_columns(*(column.label(None) for column in order))
        query = query.order_by(*(column.desc() if descending else column for column in order))
        limit = (page.with_one_more or WHOLE).limit
        self._rows = connection.execute(query.limit(limit), execution_options={"stream_results": limit is None})
        # A reader that fails half-way, as at a closed pipe, is only collected after its connection has gone.
        rows = self._rows
        sa.event.listen(connection, "rollback", lambda _: rows.close())
        self._limit, self._order_size, self._build = page.limit, len(order), build

    def __iter__(self) -> Iterator[_T]:
        last: Sequence[Any] = ()
        with self._rows as rows:
            for count, row in enumerate(rows):
                if count == self._limit:
                    self.next = base64.urlsafe_b64encode(msgspec.json.encode(last)).decode().rstrip("=")
                    return
                last = row[-self._order_size :]
                yield self._build(row)


def position_in(cursor: str, order: Sequence[sa.ColumnElement[Any]]) -> list[Any]:
    """Return the values by which the last row seen was sorted."""
    try:
        values = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=list[str | _Integer | float])
        if any("\0" in str(value) for value in values):
            raise ValueError
        typed = [msgspec.convert(value, by.type.python_type) for value, by in zip(values, order, strict=True)]
        return [value.astimezone(UTC) if isinstance(value, datetime) else value for value in typed]
    except (ValueError, OverflowError, RecursionError):
        raise BadValue("after", "expected the `next` of an earlier page of this list") from None
