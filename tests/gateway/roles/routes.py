"""Who may use each route. A new route needs a line here, and is then tried with every role."""

from tailrace.gateway.accounts.roles import Role
from tests.support.gateway.served import routes_and_metrics

ADMIN, VIEWER, LEAD, MEMBER = Role
KEY, NOBODY = "a key", "nobody"

ADMINS = {ADMIN}
MANAGERS = {ADMIN, LEAD}
OF_WHOLE_GATEWAY = {ADMIN, VIEWER}
READERS = {ADMIN, VIEWER, LEAD}
MEMBERS = {MEMBER}
SIGNED_IN = {ADMIN, VIEWER, LEAD, MEMBER}
KEYS = {KEY}
ANYONE = {*SIGNED_IN, KEY, NOBODY}

_ADMIN_API = {
    "GET seats": READERS,
    "POST seats": MANAGERS,
    "GET seats/{id}": READERS,
    "PATCH seats/{id}": MANAGERS,
    "DELETE seats/{id}": MANAGERS,
    "GET teams": READERS,
    "POST teams": ADMINS,
    "GET teams/{id}": READERS,
    "PATCH teams/{id}": ADMINS,
    "DELETE teams/{id}": ADMINS,
    "GET budget": OF_WHOLE_GATEWAY,
    "PATCH budget": ADMINS,
    "GET keys": READERS,
    "POST keys": MANAGERS,
    "GET keys/{id}": READERS,
    "PATCH keys/{id}": MANAGERS,
    "POST keys/{id}/rotate": MANAGERS,
    "POST keys/{id}/revoke": MANAGERS,
    "GET usage": READERS,
    "GET explain": READERS,
    "GET statement": READERS,
    "POST end-users/erase": ADMINS,
    "GET requests": READERS,
    "GET requests/{id}": READERS,
    "GET requests/{id}/reads": READERS,
    "GET captures": ADMINS,
    "GET captures/{id}": ADMINS,
    "DELETE captures/{id}": ADMINS,
    "POST prune": ADMINS,
    "POST reload": ADMINS,
    "GET prices": READERS,
    "GET tokens": ADMINS,
    "POST tokens": ADMINS,
    "POST tokens/{id}/revoke": ADMINS,
    "GET people": ADMINS,
    "POST people/{id}/sign-out": ADMINS,
    "DELETE people/{id}": ADMINS,
    "GET audit": READERS,
    "GET audit.{format}": READERS,
}
_CONSOLE = {
    "GET ": SIGNED_IN,
    "GET now": READERS,
    "GET sign-in": ANYONE,
    "POST sign-in": ANYONE,
    "GET sign-on": ANYONE,
    "GET callback": ANYONE,
    "GET login": MEMBERS,
    "POST login": MEMBERS,
    "POST sign-out": SIGNED_IN,
    "GET seats": READERS,
    "POST seats": MANAGERS,
    "GET seats/{address}": READERS,
    "POST seats/{address}/{form}": MANAGERS,
    "GET requests": READERS,
    "GET requests.{format}": READERS,
    "GET usage": READERS,
    "GET usage.{format}": READERS,
    "GET explain": READERS,
    "GET statement.csv": READERS,
    "GET teams": READERS,
    "POST teams": ADMINS,
    "GET teams/{address}": READERS,
    "POST teams/{address}/{form}": ADMINS,
    "POST budget": ADMINS,
    "GET requests/{id}": READERS,
    "GET requests/{id}/captures/{attempt}": ADMINS,
    "GET playground": ADMINS,
    "POST playground/token": ADMINS,
    "POST playground/cut": ADMINS,
    "GET audit": READERS,
    "GET audit.{format}": READERS,
    "GET people": ADMINS,
    "POST people/{form}": ADMINS,
    "GET me": MEMBERS,
    "POST me/{form}": MEMBERS,
    "GET me/requests": MEMBERS,
    "GET me/requests.{format}": MEMBERS,
    "GET me/requests/{id}": MEMBERS,
}
_OTHERS = {
    "GET /console": SIGNED_IN,
    "GET /metrics": OF_WHOLE_GATEWAY,
    **dict.fromkeys(("GET /healthz", "GET /readyz", "GET /tailrace.js", "GET /tailrace.d.ts"), ANYONE),
    "POST /tailrace/v1/login": ANYONE,
    # These take only the secret of a terminal's login.
    **dict.fromkeys(("POST /tailrace/v1/login/key", "DELETE /tailrace/v1/login"), frozenset()),
}
_CLAUDE_API = """
    POST messages, POST messages/count_tokens, GET models, GET models/{id},
    POST files, GET files, GET files/{id}, DELETE files/{id}, GET files/{id}/content,
    POST skills, GET skills, GET skills/{id}, DELETE skills/{id}, POST skills/{id}/versions, GET skills/{id}/versions,
    GET skills/{id}/versions/{version}, DELETE skills/{id}/versions/{version},
    GET skills/{id}/versions/{version}/content,
    POST messages/batches, GET messages/batches, GET messages/batches/{id}, DELETE messages/batches/{id},
    POST messages/batches/{id}/cancel, GET messages/batches/{id}/results
"""
_OURS_FOR_CALLERS = (
    "GET requests/{id}, GET usage, GET streams/{id}, POST streams/{id}/cancel, GET streams/probe, POST tokens"
)


def _for_keys(routes):
    return {route.strip(): KEYS for route in routes.split(",")}


def _under(prefix, routes):
    return {route.replace(" ", f" {prefix}"): allowed for route, allowed in routes.items()}


WHO_MAY = {
    **_under("/tailrace/admin/", _ADMIN_API),
    **_under("/console/", _CONSOLE),
    **_under("/v1/", _for_keys(_CLAUDE_API)),
    **_under("/tailrace/v1/", _for_keys(_OURS_FOR_CALLERS)),
    **_OTHERS,
}
DEMO_ONLY = "POST /console/playground/cut"


def every_route():
    """Those of a running gateway, but for the console's static files. Signing out comes last."""
    routes = (route for route in routes_and_metrics()[0] if not route.resource.canonical.startswith("/console/static/"))
    return sorted(routes, key=lambda route: route.resource.canonical == "/console/sign-out")
