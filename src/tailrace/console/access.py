"""Everything under the admin path needs an admin token, whether or not it is a route."""

from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tailrace.accounts.secret import ADMIN_PREFIX
from tailrace.admin.tokens import working_token_among
from tailrace.protocol.api_error import APIError
from tailrace.store.database import Store
from tailrace.web.requests import credentials_in

ADMIN_PATH = "/tailrace/admin"
OPERATOR = web.RequestKey("operator", str)
"""Who is calling, as the audit trail names them."""


def admin_only(store: Store) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if f"{request.path}/".startswith(f"{ADMIN_PATH}/"):
            presented = {one for one in map(str.strip, credentials_in(request)) if one.startswith(ADMIN_PREFIX)}
            if not (presented and (token := await store.read(partial(working_token_among, presented)))):
                problem = "That admin token is unknown or revoked" if presented else "This route needs an admin token"
                raise APIError.new(
                    401, f"{problem}. `tailrace admin token` makes one; send it as Authorization: Bearer."
                )
            request[OPERATOR] = token.as_actor
        return await handler(request)

    return check
