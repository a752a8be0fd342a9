"""Have a real gateway write a small database, and save it with that gateway's answers as a fixture of the tests.

Run it once for each revision that is released, from the project's root: python -m scripts.save_database [SRC]
SRC is the `src` folder of another version, to write with that one. The keys in a fixture open nothing else.
"""

import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tailrace.simulator import Reply, Simulator
from tests.gateway.store.saved import DATABASES, answer_to, gateway_at, restore
from tests.support.gateway.console import Visitor
from tests.support.gateway.process import QUESTION, VERSION
from tests.support.gateway.provider import running_provider
from tests.support.gateway.resumable import RESUMABLE, REWIND, path_of
from tests.support.gateway.sign_on import Company
from tests.support.programs import run_tailrace, wait_until

TEXT = "One two three four five six, 放水路 🌊."
LIMITS = {"budget_usd": "25.50", "period": "week", "concurrency": 20, "rpm": 120, "upstreams": ["anthropic"]}
SEATS = {"web-app": LIMITS | {"models": ["claude-haiku-4-5", "claude-sonnet-*"]}, "Zoë": {}, "gone": {}}
DAY = 86400


class History:
    """What an operator and some callers do. `requests` collects those that will show that it was kept."""

    def __init__(self, home, simulator, source):
        self.home, self.simulator, self.requests = home, simulator, []
        self.variables = {"LOGNAME": "operator"} | ({"PYTHONPATH": source} if source else {})
        made = run_tailrace("admin", "token", "--data-dir", home / "data", home=home, **self.variables)
        self.admin_token = made.stdout.strip()
        self.revision = self.stored("SELECT version_num FROM alembic_version")

    def stored(self, query):
        with closing(sqlite3.connect(self.home / "data/tailrace.db")) as database:
            return database.execute(query).fetchone()[0]

    @contextmanager
    def running(self, timestamp):
        with gateway_at(timestamp, self.home, self.simulator.url, **self.variables) as self.gateway:
            yield

    def call(self, method, path, secret, body=None):
        return (
            self.gateway.http.request(method, path, json=body, headers={"x-api-key": secret}).raise_for_status().json()
        )

    def admin(self, method, path, body=None):
        return self.call(method, f"/tailrace/admin/{path}", self.admin_token, body)

    def keep(self, url, secret):
        self.requests.append({"method": "GET", "url": url, "headers": {"x-api-key": secret}})

    def message(self, key, headers=None, **fields):
        body = json.dumps(QUESTION | {"stream": True} | fields)
        sent = {"x-api-key": key["key"], **VERSION, **(headers or {})}
        return {"method": "POST", "url": "/v1/messages", "headers": sent, "content": body}

    def ask(self, request, *replies):
        self.simulator.queue(*replies)
        return self.gateway.http.request(**request).headers["tailrace-request-id"]

    def begin(self, request):
        """Return a response that has stalled after some text."""
        self.simulator.queue(Reply(text=TEXT, fault="stall@5"))
        response = self.gateway.http.send(self.gateway.http.build_request(**request), stream=True)
        # Dropping the iterator would close the connection.
        response.lines = response.iter_lines()
        next(line for line in response.lines if "three" in line)
        return response

    def settle(self):
        wait_until(lambda: not self.stored("SELECT count(*) FROM requests WHERE NOT totalled"))

    def add_old_requests(self):
        for name, limits in SEATS.items():
            self.admin("POST", "seats", {"name": name, **limits})
        key = self.admin("POST", "keys", {"seat": "gone"})
        self.ask(self.message(key), Reply(text=TEXT))
        self.admin("PATCH", "seats/gone", {"suspended": True})
        self.keep("/v1/models", key["key"])
        self.settle()

    def manage(self):
        self.admin("POST", "prune", {"before": "7d"})
        rules = {"recovery": "continue", "forbidden_recovery": ["atomic"], "resumable": "never"}
        if self.revision >= "0008":
            rules |= {"void_thinking": False, "user_turn": True, "decline_threads": True}
        old = self.admin("POST", "keys", {"seat": "Zoë", "name": "laptop", "expires_at": "90d", **rules})
        new = self.admin("POST", f"keys/{old['id']}/rotate", {"overlap": "1h"})
        revoked = self.admin("POST", "keys", {"seat": "Zoë"})
        self.admin("POST", f"keys/{revoked['id']}/revoke")
        for key in (old, new, revoked):
            self.keep("/tailrace/v1/usage", key["key"])
        token = self.admin("POST", "tokens", {"name": "billing-job"})
        self.admin("POST", f"tokens/{token['id']}/revoke")
        self.keep("/tailrace/admin/seats", token["token"])
        if self.revision >= "0006":
            with Visitor(self.gateway.url) as visitor:
                visitor.sign_in(self.admin_token)
                cookie = visitor.session_cookie
            self.requests.append({"method": "GET", "url": "/console/seats", "headers": {"cookie": cookie}})
        return new

    def use(self, laptop):
        key = self.admin("POST", "keys", {"seat": "web-app"})
        session, cached = {"x-claude-code-session-id": "session-1"}, [{"role": "user", "content": "[cached:80] Hi"}]
        self.ask(self.message(laptop, session, messages=cached), Reply(text=TEXT, fault="close@5"), Reply(text=TEXT))
        self.ask(self.message(key, session, stream=False), Reply(text=TEXT))
        self.ask(self.message(key, {"tailrace-recovery": "safe"}), Reply(text=TEXT, fault="error@5"))
        self.ask(self.message(key, model="claude-opus-5-6"))
        self.begin(self.message(key)).close()
        cancelled = self.begin(self.message(key, RESUMABLE)).headers["tailrace-request-id"]
        self.call("POST", f"{path_of(cancelled)}/cancel", key["key"])
        self.keep(path_of(cancelled), key["key"])
        if self.revision >= "0008":
            self.recover_in_auto(key)
        if self.revision >= "0006":
            self.admin("PATCH", f"keys/{key['id']}", {"capture": True})
            key = self.admin("POST", f"keys/{key['id']}/rotate", {"overlap": "1h"})
        if self.revision >= "0012":
            self.send_batch(key)
        repeatable = self.message(key, RESUMABLE | {"idempotency-key": "order-1"})
        finished = self.ask(repeatable, Reply(thinking="Count.", text=TEXT, tool_calls=[("count", {"to": 6})]))
        self.requests.append(repeatable)
        token = self.call("POST", "/tailrace/v1/tokens", key["key"], {"scope": "read", "stream": finished})["token"]
        self.keep(f"{path_of(finished)}?after=3", token)
        self.settle()
        if self.revision >= "0010":
            wait_until(lambda: self.stored(f"SELECT count(ending) FROM reads WHERE request_id = '{finished}'"))
        return key, finished

    def send_batch(self, key):
        body = {"requests": [{"custom_id": "a", "params": QUESTION}]}
        headers = {"x-api-key": key["key"], **VERSION}
        batch = self.gateway.http.post("/v1/messages/batches", json=body, headers=headers).raise_for_status().json()
        self.gateway.http.get(f"/v1/messages/batches/{batch['id']}/results", headers=headers).raise_for_status()
        self.keep(f"/tailrace/v1/requests/{batch['id']}", key["key"])

    def recover_in_auto(self, key):
        whole, cut = (Reply(thinking="Count to six.", text=TEXT, fault=fault) for fault in ("", "close@4"))
        for headers in (RESUMABLE, RESUMABLE | REWIND):
            stream = path_of(self.ask(self.message(key, headers, thinking={"type": "adaptive"}), cut, whole))
            self.keep(stream, key["key"])
            self.keep(f"{stream}?rewind=true", key["key"])

    def organise(self):
        self.admin("POST", "teams", {"name": "payments", "budget_usd": "500", "seat_budget_usd": "50"})
        self.admin("PATCH", "budget", {"budget_usd": "5000", "budget_rule": "loose"})
        self.admin("POST", "seats", {"name": "shop", "team": "payments", "end_user_budget_usd": "5"})
        key = self.admin("POST", "keys", {"seat": "shop", "tags": "env=prod"})
        for minute, customer in enumerate(["ana", "ana", "erased"]):
            prompt = {
                "type": "text",
                "text": f"It is 9:0{minute}. {TEXT * 300}",
                "cache_control": {"type": "ephemeral"},
            }
            turns = [*[*QUESTION["messages"], {"role": "assistant", "content": TEXT}] * minute, *QUESTION["messages"]]
            self.ask(self.message(key, {"tailrace-end-user": customer}, system=[prompt], messages=turns))
        self.admin("POST", "end-users/erase", {"end_user": "erased"})
        for role in ({"role": "viewer", "expires_at": "90d"}, {"role": "team-lead", "team": "payments"}):
            token = self.admin("POST", "tokens", role)["token"]
            for path in ("seats/shop", "seats/web-app", "captures"):
                self.keep(f"/tailrace/admin/{path}", token)
        with running_provider() as provider, (company := Company(self.gateway, provider)).reloaded():
            login = company.log_in(company.sign_in(provider.account("payments")))
            key = company.renew(login).json()
            self.keep(f"/tailrace/v1/requests/{self.ask(self.message(key))}", key["key"])
        reports = (f"usage?seat=shop&by={by}" for by in ("team,end-user", "tag:env", "upstream,month"))
        for path in ("teams", "people", "requests?seat=shop", "statement?format=json&team=payments", *reports):
            self.keep(f"/tailrace/admin/{path}", self.admin_token)

    def crash(self, key):
        """Kill the gateway. Return a stream for the next to finish, of its own seat since its record will change."""
        responses, unfinished = [self.begin(self.message(key))], None
        if self.revision >= "0007":
            own = self.admin("POST", "keys", {"seat": "mid-answer"})
            responses.append(self.begin(self.message(own, RESUMABLE, model="claude-haiku-4-5")))
            unfinished = {"id": responses[-1].headers["tailrace-request-id"], "key": own["key"], "text": TEXT}
        self.gateway.process.kill()
        return unfinished

    def keep_reports(self, captured):
        paths = ["keys", "tokens", "audit"]
        for seat in SEATS:
            reports = (f"usage?seat={seat}&by={by}" for by in ("key", "model", "day", "session"))
            paths += [f"seats/{seat}", f"requests?seat={seat}", *reports]
        # An export goes into the audit trail, so it comes after that has been read.
        for path in paths + ["captures", f"captures/{captured}"] * (self.revision >= "0006"):
            self.keep(f"/tailrace/admin/{path}", self.admin_token)


def main(source):
    with tempfile.TemporaryDirectory() as folder, Simulator(Reply(text=TEXT)) as simulator:
        history = History(Path(folder), simulator, source)
        if (file := DATABASES / f"{history.revision}.sql").exists():
            sys.exit(f"{file} is there already. It stands for databases that users have, so it is never made again.")
        with history.running(time.time() - 40 * DAY):
            history.add_old_requests()
        with history.running(time.time()):
            if history.revision >= "0019":
                history.organise()
            key, finished = history.use(history.manage())
            unfinished = history.crash(key)
        history.keep_reports(finished)
        with closing(sqlite3.connect(history.gateway.database)) as database:
            dump, saved_at = "\n".join(database.iterdump()) + "\n", round(time.time()) + 1
        restore(dump, (home := Path(folder, "copy")) / "data")
        with gateway_at(saved_at, home, simulator.url, **history.variables) as gateway:
            exchanges = [{"request": request, **answer_to(gateway, request)} for request in history.requests]
    about = {"saved_at": saved_at, "key": key["key"], "unfinished": unfinished}
    lines = (json.dumps(line, ensure_ascii=False) + "\n" for line in [about, *exchanges])
    file.write_text(dump, encoding="utf-8")
    file.with_suffix(".jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()) if sys.argv[1:] else None)
