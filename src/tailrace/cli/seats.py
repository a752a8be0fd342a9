"""`tailrace seats`."""

from cyclopts import App
from msgspec.structs import asdict

from tailrace.accounts.seats import SeatSummary, list_seats
from tailrace.cli.data_options import DataOptions
from tailrace.cli.tables import Format, note, print_rows

seats = App(name="seats", help="List seats.")


@seats.command(name="list")
def list_(*, format: Format = "table", json: bool = False, data: DataOptions = DataOptions()) -> None:
    """List the seats, each with the number of its keys that work.

    Parameters
    ----------
    format
        How to print them.
    json
        The same as --format json.
    """
    with data.store() as store, store.reading() as connection:
        found = list_seats(connection)
    if not print_rows(map(asdict, found), SeatSummary.__struct_fields__, "json" if json else format):
        note(f"There are no seats in {store.data_dir}")
