"""Databases that released versions wrote. Beside each REVISION.sql, REVISION.jsonl is what that version said of it."""

import json
import sqlite3
from contextlib import closing

from tests.fixtures import FOLDER
from tests.support.gateway.history import tailrace_at
from tests.support.gateway.process import Gateway

DATABASES = FOLDER / "databases"


def said_by(revision):
    about, *exchanges = map(json.loads, (DATABASES / f"{revision}.jsonl").read_bytes().splitlines())
    return about | {"exchanges": exchanges}


def restore(dump, folder):
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "tailrace.db")) as database:
        database.executescript(dump)


def gateway_at(timestamp, home, upstream_url, **variables):
    """Its clock starts at that time, so that no token, stream, capture or budget's period has run out since."""
    command = tailrace_at(timestamp)
    return Gateway(home, upstream_url, command=command, variables=variables, data_dir=home / "data", retry_delay=0.001)


def answer_to(gateway, request):
    response = gateway.http.request(**request)
    kind = response.headers.get("content-type", "").partition(";")[0]
    body = {"application/json": response.json, "text/event-stream": lambda: response.text}.get(kind, lambda: None)()
    # A later version may word a refusal differently.
    return {"status": response.status_code, "body": body if response.is_success else None}
