"""A person's answer to a terminal's code, and what the terminal then does with its secret."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tailrace.gateway.accounts.keys import Key, key_with_digest
from tailrace.gateway.accounts.seats import seat_with_id
from tailrace.gateway.accounts.secret import digest_of, insert_issued, limited
from tailrace.gateway.accounts.sign_on import pending_logins
from tailrace.gateway.accounts.sign_on.logins import count_logins_since
from tailrace.gateway.accounts.sign_on.pending_logins import CODE_LIFETIME, PendingLogin
from tailrace.gateway.accounts.sign_on.people import Person, person_with_seat, update_person
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.seats import revoke_keys
from tailrace.gateway.store.tables import keys
from tailrace.problems import BadInput, Conflict, Forbidden

_MAX_WRONG_CODES = 10
_MOST_IN_A_DAY = 30


def pending_login(connection: sa.Connection, person: Person, typed: str) -> PendingLogin | None:
    """Return None for a wrong code and count it, so the transaction must be committed even then."""
    if not (code := pending_logins.as_code(typed)):
        raise BadInput("a code has eight letters and no vowels or digits, such as BCDF-GHJK")
    now = datetime.now(UTC)
    wrong = person.wrong_codes if person.wrong_codes_until and person.wrong_codes_until > now else 0
    if wrong >= _MAX_WRONG_CODES:
        raise Forbidden(f"you have entered {wrong} wrong codes; try again in {CODE_LIFETIME.seconds // 60} minutes")
    if not (pending := pending_logins.pending_with_code(connection, code)):
        until = person.wrong_codes_until if wrong else now + CODE_LIFETIME
        update_person(connection, person, wrong_codes=wrong + 1, wrong_codes_until=until)
    return pending


def confirm_login(transaction: AdminTransaction, person: Person, pending: PendingLogin, seconds: float) -> None:
    connection, now = transaction.connection, datetime.now(UTC)
    # A login that has ended is kept for its records.
    if count_logins_since(connection, person.seat_id, now - timedelta(days=1)) >= _MOST_IN_A_DAY:
        raise Conflict(f"you have logged in {_MOST_IN_A_DAY} times in the last 24 hours, which is the most")
    pending_logins.delete_pending(connection, pending.digest)
    settings = {"name": f"login on {pending.machine}", "expires_at": now + timedelta(seconds=seconds)}
    own = {"seat_id": person.seat_id, "personal": True}
    key_id = insert_issued(connection, keys, "key", limited(pending.digest), pending.hint, **own, **settings)
    transaction.audit("login.create", key_id, {}, {"seat": person.seat, **settings}, person.team_id)


def refuse_login(transaction: AdminTransaction, person: Person, pending: PendingLogin) -> None:
    pending_logins.delete_pending(transaction.connection, pending.digest)
    transaction.audit("login.refuse", person.name, {}, {"machine": pending.machine}, person.team_id)


def login_with_secret(secret: str, connection: sa.Connection) -> Key | None:
    key = key_with_digest(connection, digest_of(secret))
    return key if key and key.is_login else None


def end_login(secret: str, connection: sa.Connection) -> None:
    pending_logins.delete_pending(connection, digest_of(secret))
    if (login := login_with_secret(secret, connection)) and (person := person_with_seat(connection, login.seat_id)):
        revoke_keys(AdminTransaction(person.name, connection), seat_with_id(connection, login.seat_id), [login])
