"""Exporting and deleting captures. They hold answers, so both go into the audit trail."""

from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.request_ids import request_id_in
from tailrace.gateway.captures import queries
from tailrace.gateway.captures.queries import StoredCapture
from tailrace.gateway.ledger.reading.lookup import own_ids_for
from tailrace.gateway.store.paging import WHOLE
from tailrace.problems import NotFound
from tailrace.recovery.fault import Ending


def export_capture(transaction: AdminTransaction, request_id: str, attempt: int | None) -> tuple[StoredCapture, bytes]:
    """Return a capture and its file. The default `attempt` is the first that broke, or else the last."""
    found = _captures_of(transaction, request_id)
    if attempt is None:
        chosen = next((capture for capture in found if capture.ending != Ending.COMPLETE), found[-1])
    elif not (with_number := [capture for capture in found if capture.attempt == attempt]):
        numbers = ", ".join(str(capture.attempt) for capture in found)
        raise NotFound(f"there is no capture of attempt {attempt}; that request's captured attempts are {numbers}")
    else:
        chosen = with_number[0]
    transaction.audit("capture.export", chosen.request_id, {}, {"attempt": chosen.attempt})
    return chosen, queries.file_of(transaction.connection, chosen)


def delete_captures(transaction: AdminTransaction, request_id: str) -> list[StoredCapture]:
    found = _captures_of(transaction, request_id)
    queries.delete_captures(transaction.connection, [(capture.request_id, capture.attempt) for capture in found])
    transaction.audit("capture.delete", found[0].request_id, {"attempts": len(found)}, {"attempts": 0})
    return found


def _captures_of(transaction: AdminTransaction, request_id: str) -> list[StoredCapture]:
    own_ids = own_ids_for(transaction.connection, request_id_in(request_id))
    found = [one for own_id in own_ids[:1] for one in queries.list_captures(transaction.connection, WHOLE, own_id)]
    if in_order := sorted(found, key=lambda capture: capture.attempt):
        return in_order
    raise NotFound(
        "there is no capture of a request with that id; a capture expires, and is only taken "
        "after `tailrace keys set KEY --capture on`"
    )
