"""The admin API. It reads a request, calls what the commands call, and writes JSON."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.keys import find_key
from tailrace.gateway.accounts.limits.admission import Admission
from tailrace.gateway.accounts.limits.spending import OVERALL, Level
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import Seat, find_seat
from tailrace.gateway.accounts.sign_on.people import list_people
from tailrace.gateway.accounts.teams import Team, find_team, list_teams
from tailrace.gateway.admin import captures, keys, reports, seats, teams, tokens
from tailrace.gateway.admin.access.audit_search import (
    AUDIT_FILTERS,
    list_audit,
    read_audit_search,
)
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, read_choice, read_count, read_fields
from tailrace.gateway.admin.limits.overall_budget import change_overall_budget, show_overall_budget
from tailrace.gateway.admin.maintenance import pruning
from tailrace.gateway.admin.maintenance.erasure import erase_end_user
from tailrace.gateway.admin.prices import price_report
from tailrace.gateway.admin.request_ids import record_named
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.captures.queries import list_captures
from tailrace.gateway.console.access import (
    ADMIN_PATH,
    OPERATOR,
    SCOPE,
    needs,
    run_as_actor,
)
from tailrace.gateway.console.downloads import audit_response, capture_response, statement_response, usage_response
from tailrace.gateway.http.queries import page_of, paged_query_of, query_of
from tailrace.gateway.http.requests import read_fields_of
from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.sums import pruned_within
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.sign_on import people
from tailrace.gateway.store.database import Store
from tailrace.problems import BadInput
from tailrace.protocol.gateway_headers import STREAM_ID

_T = TypeVar("_T")
_SEAT = "/seats/{id:[^/]+}"
_TEAM = "/teams/{id:[^/]+}"
_WARNINGS = web.RequestKey("warnings", list[str])


class AdminAPI:
    def __init__(
        self, configuration: Current[Configuration], store: Store, admission: Admission, ledger: LedgerWriter
    ) -> None:
        self._configuration, self._store, self._admission, self._ledger = configuration, store, admission, ledger

    @property
    def _settings(self) -> Settings:
        return self._configuration.now.settings

    def table(self) -> list[web.RouteDef]:
        routes = [
            ("GET", "/seats", self._seats),
            ("POST", "/seats", self._create_seat),
            ("GET", _SEAT, self._seat),
            ("PATCH", _SEAT, self._change_seat),
            ("DELETE", _SEAT, self._delete_seat),
            ("GET", "/teams", self._teams),
            ("POST", "/teams", self._create_team),
            ("GET", _TEAM, self._team),
            ("PATCH", _TEAM, self._change_team),
            ("DELETE", _TEAM, self._delete_team),
            ("GET", "/budget", self._budget),
            ("PATCH", "/budget", self._change_budget),
            ("GET", "/keys", self._keys),
            ("POST", "/keys", self._create_key),
            ("GET", "/keys/{id}", self._key),
            ("PATCH", "/keys/{id}", self._change_key),
            ("POST", "/keys/{id}/rotate", self._rotate_key),
            ("POST", "/keys/{id}/revoke", self._revoke_key),
            ("GET", "/usage", self._usage),
            ("GET", "/explain", self._explain),
            ("GET", "/statement", self._statement),
            ("GET", "/requests", self._records),
            ("GET", f"/requests/{{id:{STREAM_ID}}}", self._record),
            ("GET", f"/requests/{{id:{STREAM_ID}}}/reads", self._reads),
            ("GET", "/captures", self._captures),
            ("GET", f"/captures/{{id:{STREAM_ID}}}", self._export_capture),
            ("DELETE", f"/captures/{{id:{STREAM_ID}}}", self._delete_captures),
            ("POST", "/prune", self._prune),
            ("POST", "/end-users/erase", self._erase_end_user),
            ("GET", "/prices", self._show_prices),
            ("GET", "/tokens", self._tokens),
            ("POST", "/tokens", self._create_token),
            ("POST", "/tokens/{id}/revoke", self._revoke_token),
            ("GET", "/people", self._people),
            ("POST", "/people/{id:[^/]+}/sign-out", self._sign_out_person),
            ("DELETE", "/people/{id:[^/]+}", self._remove_person),
            ("GET", "/audit", self._audit),
            ("GET", "/audit.{format:csv|json}", self._export_audit),
        ]
        return [web.route(method, ADMIN_PATH + path, handler) for method, path, handler in routes]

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
    async def _teams(self, request: web.Request) -> web.Response:
        page, _ = paged_query_of(request)
        found = await self._store.report(lambda connection: page_of(list_teams(connection, page, request[SCOPE])))
        return encoded_response(found | {"data": await self._shown_teams(found["data"])})

    @needs(Permission.READ_REPORTS)
    async def _team(self, request: web.Request) -> web.Response:
        query_of(request)
        team = await self._store.read(partial(find_team, typed_name=request.match_info["id"], scope=request[SCOPE]))
        return await self._one_team(request, team)

    @needs(Permission.MANAGE_TEAMS)
    async def _create_team(self, request: web.Request) -> web.Response:
        return await self._one_team(request, await self._run(request, teams.create_team), 201)

    @needs(Permission.MANAGE_TEAMS)
    async def _change_team(self, request: web.Request) -> web.Response:
        return await self._one_team(request, await self._run_on(request, teams.change_team))

    @needs(Permission.MANAGE_TEAMS)
    async def _delete_team(self, request: web.Request) -> web.Response:
        delete = partial(teams.delete_team, given=query_of(request, "release_seats"))
        name, kept_as = await self._run_without_fields(request, delete, "release_seats")
        return _with_warnings(request, {"name": name, "kept_as": kept_as})

    @needs(Permission.READ_GATEWAY)
    async def _budget(self, request: web.Request) -> web.Response:
        query_of(request)
        return await self._overall_budget()

    @needs(Permission.MANAGE_TEAMS)
    async def _change_budget(self, request: web.Request) -> web.Response:
        await self._run(request, change_overall_budget)
        return await self._overall_budget()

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
        return _with_warnings(request, keys.show_key(await self._run_on(request, keys.change_key)))

    @needs(Permission.MANAGE_SEATS)
    async def _rotate_key(self, request: web.Request) -> web.Response:
        _, new = await self._run_on(request, keys.rotate_key)
        return _with_warnings(request, msgspec.structs.asdict(new), 201)

    @needs(Permission.MANAGE_SEATS)
    async def _revoke_key(self, request: web.Request) -> web.Response:
        return _with_warnings(request, keys.show_key(await self._run_without_fields(request, keys.revoke_key)))

    @needs(Permission.READ_REPORTS)
    async def _usage(self, request: web.Request) -> web.StreamResponse:
        page, query = paged_query_of(request, *reports.USAGE_FIELDS, "format")
        format, given = _format_in(query, "json"), {"by": "seat"} | query
        if format == "csv":
            query_of(request, *reports.USAGE_FIELDS, "format")
            return await usage_response(request, self._store, given, format)
        read = partial(reports.read_usage_query, given=given, scope=request[SCOPE])
        return await self._report(lambda connection: reports.usage_report(connection, read(connection), page))

    @needs(Permission.READ_REPORTS)
    async def _explain(self, request: web.Request) -> web.Response:
        given = query_of(request, *reports.EXPLAIN_FIELDS)
        return await self._report(partial(reports.explanation_of, given=given, scope=request[SCOPE]))

    @needs(Permission.READ_REPORTS)
    async def _statement(self, request: web.Request) -> web.StreamResponse:
        query = query_of(request, *reports.STATEMENT_FIELDS, "format")
        return await statement_response(request, self._store, query, _format_in(query, "csv"))

    @needs(Permission.READ_REPORTS)
    async def _records(self, request: web.Request) -> web.Response:
        page, query = paged_query_of(request, *reports.SEARCH_FIELDS)

        def search(connection: sa.Connection) -> object:
            selection, only = reports.read_search(connection, query, request[SCOPE])
            found = page_of(list_records(connection, selection, page, only))
            return found | {"pruned_before": pruned_within(connection, selection)}

        return await self._report(search)

    @needs(Permission.READ_REPORTS)
    async def _record(self, request: web.Request) -> web.Response:
        query_of(request)
        return encoded_response(await record_named(self._ledger, request.match_info["id"], request[SCOPE]))

    @needs(Permission.READ_REPORTS)
    async def _reads(self, request: web.Request) -> web.Response:
        query_of(request)
        record = await record_named(self._ledger, request.match_info["id"], request[SCOPE])
        return encoded_response({"data": await self._ledger.reads.of(record.id)})

    @needs(Permission.USE_CAPTURES)
    async def _captures(self, request: web.Request) -> web.Response:
        page, _ = paged_query_of(request)
        return await self._report(lambda connection: page_of(list_captures(connection, page)))

    @needs(Permission.USE_CAPTURES)
    async def _export_capture(self, request: web.Request) -> web.Response:
        attempt = read_fields(query_of(request, "attempt"), {"attempt": read_count}).get("attempt")
        return await capture_response(self._store, request[OPERATOR].name, request.match_info["id"], attempt)

    @needs(Permission.USE_CAPTURES)
    async def _delete_captures(self, request: web.Request) -> web.Response:
        return encoded_response({"data": await self._run_without_fields(request, captures.delete_captures)})

    @needs(Permission.MANAGE_GATEWAY)
    async def _prune(self, request: web.Request) -> web.Response:
        query_of(request)
        given = await read_fields_of(request, self._settings)
        return encoded_response(await asyncio.to_thread(pruning.prune, self._store, request[OPERATOR].name, given))

    @needs(Permission.MANAGE_GATEWAY)
    async def _erase_end_user(self, request: web.Request) -> web.Response:
        """The name is in the body, since addresses end up in logs."""
        query_of(request)
        given = await read_fields_of(request, self._settings)
        return encoded_response(await asyncio.to_thread(erase_end_user, self._store, request[OPERATOR].name, given))

    @needs(Permission.READ_REPORTS)
    async def _show_prices(self, request: web.Request) -> web.Response:
        query_of(request)
        return encoded_response(price_report(self._configuration.now.prices, self._settings))

    @needs(Permission.MANAGE_ACCESS)
    async def _tokens(self, request: web.Request) -> web.Response:
        page, _ = paged_query_of(request)
        return await self._report(
            lambda connection: page_of(tokens.list_admin_tokens(connection, page), tokens.show_admin_token)
        )

    @needs(Permission.MANAGE_ACCESS)
    async def _create_token(self, request: web.Request) -> web.Response:
        new = await self._run(request, tokens.create_admin_token)
        return _with_warnings(request, msgspec.structs.asdict(new), 201)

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
        return _with_warnings(request, await self._store.report(partial(people.show_person, person=person)))

    @needs(Permission.MANAGE_ACCESS)
    async def _remove_person(self, request: web.Request) -> web.Response:
        person = await self._run_without_fields(request, people.remove_person)
        return _with_warnings(request, {"id": person.id, "name": person.name, "seat": person.seat})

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

    async def _one_seat(self, request: web.Request, seat: Seat, status: int = 200) -> web.Response:
        (shown,) = await self._shown([seat])
        return _with_warnings(request, shown, status)

    async def _one_team(self, request: web.Request, team: Team, status: int = 200) -> web.Response:
        (shown,) = await self._shown_teams([team])
        return _with_warnings(request, shown, status)

    async def _shown_teams(self, found: list[Team]) -> list[dict[str, object]]:
        loads = list(zip(found, await self._admission.loads_of([team.id for team in found], Level.TEAM), strict=True))
        return await self._store.report(lambda connection: [teams.show_team(connection, *pair) for pair in loads])

    async def _overall_budget(self) -> web.Response:
        (load,) = await self._admission.loads_of([OVERALL.id], Level.OVERALL)
        return await self._report(partial(show_overall_budget, load=load))

    async def _shown(self, found: list[Seat]) -> list[dict[str, object]]:
        loads = list(zip(found, await self._admission.loads_of([seat.id for seat in found]), strict=True))
        return await self._store.report(lambda connection: [seats.show_seat(connection, *pair) for pair in loads])

    async def _report(self, read: Callable[[sa.Connection], object]) -> web.Response:
        return encoded_response(await self._store.report(read))

    async def _run(self, request: web.Request, action: Callable[[AdminTransaction, Given], _T], *parameters: str) -> _T:
        given = await read_fields_of(request, self._settings)
        query_of(request, *parameters)
        rules = SeatRules.of_gateway(self._settings, self._configuration.now.prices)
        result, request[_WARNINGS] = await run_as_actor(
            request, self._store, rules, lambda transaction: (action(transaction, given), transaction.warnings)
        )
        return result

    async def _run_on(self, request: web.Request, action: Callable[[AdminTransaction, str, Given], _T]) -> _T:
        """Run an action on the seat, key or token that the path names."""
        return await self._run(request, lambda transaction, given: action(transaction, request.match_info["id"], given))

    async def _run_without_fields(
        self, request: web.Request, action: Callable[[AdminTransaction, str], _T], *parameters: str
    ) -> _T:
        def without_fields(transaction: AdminTransaction, given: Given) -> _T:
            if given:
                raise BadInput("this route takes no fields")
            return action(transaction, request.match_info["id"])

        return await self._run(request, without_fields, *parameters)


def _format_in(query: dict[str, str], default: str) -> str:
    """Take the format out of the query."""
    given = {"format": query.pop("format", default)}
    return str(read_fields(given, {"format": partial(read_choice, ("json", "csv"))})["format"])


def _with_warnings(request: web.Request, body: dict[str, Any], status: int = 200) -> web.Response:
    warnings = request.get(_WARNINGS)
    return encoded_response(body | {"warnings": warnings} if warnings else body, status)
