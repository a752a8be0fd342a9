"""`tailrace prices`."""

from tailrace.admin.prices import PRICE_COLUMNS, show_prices
from tailrace.cli.data_options import DataOptions
from tailrace.cli.tables import Format, note, print_rows
from tailrace.prices.money import for_people


def prices(*, format: Format = "table", json: bool = False, data: DataOptions = DataOptions()) -> None:
    """Show the list prices with prices_file laid over them, as a gateway would load them now.

    Parameters
    ----------
    format
        How to print them.
    json
        The same as --format json.
    """
    loaded = data.settings().prices()
    print_rows(show_prices(loaded), PRICE_COLUMNS, "json" if json else format)
    note(f"US dollars for a million tokens as of {loaded.as_of}. The last four columns are multipliers.")
    note(f"1,000 web searches cost {for_people(loaded.web_search)}.")
