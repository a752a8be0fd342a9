"""Every route of a running gateway is tried with every role, with a key and with nothing."""

import pytest
from aiohttp import web

from tailrace.gateway.accounts.roles import ROLES_WITH, Role
from tailrace.gateway.admin.audit import ACTIONS
from tailrace.gateway.console.access import check_routes_name_permissions
from tests.docs.pages import code_in, rows
from tests.gateway.roles.routes import ADMIN, DEMO_ONLY, KEY, LEAD, MEMBER, NOBODY, VIEWER, WHO_MAY, every_route
from tests.gateway.roles.support import MISSING, holder_of, name_of, paths_of
from tests.support.gateway.process import VERSION, Gateway

LET_IN = "let in"


def test_every_route_is_known():
    assert {name_of(route) for route in every_route()} == set(WHO_MAY), "say in routes.py who may use it"


def walk(company, headers, csrf=""):
    """Return the routes that let the caller in, those that answer 401 and those that answer 403."""
    found = {LET_IN: set(), 401: set(), 403: set()}
    headers = headers | VERSION | {"accept": "application/json"}
    for route in every_route():
        if name_of(route) != DEMO_ONLY:
            path = paths_of(route, MISSING)[0]
            body = {"data": {"csrf": csrf}} if path.startswith("/console") else {"json": {}}
            sent = body if route.method in ("POST", "PATCH") else {}
            with company.gateway.http.stream(route.method, path, headers=headers, **sent) as response:
                status = response.status_code
                assert status < 500, path
                # The form for signing in needs a cookie of its own, whoever sends it.
                is_refused = status in (401, 403) and not (status == 403 and path == "/console/sign-in")
                if is_refused or "probe" not in path:
                    response.read()
            company.gateway.http.cookies.clear()
            found[status if is_refused else LET_IN].add(name_of(route))
    return found


def expected(roles, known_under=()):
    """A credential is known under some paths, where a refusal is a 403. Anywhere else it counts for nothing."""
    found = {LET_IN: set(), 401: set(), 403: set()}
    for route, allowed in WHO_MAY.items():
        is_known = route.partition(" ")[2].startswith(known_under)
        is_let_in = NOBODY in allowed or (is_known and roles & allowed)
        found[LET_IN if is_let_in else 403 if is_known else 401].add(route)
    return {outcome: routes - {DEMO_ONLY} for outcome, routes in found.items()}


def test_nobody_gets_only_what_is_open(company):
    assert walk(company, {}) == expected({NOBODY})


def test_a_key_opens_the_callers_routes_and_none_of_the_operators(company, upstream):
    for_keys = tuple(route.partition(" ")[2] for route, allowed in WHO_MAY.items() if allowed == {KEY})
    assert walk(company, {"x-api-key": company.admin.seat().key}) == expected({KEY}, for_keys)


@pytest.mark.parametrize("role", [ADMIN, VIEWER, LEAD])
def test_a_token_opens_what_its_role_may_use(company, role):
    holder = holder_of(company, role=role, team="payments" if role == LEAD else None)
    assert walk(company, holder.headers) == expected({role}, ("/tailrace/admin/", "/console", "/metrics"))
    assert role == ADMIN or company.admin.all("audit", actor=holder.id) == []


@pytest.mark.parametrize(
    ("group", "role"), [("admins", ADMIN), ("finance", VIEWER), ("payments-leads", LEAD), ("payments", MEMBER)]
)
def test_a_person_opens_the_pages_of_their_role_and_their_own(company, group, role):
    visitor = company.sign_in(company.provider.account(group))
    assert walk(company, {"cookie": visitor.session_cookie}, visitor.csrf) == expected({role, MEMBER}, ("/console",))


def test_only_an_admin_cuts_the_demos_upstream(tmp_path):
    with Gateway(tmp_path, arguments=["--demo"]) as demo:
        tokens = [demo.command("admin", "token", "--role", role)["token"] for role in (ADMIN, VIEWER)]
        answers = [demo.http.post(DEMO_ONLY.split()[1], headers={"x-api-key": token}) for token in (*tokens, "")]
    assert [answer.status_code for answer in answers] == [409, 403, 401]


@pytest.mark.parametrize("path", ["/tailrace/admin/new", "/console", "/console/new/{id}"])
def test_a_gateway_does_not_start_with_a_route_that_names_no_permission(path):
    async def forgotten(_):
        return web.Response()

    (app := web.Application()).router.add_get(path, forgotten)
    with pytest.raises(TypeError, match="names no permission"):
        check_routes_name_permissions(app)


def test_the_manual_has_the_table_of_permissions():
    words = {Role.ADMIN: "Yes", Role.VIEWER: "Yes", Role.TEAM_LEAD: "In their teams", Role.MEMBER: "Their own"}
    table = [
        [permission[0].upper() + permission[1:], *(words[role] if role in roles else "No" for role in Role)]
        for permission, roles in ROLES_WITH.items()
    ]
    assert [[cell.content for cell in row] for row in rows("docs/reference/roles.md#what-each-role-may-do")] == table


def test_the_manual_has_every_action_of_the_audit_trail():
    fields = next(row for row in rows("docs/reference/admin-api.md#the-audit-trail") if row[0].content == "`action`")
    assert sorted(code_in(fields[1:])) == sorted(ACTIONS)
