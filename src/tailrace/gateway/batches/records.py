"""A batch's record at each stage. A batch whose answers came from several models has one more for each of those."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from tailrace.billing.metering.attempt import Attempt, RecordedError, as_name
from tailrace.billing.prices.cost import Cost
from tailrace.billing.prices.money import exact_total
from tailrace.gateway.batches.results import ModelUsage
from tailrace.gateway.ledger.priced_attempt import FaultDetails, PricedAttempt, RecordedLine
from tailrace.gateway.ledger.record import ID_KIND, Outcome, Record, RecordedBatch
from tailrace.gateway.ledger.timing import Timing
from tailrace.gateway.relay.faults import outcome_of
from tailrace.gateway.store.ids import new_id
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.usage import Tokens, count_at
from tailrace.recovery.fault import Ending, Fault

_RESULT_TYPES = ("succeeded", "errored", "canceled", "expired")
_RESULTS_ARE_LOST = APIError.new(410, "The batch's results were gone before the gateway could meter them.", "api_error")


def refused(record: Record, error: APIError) -> Record:
    return _settled(record, Outcome.FAILED, error.status, error)


def being_sent(record: Record, upstream: str, usage: Tokens, cost: Cost) -> Record:
    """It carries an estimate, which stands if we never learn whether the upstream took the batch."""
    attempt = Attempt(
        upstream=upstream, request_id=None, status=None, ending=None, usage=usage, estimated=True, reported_usage=None
    )
    timing = Timing(_ms_since_arrival(record), None, None, None, None, None)
    return _with_attempt(record, PricedAttempt.of(attempt, cost, timing))


def not_accepted(record: Record, fault: Fault, *, may_have_started: bool) -> Record:
    details, request_id = FaultDetails.of(fault, None)._asdict(), as_name(fault.headers.get("request-id"))
    status = fault.error.status if fault.ending is Ending.HTTP_ERROR else None
    record = record if may_have_started else _with_usage(record, ModelUsage())
    error = RecordedError.of(fault.error)
    record = _changing_attempt(record, request_id=request_id, status=status, error=error, **details)
    return _settled(record, outcome_of(fault), fault.error.status, fault.error, fault.ending)


def accepted(record: Record, batch_id: str, request_id: str | None) -> Record:
    """It costs nothing until it ends, because its hold stands for the cost."""
    record = replace(record, status=200, batch=replace(record.batch or RecordedBatch(), id=batch_id))
    return _changing_attempt(_with_usage(record, ModelUsage()), request_id=request_id, message_id=batch_id, status=200)


def ended(record: Record, document: Mapping[str, Any], by_model: Mapping[str, ModelUsage]) -> list[Record]:
    """The batch's own record comes first, and is the only one with its counts."""
    batch, counts = record.batch or RecordedBatch(), counts_in(document)
    outcome = Outcome.CANCELLED if counts["canceled"] else Outcome.COMPLETE
    own = replace(_settled(record, outcome, 200, None, Ending.COMPLETE), batch=replace(batch, **counts))
    records: list[Record] = []
    for model, used in sorted(by_model.items()):
        base = replace(own, id=new_id(ID_KIND), batch=RecordedBatch(batch.id)) if records else own
        its_part = replace(base.batch or batch, answers=used.answers)
        records.append(replace(_with_usage(base, used), model=model or None, batch=its_part))
    return records or [own]


def lost(record: Record, estimate: PricedAttempt) -> Record:
    costs = {name: getattr(estimate, name) for name in ("usage", "estimated", "cost_usd", "cost_lines")}
    record = _changing_attempt(record, **costs, error=RecordedError.of(_RESULTS_ARE_LOST))
    return _settled(record, Outcome.INTERRUPTED, 200, _RESULTS_ARE_LOST, Ending.INTERRUPTED)


def counts_in(document: Mapping[str, Any]) -> dict[str, Any]:
    return {name: count_at(document.get("request_counts"), name) or 0 for name in _RESULT_TYPES}


def _settled(
    record: Record, outcome: Outcome, status: int, error: APIError | None, ending: Ending | None = None
) -> Record:
    elapsed = _ms_since_arrival(record)
    if record.attempts and (timing := record.attempts[0].timing):
        record = _changing_attempt(record, ending=ending, timing=replace(timing, ended_ms=elapsed))
    return replace(record, outcome=outcome, status=status, error=RecordedError.of(error), duration_ms=elapsed)


def _with_usage(record: Record, used: ModelUsage) -> Record:
    lines = [RecordedLine.of(line) for line in used.cost.lines]
    cost = exact_total([line.usd for line in lines])
    return _changing_attempt(record, usage=used.usage, estimated=used.cost.estimated, cost_usd=cost, cost_lines=lines)


def _changing_attempt(record: Record, **changes: Any) -> Record:
    return _with_attempt(record, replace(record.attempts[0], **changes))


def _with_attempt(record: Record, attempt: PricedAttempt) -> Record:
    estimated = exact_total([line.usd for line in attempt.cost_lines if line.estimated])
    costs: dict[str, Any] = {"cost_usd": attempt.cost_usd, "estimated_cost_usd": estimated}
    return replace(record, attempts=[attempt], usage=attempt.usage, estimated=attempt.estimated, **costs)


def _ms_since_arrival(record: Record) -> int:
    return max(round((datetime.now(UTC) - record.created_at).total_seconds() * 1000), 0)
