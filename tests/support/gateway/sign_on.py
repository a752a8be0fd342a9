"""A gateway with single sign-on, and the people who use it."""

import html
import re
import sqlite3
from contextlib import closing, contextmanager

from tests.support.gateway.admin import Admin
from tests.support.gateway.console import Visitor, csrf_in
from tests.support.gateway.process import Gateway
from tests.support.gateway.provider import CLIENT_ID, CLIENT_SECRET
from tests.support.programs import wait_until
from tests.support.sockets import free_port

GROUPS = """
[sso_groups]
admins = "admin"
finance = "viewer"
payments-leads = { role = "team-lead", team = "payments" }
payments = { team = "payments" }
search = { team = "search" }
search-leads = { role = "team-lead", team = "search" }
lost = { team = "nowhere" }
staff = "member"
"""
LONG_AGO = "2020-01-01 00:00:00.000000"


def write_settings(home, issuer, public_url, lines="", groups=GROUPS):
    (home / "client-secret").write_text(CLIENT_SECRET + "\n")
    own = f'sso_issuer = "{issuer}"\nsso_client_id = "{CLIENT_ID}"\nsso_client_secret_file = "client-secret"'
    (home / "tailrace.toml").write_text(f'public_url = "{public_url}"\n{own}\n{lines}\n{groups}')


@contextmanager
def running_company(home, upstream_url, provider, lines="", *, port=None, public_url=None, **settings):
    port = port or free_port()
    write_settings(home, provider.url, public_url or f"http://127.0.0.1:{port}", lines)
    with Gateway(home, upstream_url, port=port, **settings) as gateway:
        company = Company(gateway, provider)
        for team in ("payments", "search"):
            company.admin.send("POST", "teams", {"name": team})
        yield company


class Company:
    def __init__(self, gateway, provider):
        self.gateway, self.provider, self.admin = gateway, provider, Admin(gateway)

    @contextmanager
    def reloaded(self, lines="", groups=GROUPS, public_url=None):
        """These settings while the block runs, and the usual ones after it."""
        write_settings(self.gateway.home, self.provider.url, public_url or self.gateway.url, lines, groups)
        try:
            yield self.admin.call("POST", "reload")
        finally:
            write_settings(self.gateway.home, self.provider.url, self.gateway.url)
            self.admin.call("POST", "reload")

    def begin(self, visitor, account, page="login"):
        """Follow the sign-in page's link, and return where the provider then sends the browser."""
        link = re.search(r'href="([^"]*/console/sign-on[^"]*)"', visitor.get(page).text)[1]
        return self.provider.authorize(
            visitor.get(html.unescape(link), follow_redirects=False).headers["location"], account
        )

    def try_to_sign_in(self, account, page="login"):
        visitor = Visitor(self.gateway.url)
        return visitor, visitor.get(self.begin(visitor, account, page))

    def sign_in(self, account):
        visitor, answer = self.try_to_sign_in(account)
        assert answer.status_code == 200, answer.text
        visitor.csrf = csrf_in(answer)
        return visitor

    def start_login(self, machine="laptop"):
        return self.gateway.http.post("/tailrace/v1/login", json={"machine": machine}).json()

    def log_in(self, visitor):
        """Return the secret of a terminal's login."""
        started = self.start_login()
        assert visitor.submit("login", code=started["code"], answer="confirm").status_code == 200
        return started["secret"]

    def renew(self, secret):
        return self.gateway.http.post("/tailrace/v1/login/key", headers={"x-api-key": secret})

    def use(self, key):
        """Return the seat of a key that works, or else the message of its 401."""
        response = self.gateway.http.get("/tailrace/v1/usage", headers={"x-api-key": key})
        assert response.status_code in (200, 401)
        return response.json()["seat"] if response.is_success else response.json()["error"]["message"]

    def person(self, account):
        return next((one for one in self.admin.all("people") if one["subject"] == account.subject), None)

    def audited(self, account):
        """What was done under the person's name, oldest first."""
        return [entry for entry in self.admin.all("audit")[::-1] if entry["actor"] == account.name]

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.gateway.database, timeout=20)) as database, database:
            return database.execute(statement, values).fetchall()

    def check_now(self, account):
        """Bring the person's next check forward, and return them once it has ended."""
        read = "SELECT accepted_until, problem FROM people WHERE subject = ?", account.subject
        before = self.sql(*read)
        self.sql("UPDATE people SET check_at = ? WHERE subject = ?", LONG_AGO, account.subject)
        wait_until(lambda: self.sql(*read) != before)
        return self.person(account)
