"""Whatever a route raises leaves in the API's error envelope."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.gateway.faults import database_is_down, our_own_mistake
from tailrace.gateway.responses import error_response
from tailrace.protocol.api_error import APIError
from tailrace.store.database import StoreError
from tailrace.text import one_line

_MAX_PATH = 200

_log = logging.getLogger("tailrace.gateway")


@web.middleware
async def in_error_envelope(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except APIError as error:
        return error_response(error)
    except web.HTTPMethodNotAllowed as error:
        allowed = error.headers["Allow"]
        return error_response(APIError.new(405, f"This route takes {allowed}."), {"Allow": allowed})
    except web.HTTPNotFound:
        return error_response(_no_such_route(request.path))
    except StoreError as error:
        _log.error("%s", one_line(str(error)))
        return error_response(database_is_down().error)
    except Exception:
        _log.exception("a request failed unexpectedly")
        return error_response(our_own_mistake().error)


def _no_such_route(path: str) -> APIError:
    if path.startswith("/v1/v1/"):
        advice = "This client adds /v1 itself, so take /v1 off its base URL."
    elif path.startswith(("/messages", "/models")):
        advice = "This client does not add /v1, so end its base URL in /v1."
    else:
        advice = "It serves /v1/messages, /v1/messages/count_tokens and /v1/models."
    return APIError.new(404, f"This Tailrace gateway has no route {one_line(path, _MAX_PATH)}. {advice}")
