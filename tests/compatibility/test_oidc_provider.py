"""Single sign-on with a real provider, in a real browser."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from playwright.sync_api import expect

from tests.support.gateway.provider import CLIENT_ID, CLIENT_SECRET
from tests.support.gateway.sign_on import running_company
from tests.support.gateway.terminal import Terminal
from tests.support.isolation import environment
from tests.support.outside.browser import checked_context, chromium
from tests.support.outside.node import require_node
from tests.support.programs import wait_until
from tests.support.sockets import free_port

HERE = Path(__file__).parent
ANA = SimpleNamespace(subject="ana", name="ana@example.com")


def set_groups(home, *groups):
    """Without a group, the account is gone."""
    accounts = {ANA.subject: {"email": ANA.name, "email_verified": True, "groups": groups}} if groups else {}
    (home / "accounts.json").write_text(json.dumps(accounts))


@contextmanager
def oidc_provider(home, callback):
    """To the browser its HTTPS makes it another site than the gateway, which is what SameSite goes by."""
    if not (HERE / "node_modules/oidc-provider").is_dir():
        pytest.skip("oidc-provider is not installed: run `npm install` in tests/compatibility")
    (authority := trustme.CA()).cert_pem.write_to_path(home / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(home / "provider.pem")
    client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "redirect_uris": [callback]}
    command = [require_node(), HERE / "oidc_provider.mjs", json.dumps(client)]
    with subprocess.Popen(command, cwd=home, env=environment(home), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield SimpleNamespace(url=process.stdout.readline().strip())
        finally:
            process.kill()


def test_a_person_logs_a_terminal_in_changes_team_and_leaves(tmp_path, upstream):
    port, terminal = free_port(), Terminal(tmp_path)
    url = f"http://127.0.0.1:{port}/claude"
    lines = 'sso_ca_file = "authority.pem"\nsso_parameters = { prompt = "consent" }'
    set_groups(tmp_path, "payments")
    with (
        oidc_provider(tmp_path, f"{url}/console/callback") as provider,
        running_company(
            tmp_path, upstream.url, provider, lines, port=port, public_url=url, path_prefix="/claude"
        ) as company,
        chromium(tmp_path) as browser,
        checked_context(browser, ignore_https_errors=True) as visitor,
    ):
        page = visitor.new_page()
        with terminal.logging_in(url) as login:
            page.goto(login.link)
            page.get_by_role("link", name="Sign in with single sign-on").click()
            page.get_by_label("Account").fill(ANA.subject)
            page.get_by_role("button", name="Allow").click()
            page.get_by_label("The code in your terminal").fill(login.code.lower())
            page.get_by_role("button", name="Continue").click()
            expect(page.get_by_role("main")).to_contain_text(f"asks to use Claude as {ANA.name}", timeout=20_000)
            page.get_by_role("button", name="Confirm").click()
            expect(page.get_by_role("heading")).to_have_text("Your terminal is logged in", timeout=20_000)
        key = terminal.token()
        assert (login.status, company.use(key), company.person(ANA)["team"]) == (0, ANA.name, "payments")
        (session,) = (
            one for one in visitor.cookies() if one["name"].startswith(("tailrace_session", "tailrace_sign_on"))
        )
        assert (session["path"], session["httpOnly"]) == ("/claude/console", True)

        for team in ("search", "payments"):
            set_groups(tmp_path, team)
            person = company.check_now(ANA)
            assert (person["team"], person["problem"]) == (team, None)

        set_groups(tmp_path)
        assert company.check_now(ANA)["problem"] == "the provider no longer accepts their sign-in"
        wait_until(lambda: "has been ended" in company.use(key))
        page.reload()
        expect(page.get_by_role("heading")).to_have_text("Sign in")
