"""Turns whatever a route raises into a response in the API's error envelope."""

import logging
import re

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.http.responses import error_response, status_of
from tailrace.gateway.relay.faults import database_is_down, internal_error, shutting_down
from tailrace.gateway.store.errors import StoreError
from tailrace.problems import BadInput, Conflict, Forbidden, NotFound
from tailrace.protocol.message.api_error import APIError
from tailrace.recovery.fault import WORTH_RETRYING
from tailrace.text import one_line

_MAX_PATH = 200
_MAX_MESSAGE = 1000
_UNDER_A_PREFIX = re.compile(r"/(?!v1/).+/(?:v1/messages|v1/models|console)\b")

_log = logging.getLogger("tailrace.gateway")


@web.middleware
async def in_error_envelope(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except APIError as error:
        return error_response(error)
    except Refusal as refusal:
        return error_response(refusal.error, refusal.headers)
    except (BadInput, Forbidden, NotFound, Conflict) as problem:
        return error_response(APIError.new(status_of(problem), one_line(str(problem), _MAX_MESSAGE)))
    except web.HTTPMethodNotAllowed as error:
        allowed = error.headers["Allow"]
        return error_response(APIError.new(405, f"This route takes {allowed}."), {"Allow": allowed})
    except web.HTTPNotFound:
        return error_response(_no_such_route(request.path))
    except StoreError as error:
        _log.error("%s", one_line(str(error)))
        return error_response(database_is_down(error.store_name).error)
    except Exception:
        _log.exception("a request failed unexpectedly")
        return error_response(internal_error().error)


def retry_on_another_node() -> web.Response:
    """The request gets no record, since a proxy or the client will send it again."""
    response = error_response(shutting_down().error, WORTH_RETRYING)
    response.force_close()
    return response


def _no_such_route(path: str) -> APIError:
    if path.startswith("/v1/v1/"):
        advice = "This client adds /v1 itself, so take /v1 off its base URL."
    elif path.startswith(("/messages", "/models", "/files", "/skills")):
        advice = "This client does not add /v1, so end its base URL in /v1."
    elif path.startswith("/tailrace/admin"):
        routes = "seats, keys, usage, requests, captures, prices, prune, reload, tokens and audit"
        advice = f"Under /tailrace/admin/ are {routes}."
    elif _UNDER_A_PREFIX.match(path):
        advice = "If a proxy puts the gateway under a path and does not strip it, name that path in path_prefix."
    else:
        advice = "It serves /v1/messages, its count_tokens and batches, /v1/models, /v1/files and /v1/skills."
    return APIError.new(404, f"This Tailrace gateway has no route {one_line(path, _MAX_PATH)}. {advice}")
