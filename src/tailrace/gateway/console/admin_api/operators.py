"""The admin routes for admin tokens, people and the audit trail."""

from functools import partial

import msgspec
from aiohttp import web

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.sign_on.people import list_people
from tailrace.gateway.admin import tokens
from tailrace.gateway.admin.access.audit_search import AUDIT_FILTERS, list_audit, read_audit_search
from tailrace.gateway.console.access import SCOPE, needs
from tailrace.gateway.console.admin_api.base import AdminRoutes, Route, with_warnings
from tailrace.gateway.console.downloads import audit_response
from tailrace.gateway.http.queries import page_of, paged_query_of, query_of
from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.sign_on import people


class OperatorRoutes(AdminRoutes):
    def _routes(self) -> list[Route]:
        return [
            ("GET", "/tokens", self._tokens),
            ("POST", "/tokens", self._create_token),
            ("POST", "/tokens/{id}/revoke", self._revoke_token),
            ("GET", "/people", self._people),
            ("POST", "/people/{id:[^/]+}/sign-out", self._sign_out_person),
            ("DELETE", "/people/{id:[^/]+}", self._remove_person),
            ("GET", "/audit", self._audit),
            ("GET", "/audit.{format:csv|json}", self._export_audit),
        ]

    @needs(Permission.MANAGE_ACCESS)
    async def _tokens(self, request: web.Request) -> web.Response:
        page, _ = paged_query_of(request)
        return await self._report(
            lambda connection: page_of(tokens.list_admin_tokens(connection, page), tokens.show_admin_token)
        )

    @needs(Permission.MANAGE_ACCESS)
    async def _create_token(self, request: web.Request) -> web.Response:
        new = await self._run(request, tokens.create_admin_token)
        return with_warnings(request, msgspec.structs.asdict(new), 201)

    @needs(Permission.MANAGE_ACCESS)
    async def _revoke_token(self, request: web.Request) -> web.Response:
        return encoded_response(
            tokens.show_admin_token(await self._run_without_fields(request, tokens.revoke_admin_token))
        )

    @needs(Permission.MANAGE_ACCESS)
    async def _people(self, request: web.Request) -> web.Response:
        page, _ = paged_query_of(request)
        return await self._report(
            lambda connection: page_of(list_people(connection, page), partial(people.show_person, connection))
        )

    @needs(Permission.MANAGE_ACCESS)
    async def _sign_out_person(self, request: web.Request) -> web.Response:
        person = await self._run_without_fields(request, people.sign_out_person)
        return with_warnings(request, await self._store.report(partial(people.show_person, person=person)))

    @needs(Permission.MANAGE_ACCESS)
    async def _remove_person(self, request: web.Request) -> web.Response:
        person = await self._run_without_fields(request, people.remove_person)
        return with_warnings(request, {"id": person.id, "name": person.name, "seat": person.seat})

    @needs(Permission.READ_AUDIT)
    async def _audit(self, request: web.Request) -> web.Response:
        page, query = paged_query_of(request, *AUDIT_FILTERS)
        search = await self._store.report(partial(read_audit_search, given=query, scope=request[SCOPE]))
        return await self._report(lambda connection: page_of(list_audit(connection, search, page)))

    @needs(Permission.READ_AUDIT)
    async def _export_audit(self, request: web.Request) -> web.StreamResponse:
        return await audit_response(
            request, self._store, query_of(request, *AUDIT_FILTERS), request.match_info["format"]
        )
