"""The admin routes for seats and their keys."""

from functools import partial

import msgspec
from aiohttp import web

from tailrace.gateway.accounts.keys import find_key
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import Seat, find_seat
from tailrace.gateway.admin import keys, seats
from tailrace.gateway.console.access import SCOPE, needs
from tailrace.gateway.console.admin_api.base import AdminRoutes, Route, with_warnings
from tailrace.gateway.http.queries import page_of, paged_query_of, query_of
from tailrace.gateway.http.responses import encoded_response

_SEAT = "/seats/{id:[^/]+}"


class SeatRoutes(AdminRoutes):
    def _routes(self) -> list[Route]:
        return [
            ("GET", "/seats", self._seats),
            ("POST", "/seats", self._create_seat),
            ("GET", _SEAT, self._seat),
            ("PATCH", _SEAT, self._change_seat),
            ("DELETE", _SEAT, self._delete_seat),
            ("GET", "/keys", self._keys),
            ("POST", "/keys", self._create_key),
            ("GET", "/keys/{id}", self._key),
            ("PATCH", "/keys/{id}", self._change_key),
            ("POST", "/keys/{id}/rotate", self._rotate_key),
            ("POST", "/keys/{id}/revoke", self._revoke_key),
        ]

    @needs(Permission.READ_REPORTS)
    async def _seats(self, request: web.Request) -> web.Response:
        page, query = paged_query_of(request, "team")
        found = await self._store.report(
            lambda connection: page_of(seats.seats_of(connection, query.get("team"), page, request[SCOPE]))
        )
        return encoded_response(found | {"data": await self._shown(found["data"])})

    @needs(Permission.READ_REPORTS)
    async def _seat(self, request: web.Request) -> web.Response:
        query_of(request)
        seat = await self._store.read(partial(find_seat, typed_name=request.match_info["id"], scope=request[SCOPE]))
        return await self._one_seat(request, seat)

    @needs(Permission.MANAGE_SEATS)
    async def _create_seat(self, request: web.Request) -> web.Response:
        return await self._one_seat(request, await self._run(request, seats.create_seat), 201)

    @needs(Permission.MANAGE_SEATS)
    async def _change_seat(self, request: web.Request) -> web.Response:
        return await self._one_seat(request, await self._run_on(request, seats.change_seat))

    @needs(Permission.MANAGE_SEATS)
    async def _delete_seat(self, request: web.Request) -> web.Response:
        delete = partial(seats.delete_seat, given=query_of(request, "revoke_keys"))
        name, kept_as = await self._run_without_fields(request, delete, "revoke_keys")
        return encoded_response({"name": name, "kept_as": kept_as} if kept_as else {"name": name})

    @needs(Permission.READ_REPORTS)
    async def _keys(self, request: web.Request) -> web.Response:
        page, query = paged_query_of(request, "seat")
        return await self._report(
            lambda connection: page_of(keys.keys_of(connection, query.get("seat"), page, request[SCOPE]), keys.show_key)
        )

    @needs(Permission.READ_REPORTS)
    async def _key(self, request: web.Request) -> web.Response:
        query_of(request)
        key = await self._store.report(partial(find_key, id_or_key=request.match_info["id"], scope=request[SCOPE]))
        return encoded_response(keys.show_key(key))

    @needs(Permission.MANAGE_SEATS)
    async def _create_key(self, request: web.Request) -> web.Response:
        return encoded_response(await self._run(request, keys.create_key), 201)

    @needs(Permission.MANAGE_SEATS)
    async def _change_key(self, request: web.Request) -> web.Response:
        return with_warnings(request, keys.show_key(await self._run_on(request, keys.change_key)))

    @needs(Permission.MANAGE_SEATS)
    async def _rotate_key(self, request: web.Request) -> web.Response:
        _, new = await self._run_on(request, keys.rotate_key)
        return with_warnings(request, msgspec.structs.asdict(new), 201)

    @needs(Permission.MANAGE_SEATS)
    async def _revoke_key(self, request: web.Request) -> web.Response:
        return with_warnings(request, keys.show_key(await self._run_without_fields(request, keys.revoke_key)))

    async def _one_seat(self, request: web.Request, seat: Seat, status: int = 200) -> web.Response:
        (shown,) = await self._shown([seat])
        return with_warnings(request, shown, status)

    async def _shown(self, found: list[Seat]) -> list[dict[str, object]]:
        loads = list(zip(found, await self._admission.loads_of([seat.id for seat in found]), strict=True))
        return await self._store.report(lambda connection: [seats.show_seat(connection, *pair) for pair in loads])
