"""Starts a resumable stream, or finds the one that a request repeats by its idempotency key.

A repeat costs nothing, so it has no record and no limit applies to it.
"""

import asyncio
from functools import partial
from time import monotonic

from tailrace.gateway.accounts.limits.claim import Claim
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.api.message_request import (
    MessageRequest,
    attribution_named_in,
    body_limit_of,
    idempotency_key_in,
    wants_resumable,
)
from tailrace.gateway.api.pending import PendingRequest
from tailrace.gateway.api.stream_reader import StreamReader, position_in
from tailrace.gateway.capacity.parsing_process import LARGE_BODY
from tailrace.gateway.http.requests import digest_body
from tailrace.gateway.relay.log_sink import LogSink
from tailrace.gateway.relay.relay import RelayPlan
from tailrace.gateway.relay.services import Services
from tailrace.gateway.relay.stored_request import StoredRequest
from tailrace.gateway.streams.backend import StreamIdentity
from tailrace.gateway.streams.log import StreamLog
from tailrace.gateway.streams.stream import Stream
from tailrace.platforms.headers import headers_for_caller
from tailrace.protocol.gateway_headers import IDEMPOTENCY_KEY, REQUEST_ID
from tailrace.protocol.message.api_error import APIError
from tailrace.recovery.fault import DO_NOT_RETRY

# An admitted request commits its record and stores its body before it claims its idempotency key.
_SECONDS_TO_CLAIM, _BYTES_STORED_A_SECOND = 0.5, 10_000_000
_SECONDS_BETWEEN_LOOKS = 0.1


async def start_resumable(
    pending: PendingRequest, message: MessageRequest, plan: RelayPlan, services: Services
) -> StreamReader:
    request, streams = pending.request, services.streams
    position = position_in(request)
    identify = partial(_identity_of, pending, message.sent, rewind=message.rewind)
    # Hashing lets other threads run.
    identity = await asyncio.to_thread(identify) if len(message.sent) > LARGE_BODY else identify()

    async def open_stream() -> Stream:
        if position:
            raise APIError.new(400, "The request names an event, but repeats no earlier request.")
        try:
            await pending.admit(plan, identity.idempotency_digest)
        except Refusal:
            if repeated := await _find_repeated_on_any_node(identity, pending.claim, streams, len(message.sent)):
                return repeated
            raise
        await pending.open_record(plan)
        # If another node has just claimed the same idempotency key, this returns that node's stream.
        return await streams.open(identity, await _request_to_store(pending, message, plan, services))

    async def start() -> Stream:
        async with streams.lock_for(identity):
            stream = await streams.find_repeated(identity) or await open_stream()
        _check_same_body(stream, identity.body_digest)
        await (_relay_to_log(pending, plan, stream, services) if stream.row.id == identity.id else pending.withdraw())
        return stream

    # A stream that has been claimed needs a relay, so this task goes on even if the caller leaves.
    starting = asyncio.create_task(start())
    try:
        await asyncio.wait([starting])
    except asyncio.CancelledError:
        if pending.claim.is_waiting:
            starting.cancel()
        # The caller never got the stream's id. Only with an idempotency key can it come back.
        elif not identity.idempotency_digest:
            pending.abandon()
        await starting
        raise
    return StreamReader(request, starting.result(), position, services)


async def follow_repeat(pending: PendingRequest, services: Services, *, or_raise: Refusal) -> StreamReader:
    """Let a repeat through although its seat refuses every new request. Its body is only hashed, never kept."""
    request, principal, streams = pending.request, pending.principal, services.streams
    if not (IDEMPOTENCY_KEY in request.headers and wants_resumable(request, principal.key)):
        raise or_raise
    identity = _identity_of(pending, b"")
    size = min(request.content_length or 0, services.settings.max_body_size)
    async with streams.lock_for(identity):
        stream = await _find_repeated_on_any_node(identity, pending.claim, streams, size)
    if stream is None:
        raise or_raise
    position = position_in(request)
    _check_same_body(stream, await digest_body(request, services.settings, body_limit_of(principal)))
    return StreamReader(request, stream, position, services)


def _identity_of(pending: PendingRequest, body: bytes, *, rewind: bool = False) -> StreamIdentity:
    user, idempotency_key = attribution_named_in(pending.request).end_user, idempotency_key_in(pending.request)
    return pending.principal.stream_identity(pending.id, user, idempotency_key, body, rewind=rewind)


async def _relay_to_log(pending: PendingRequest, plan: RelayPlan, stream: Stream, services: Services) -> None:
    """Return once the response's headers may go out. Raise a Refusal for a fault that is to be its status."""
    recovery, settings = plan.recovery, services.settings
    sink = LogSink(stream, services.streams, settings, recovery, pending.accounting)
    # The SDKs replay a lost thread only after an HTTP error, so a thread's status waits for the upstream.
    if not recovery.attempt.body.has("thread"):
        sink.begin()
    pending.start_relay(plan, sink)
    if not sink.headers_sent and (fault := await sink.begin_with_content(settings.ping_interval)):
        raise Refusal(fault.error, {REQUEST_ID: pending.id, **headers_for_caller(fault.headers)})


async def _request_to_store(
    pending: PendingRequest, message: MessageRequest, plan: RelayPlan, services: Services
) -> bytes:
    body, key = message.body, pending.principal.key
    stored = StoredRequest(key.id, message.mode, plan.call, body.data, pending.record.traceparent, plan.fallbacks)
    if plan.recovery.takeover_must_not_resend or not services.streams.has_room_for(key.seat_id, 2 * len(body.data)):
        stored = stored.without_prompt(body)
    return await services.capacity.parser.call(key.seat_id, len(stored.body), stored.encode)


async def _find_repeated_on_any_node(
    identity: StreamIdentity, claim: Claim, streams: StreamLog, body_size: int
) -> Stream | None:
    """The request that fills a seat may be the one that is repeated, just admitted by another node."""
    stream = await streams.find_repeated(identity)
    if identity.idempotency_digest and not stream and any(one.remote_load.running for one in claim.accounts):
        deadline = monotonic() + _SECONDS_TO_CLAIM + body_size / _BYTES_STORED_A_SECOND
        while not stream and monotonic() < deadline:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            stream = await streams.find_repeated(identity)
    return stream


def _check_same_body(stream: Stream, body_digest: str | None) -> None:
    # An expired stream has no digest left, and is reported as expired.
    if stream.row.body_digest not in (body_digest, None):
        raise Refusal(APIError.new(409, f"That {IDEMPOTENCY_KEY} came with another body."), DO_NOT_RETRY)
