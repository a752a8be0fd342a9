"""The `request-id` header, which the SDKs show with an error.

It is the upstream's own id if there is one, or else the record's. An error without a record gets an id that holds its
status and time, so that an operator can learn that much from it, and a caller without a key can make us store nothing.
"""

import re
from datetime import datetime

from aiohttp import web

from tailrace.gateway.store.ids import new_id, time_in_id

HEADER = "request-id"
RECORD_ID = web.RequestKey("record_id", str)
"""The id of the record that a request makes or reads."""

_ERROR_ID = re.compile(r"tre_([45][0-9]{2})_0[0-9a-f]{29}")


async def add_request_id(request: web.Request, response: web.StreamResponse) -> None:
    # A stream needs an id whatever its status, since it may still end in an error.
    if HEADER not in response.headers and (RECORD_ID in request or response.status >= 400):
        response.headers[HEADER] = request.get(RECORD_ID) or new_error_id(response.status)


def new_error_id(status: int) -> str:
    return new_id(f"tre_{status}")


def status_and_time_in(error_id: str) -> tuple[int, datetime] | None:
    found = _ERROR_ID.fullmatch(error_id)
    return (int(found[1]), time_in_id(error_id)) if found else None
