"""Turns a body's bytes into the request that goes upstream. A large body is examined in the parsing process."""

from typing import NamedTuple

from tailrace.billing.metering.unreported import Unreported, text_and_attachments
from tailrace.billing.metering.worst_case import worst_case
from tailrace.gateway.accounts.keys import Key
from tailrace.gateway.capacity.parsing_process import LARGE_BODY, ParsingProcess, size_to_parse
from tailrace.gateway.http.json_values import MAX_VALUES, check_values
from tailrace.gateway.objects.ids import named_in
from tailrace.gateway.settings.models import ModelAliases
from tailrace.platforms.features import features_in
from tailrace.protocol.request.body import RequestBody
from tailrace.protocol.request.named_models import advisor_models
from tailrace.protocol.request.void_thinking import without_void_thinking
from tailrace.recovery.request import RecoverableRequest


class Examined(NamedTuple):
    body: RequestBody
    """The body without void thinking, and with its aliases resolved."""
    requested_model: str
    sent: bytes


async def examine(data: bytes, aliases: ModelAliases, key: Key, parser: ParsingProcess) -> Examined:
    if (size := size_to_parse(data)) <= LARGE_BODY:
        return _examine(data, aliases, key.seat)
    return await parser.call(key.seat_id, size, _examine_fully, data, aliases, key.seat)


def _examine(data: bytes, aliases: ModelAliases, seat: str) -> Examined:
    check_values(data, MAX_VALUES)
    sent = RequestBody(data)
    body = aliases.apply(seat, without_void_thinking(sent))
    return Examined(body, sent.model, sent.data)


def _examine_fully(data: bytes, aliases: ModelAliases, seat: str) -> Examined:
    """A body remembers what was found in it, so the steps that follow on the event loop need not read it."""
    body = (examined := _examine(data, aliases, seat)).body
    for read in (advisor_models, named_in, text_and_attachments, worst_case):
        read(body)
    request = RecoverableRequest(body)
    _ = [*features_in(body)], Unreported(body).unseen_searches, request.resumes_server_tool
    request.must_keep_to_one_of(("one upstream", "another"))
    return examined
