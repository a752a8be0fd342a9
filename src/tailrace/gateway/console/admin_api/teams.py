"""The admin routes for teams and the overall budget."""

from functools import partial

from aiohttp import web

from tailrace.gateway.accounts.limits.spending import OVERALL, Level
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.teams import Team, find_team, list_teams
from tailrace.gateway.admin import teams
from tailrace.gateway.admin.limits.overall_budget import change_overall_budget, show_overall_budget
from tailrace.gateway.console.access import SCOPE, needs
from tailrace.gateway.console.admin_api.base import AdminRoutes, Route, with_warnings
from tailrace.gateway.http.queries import page_of, paged_query_of, query_of
from tailrace.gateway.http.responses import encoded_response

_TEAM = "/teams/{id:[^/]+}"


class TeamRoutes(AdminRoutes):
    def _routes(self) -> list[Route]:
        return [
            ("GET", "/teams", self._teams),
            ("POST", "/teams", self._create_team),
            ("GET", _TEAM, self._team),
            ("PATCH", _TEAM, self._change_team),
            ("DELETE", _TEAM, self._delete_team),
            ("GET", "/budget", self._budget),
            ("PATCH", "/budget", self._change_budget),
        ]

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
        return with_warnings(request, {"name": name, "kept_as": kept_as})

    @needs(Permission.READ_GATEWAY)
    async def _budget(self, request: web.Request) -> web.Response:
        query_of(request)
        return await self._overall_budget()

    @needs(Permission.MANAGE_TEAMS)
    async def _change_budget(self, request: web.Request) -> web.Response:
        await self._run(request, change_overall_budget)
        return await self._overall_budget()

    async def _one_team(self, request: web.Request, team: Team, status: int = 200) -> web.Response:
        (shown,) = await self._shown_teams([team])
        return with_warnings(request, shown, status)

    async def _shown_teams(self, found: list[Team]) -> list[dict[str, object]]:
        loads = list(zip(found, await self._admission.loads_of([team.id for team in found], Level.TEAM), strict=True))
        return await self._store.report(lambda connection: [teams.show_team(connection, *pair) for pair in loads])

    async def _overall_budget(self) -> web.Response:
        (load,) = await self._admission.loads_of([OVERALL.id], Level.OVERALL)
        return await self._report(partial(show_overall_budget, load=load))
