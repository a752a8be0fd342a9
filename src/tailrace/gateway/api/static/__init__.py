"""The JavaScript client's modules and types. It may import only `gateway.http.es_modules`."""

from functools import cache
from importlib.resources import files

from tailrace.gateway.http.es_modules import join_modules

FILES = files(__name__)


@cache
def client_script() -> bytes:
    return join_modules(FILES, "tailrace.js").encode()
