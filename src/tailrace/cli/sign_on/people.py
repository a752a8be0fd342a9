"""`tailrace people`."""

from cyclopts import App

from tailrace.cli.options.data import DataOptions
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import Output, print_rows
from tailrace.gateway.accounts.sign_on.people import list_people
from tailrace.gateway.sign_on.people import PERSON_COLUMNS, remove_person, show_person, sign_out_person
from tailrace.gateway.store.paging import WHOLE

people = App(name="people", help="List the people who use single sign-on, and sign them out.")

_IN_TABLE = ["name", "seat", "team", "role", "leads", "has_access", "signed_in_at", "problem"]


@people.command(name="list")
def list_(*, output: Output = Output(), data: DataOptions = DataOptions()) -> None:
    """List everyone who has signed in, with their role and whether they have access now."""
    with data.reading() as connection:
        rows = [show_person(connection, person) for person in list(list_people(connection, WHOLE))]
    if not print_rows(rows, _IN_TABLE if output.chosen == "table" else PERSON_COLUMNS, output.chosen):
        note(f"Nobody has signed in to the gateway in {data.settings().where}")


@people.command
def sign_out(name: str, /, *, data: DataOptions = DataOptions()) -> None:
    """End a person's console sessions and logins, and stop their own keys until they sign in again.

    Parameters
    ----------
    name
        Their name, their seat's name or their id.
    """
    with data.changing() as transaction:
        person = sign_out_person(transaction, name)
    note(
        f"{person.name} is signed out everywhere, and can sign in again if the provider accepts them.",
        *transaction.warnings,
    )


@people.command
def remove(name: str, /, *, data: DataOptions = DataOptions()) -> None:
    """Sign a person out, revoke their own keys, and free their seat for the next account of that name.

    Parameters
    ----------
    name
        Their name, their seat's name or their id.
    """
    with data.changing() as transaction:
        person = remove_person(transaction, name)
    note(f"{person.name} is removed. The seat {person.seat} stays, with its limits and records.", *transaction.warnings)
