"""The keys that a person makes for their own seat."""

from datetime import UTC, datetime

from tailrace.gateway.accounts.keys import NewKey, list_keys
from tailrace.gateway.accounts.seats import Seat
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, read_fields, read_text
from tailrace.gateway.admin.keys import create_key
from tailrace.gateway.ledger.reading.selection import DAY
from tailrace.gateway.store.paging import WHOLE
from tailrace.problems import Conflict

_MOST_WORKING = 10
_MOST_IN_A_DAY = 30


def create_own_key(transaction: AdminTransaction, seat: Seat, given: Given) -> NewKey:
    """Its other settings are the defaults, since they are for the seat's managers to choose."""
    settings = read_fields(given, dict.fromkeys(("name", "expires_at"), read_text))
    made = [key for key in list_keys(transaction.connection, seat, WHOLE) if key.personal and not key.is_login]
    if sum(key.works for key in made) >= _MOST_WORKING:
        raise Conflict(f"you have made {_MOST_WORKING} keys that still work, which is the most; revoke one first")
    # A revoked key is kept for its records, so making and revoking must have a bound too.
    if sum(key.created_at > datetime.now(UTC) - DAY for key in made) >= _MOST_IN_A_DAY:
        raise Conflict(f"you have made {_MOST_IN_A_DAY} keys in the last 24 hours, which is the most; try tomorrow")
    return create_key(transaction, settings | {"seat": seat.name})
