"""The steps that every route for an object takes: whose call it is, whose object, and which upstream has it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.gateway.accounts.limits.refusals import refusal_if_suspended
from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.api.error_envelope import retry_on_another_node
from tailrace.gateway.api.message_request import call_for
from tailrace.gateway.http.requests import credentials_in, upload_chunks_of
from tailrace.gateway.http.responses import error_response
from tailrace.gateway.objects.forwarder import Answer, CutDownload, Forwarder, Upload
from tailrace.gateway.objects.lists import Describe, ObjectPage, PageRequest, page_of_objects
from tailrace.gateway.objects.ownership import not_found, upstream_of
from tailrace.gateway.objects.rows import Kind, OwnedObject, is_id, mark_deleted, mark_present
from tailrace.gateway.relay.faults import log_fault
from tailrace.gateway.relay.services import Services
from tailrace.gateway.settings.current import Current
from tailrace.platforms.call import Call
from tailrace.platforms.features import Feature
from tailrace.platforms.headers import fits_a_header, headers_for_caller
from tailrace.platforms.selection import keeper_among
from tailrace.protocol.message.api_error import APIError
from tailrace.recovery.fault import Fault

_changes: set[asyncio.Task[web.StreamResponse]] = set()


class SeatCall:
    """An authenticated request to a route for objects. The route's `{id}` is the object that it is about."""

    def __init__(self, request: web.Request, principal: Principal, services: Services) -> None:
        self.request, self.principal, self.services = request, principal, services
        self.seat_id, self.call = principal.key.seat_id, call_for(request)
        self.forwarder = Forwarder(services.upstreams, services.settings)
        self._pinned = principal.spending.seat.limits.upstreams

    async def own(self, kind: Kind) -> OwnedObject:
        return await self.services.ownership.find(self.seat_id, kind, self.request.match_info["id"])

    def upstream_of(self, owned: OwnedObject) -> str:
        return upstream_of(owned, self.services.upstreams.access, self._pinned)

    def upstream_with(self, feature: Feature) -> str:
        return keeper_among(self.services.upstreams.allowed(self._pinned), feature)

    def get(self, path: str, query: str = "") -> Call:
        """Return another call with the caller's headers, whose betas select the shape of the answer."""
        return Call("GET", path, query, self.call.headers)

    def upload(self) -> Upload:
        content_type = self.request.headers.get("content-type", "")
        if self.request.content_type != "multipart/form-data" or not fits_a_header(content_type):
            raise APIError.new(400, "The request body must be multipart/form-data.")
        return Upload(content_type, self.request.content_length, upload_chunks_of(self.request, self.services.settings))

    async def create(self, kind: Kind, upstream: str, *, keep_document: bool) -> web.Response:
        """Send the caller's upload, and give the seat the object that it makes."""
        answer = await self.forwarder.ask(upstream, self.call, self.upload())
        if not is_id(made := answer.fields.get("id")):
            raise APIError.new(502, f'The upstream "{upstream}" answered without an id for the {kind}.')
        document = answer.body if keep_document else None
        await self.services.ownership.add([OwnedObject(str(made), kind, self.seat_id, upstream, document=document)])
        return answer.response()

    async def ask_about(self, owned: OwnedObject, call: Call | None = None) -> Answer:
        """Make a call to the object's own URL. If that deletes it or finds it gone, lists no longer show it."""
        call, forget = call or self.call, partial(mark_deleted, object_id=owned.id)
        try:
            answer = await self.forwarder.ask(self.upstream_of(owned), call)
        except Fault as fault:
            if fault.error.status != 404:
                raise
            await self.services.store.write(forget)
            raise not_found(owned.kind, owned.id) from None
        if call.method == "DELETE":
            await self.services.store.write(forget)
        elif owned.deleted:
            # It seemed gone while the upstream's key was that of another workspace.
            await self.services.store.write(partial(mark_present, object_id=owned.id, document=None))
        return answer

    async def fetch_for_list(self, owned: OwnedObject, path: str) -> Answer | None:
        """Return None if the object is gone, or is at an upstream that the seat no longer has."""
        try:
            return await self.ask_about(owned, self.get(path))
        except APIError:
            return None

    async def page(self, kind: Kind, asked: PageRequest, describe: Describe) -> ObjectPage:
        return await page_of_objects(self.services.store, self.seat_id, kind, asked, describe)


def for_seat(current: Current[Services], route: Callable[[SeatCall], Awaitable[web.StreamResponse]]) -> Handler:
    """Return a handler that lets only a working seat's application key through, and answers an upstream's faults."""

    async def handle(request: web.Request) -> web.StreamResponse:
        services = current.now
        if services.relays.draining:
            return retry_on_another_node()
        principal = await services.authenticator.check_key(credentials_in(request))
        if refusal := refusal_if_suspended(principal.spending):
            raise refusal
        services.count_connection(request, principal)
        running = run(SeatCall(request, principal, services))
        return await (running if request.method == "GET" else _even_if_caller_leaves(running))

    async def run(seat: SeatCall) -> web.StreamResponse:
        try:
            with seat.services.relays.delaying_drain():
                return await route(seat)
        except Fault as fault:
            log_fault(seat.request.path, fault)
            return error_response(fault.error, headers_for_caller(fault.headers))
        except CutDownload as cut:
            log_fault(seat.request.path, cut.fault)
            return cut.response

    return handle


async def _even_if_caller_leaves(change: Coroutine[None, None, web.StreamResponse]) -> web.StreamResponse:
    """What the upstream has made or deleted must reach the table of objects, whoever is left to hear of it."""
    _changes.add(task := asyncio.create_task(change))
    task.add_done_callback(_changes.discard)
    # Without this, asyncio would log the error of an upload that its caller broke off.
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([task])
    return task.result()
