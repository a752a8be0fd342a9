"""Reading a request's id as it is pasted from a complaint, and saying why no record has it."""

import re

import sqlalchemy as sa

from tailrace.billing.metering.attempt import as_name
from tailrace.gateway.admin.fields import read_text
from tailrace.gateway.http.request_ids import status_and_time_in
from tailrace.gateway.ledger.reading.lookup import find_record, is_own_id, own_ids_for
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.store.scope import Scope
from tailrace.problems import NotFound

_OURS = re.compile(r"(?<![a-z0-9])tr[qe]_\w+", re.ASCII | re.IGNORECASE)
# The Claude API's ids begin with req_, and the clouds' are UUIDs.
_AN_UPSTREAMS = re.compile(r"\breq_[\w-]+|(?<![\w-])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![\w-])", re.ASCII)
_UNRECORDED_CAUSES = {
    401: "its key or token was missing, unknown, expired or revoked",
    404: "its route, stream or record did not exist",
    503: "the gateway was stopping, or could not use its database",
}


def request_id_in(text: str) -> str:
    """The text may be a whole error message or header line."""
    if ours := _OURS.search(text):
        return ours[0].lower()
    theirs = _AN_UPSTREAMS.findall(text)
    return as_name(max(theirs, key=lambda one: one.startswith("req_"), default=text.strip().strip("\"'`"))) or ""


def read_own_ids(connection: sa.Connection, scope: Scope, value: object) -> list[str]:
    """Return the ids of the records that the value names. There is at least one."""
    if not (request_id := request_id_in(read_text(value))):
        raise ValueError("it is empty")
    if not find_record(connection, request_id, scope):
        raise _no_such_request(request_id)
    return own_ids_for(connection, request_id)


async def record_named(ledger: LedgerWriter, text: str, scope: Scope) -> Record:
    if record := await ledger.find(request_id := request_id_in(text), scope):
        return record
    raise _no_such_request(request_id)


def _no_such_request(request_id: str) -> NotFound:
    # What was typed may be a secret, so it is not repeated.
    if unrecorded := status_and_time_in(request_id):
        status, time = unrecorded
        cause = _UNRECORDED_CAUSES.get(status, "only a call for a message, in valid HTTP and with a valid key, has one")
        return NotFound(f"that is the id of an HTTP {status} at {time:%Y-%m-%d %H:%M:%S} UTC with no record: {cause}")
    if is_own_id(request_id):
        return NotFound("there is no request with that id; it may have been pruned")
    return NotFound(
        "there is no request with that id, ours (trq_…) or an upstream's (req_…); it may have been pruned, or be of a "
        "call that has no record, such as count_tokens"
    )
