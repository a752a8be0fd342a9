"""`tailrace admin`."""

from functools import partial

import msgspec
from cyclopts import App
from msgspec.structs import asdict

from tailrace.cli.options.data import DataOptions, given
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import Output, RowLimit, print_newest, print_rows
from tailrace.gateway.accounts.roles import Role
from tailrace.gateway.admin.access.audit_search import (
    AUDIT_COLUMNS,
    entry_as_row,
    list_audit,
    read_audit_search,
)
from tailrace.gateway.admin.tokens import (
    TOKEN_COLUMNS,
    create_admin_token,
    list_admin_tokens,
    revoke_admin_token,
    show_admin_token,
)
from tailrace.gateway.store.paging import WHOLE
from tailrace.gateway.store.scope import EVERYTHING
from tailrace.protocol.wire.strict_json import dumps

admin = App(name="admin", help="Make and revoke admin tokens, and show the audit trail.")


@admin.command
def token(
    *,
    name: str | None = None,
    role: str | None = None,
    team: str | None = None,
    expires: str | None = None,
    json: bool = False,
    data: DataOptions = DataOptions(),
) -> None:
    """Make a token for the console and the admin API. It is shown once, and earlier ones go on working.

    Parameters
    ----------
    name
        Whose it is, for the audit trail.
    role
        admin, which may do everything; viewer, which reads reports; or team-lead, which manages the seats of --team.
        It is admin by default, and team-lead with --team.
    team
        The team that a team-lead leads.
    expires
        When it stops working: a time from now such as 90d, or its last day such as 2027-01-31 (UTC).
    json
        Print the token, its id, role, team and expiry as JSON.
    """
    with data.changing() if team else data.creating() as transaction:
        new = create_admin_token(transaction, given(name=name, role=role, team=team, expires_at=expires))
    print(dumps(msgspec.to_builtins(new)).decode() if json else new.token)
    note(f"This is {new.id}, in {data.settings().where}. Keep it now: it cannot be shown again.")
    until = f", until {new.expires_at:%Y-%m-%d %H:%M} UTC" if new.expires_at else ""
    if new.role is not Role.ADMIN or until:
        note(f"Its role is {new.role}{f' of {new.team}' if new.team else ''}{until}.")
    note(*transaction.warnings)


@admin.command(name="list")
def list_(*, output: Output = Output(), data: DataOptions = DataOptions()) -> None:
    """List admin tokens, without their secrets."""
    with data.reading() as connection:
        rows = map(show_admin_token, list_admin_tokens(connection, WHOLE))
        if not print_rows(rows, TOKEN_COLUMNS, output.chosen):
            note(f"There are no admin tokens in {data.settings().where}")


@admin.command
def revoke(token: str, /, *, data: DataOptions = DataOptions()) -> None:
    """Stop an admin token.

    Parameters
    ----------
    token
        The token's id, or the token itself.
    """
    with data.changing() as transaction:
        revoked = revoke_admin_token(transaction, token)
    note(f"{revoked.id} is revoked.")


@admin.command
def audit(
    *,
    actor: str | None = None,
    action: str | None = None,
    subject: str | None = None,
    since: str | None = None,
    until: str | None = None,
    limit: RowLimit | None = None,
    output: Output = Output(),
    data: DataOptions = DataOptions(),
) -> None:
    """Show who changed what, newest first.

    Parameters
    ----------
    actor
        Only the changes of someone who has this in their name, or of the token with this id.
    action
        Only these actions, such as key.revoke,seat.delete. A kind such as key stands for all of its actions.
    subject
        Only the changes to this team, to this seat and its keys, or to the key or token with this id.
    since
        From a date or a time in UTC, or an age such as 7d.
    until
        Up to and including a date, or up to a time.
    """
    format, filters = output.chosen, given(actor=actor, action=action, subject=subject, since=since, until=until)
    show = asdict if format == "json" else entry_as_row
    with data.reading() as connection:
        listing = partial(list_audit, connection, read_audit_search(connection, filters, EVERYTHING))
        if not print_newest(listing, show, AUDIT_COLUMNS, format, limit):
            note(f"No {'such ' * bool(filters)}changes are recorded in {data.settings().where}")
