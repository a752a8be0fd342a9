"""The roll-out guide works as written, for 60 people. Only its addresses change, and the test starts its gateway."""

import csv
import shlex
import subprocess
from collections import Counter
from decimal import Decimal

import pytest

from tests.docs.pages import blocks_in, headings, section
from tests.support.gateway.admin import costing
from tests.support.gateway.process import QUESTION, VERSION, Gateway
from tests.support.gateway.provider import CLIENT_ID, CLIENT_SECRET, running_provider
from tests.support.gateway.sign_on import Company
from tests.support.gateway.terminal import Terminal
from tests.support.isolation import environment
from tests.support.programs import require_program, run_tailrace, wait_until
from tests.support.sockets import free_port

GUIDE, ADDRESS = "docs/guides/roll-out-to-a-company.md", "https://claude.example.com"
TEAMS = ["payments", "search", "platform", "mobile", "data"]
ANA, BOB, FAY = (f"{name}@example.com" for name in ("ana", "bob", "fay"))
OTHERS = {f"person{number}@example.com": TEAMS[number // 12] for number in range(2, 60)}
TEAM_OF = {ANA: "payments", BOB: "payments", **OTHERS}
# The shell hands each command to the test, which forks it: 60 new processes would spend a minute on imports.
HAND_OVER = """
set -eo pipefail
exec 3<&0 4>&1 > printed
tailrace() { printf '%q ' "$@" >&4; echo >&4; IFS= read -rd '' output <&3; printf %s "$output"; }
"""


def script_of(step):
    (anchor,) = (anchor for anchor in headings(GUIDE) if anchor.startswith(step))
    return "".join(token.content for token in section(f"{GUIDE}#{anchor}") if token.info == "sh")


def follow(step, home):
    """Return what the step's commands print."""
    command, pipe = [require_program("bash"), "-c", HAND_OVER + script_of(step)], subprocess.PIPE
    with subprocess.Popen(command, cwd=home, env=environment(home), stdin=pipe, stdout=pipe, text=True) as shell:
        try:
            for line in shell.stdout:
                done = run_tailrace(*shlex.split(line), home=home)
                assert done.returncode == 0, (line, done.stderr)
                print(done.stdout, end="\0", file=shell.stdin, flush=True)
            assert shell.wait(30) == 0
        finally:
            shell.kill()
    return (home / "printed").read_text()


@pytest.fixture
def home(tmp_path):
    ((shown, _),) = blocks_in(GUIDE, "csv")
    (tmp_path / "seats.csv").write_text(shown + "".join(f"{name},{team},\n" for name, team in OTHERS.items()))
    follow("2", tmp_path)
    follow("3", tmp_path)
    return tmp_path


def ask_with(gateway, key):
    return gateway.http.post("/v1/messages", json=QUESTION | {"stream": True}, headers=VERSION | {"x-api-key": key})


def test_sixty_people_sign_in_spend_and_one_leaves(home, upstream):
    ((settings, _),) = blocks_in(GUIDE, "toml")
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running_provider() as provider:
        for shown, real in {ADDRESS: url, "https://example.okta.com": provider.url, "0oa1b2c3d4": CLIENT_ID}.items():
            settings = settings.replace(shown, real)
        (home / "tailrace.toml").write_text(settings)
        (home / "sso-secret").write_text(CLIENT_SECRET)
        assert script_of("5") == "ANTHROPIC_API_KEY=sk-ant-... tailrace serve\n"
        with Gateway(home, upstream.url, port=port) as gateway:
            company, leads = Company(gateway, provider), {team: name for name, team in TEAM_OF.items()}
            groups = {name: team + "-leads" * (leads[team] == name) for name, team in TEAM_OF.items()}
            browsers = {name: company.sign_in(provider.account(group, email=name)) for name, group in groups.items()}

            assert script_of("6") == f"tailrace login {ADDRESS}\n"
            (laptop := Terminal(home / "laptop")).home.mkdir()
            helper = laptop.log_in(url, browsers[ANA])["apiKeyHelper"]
            assert helper.endswith(f" token {url}")
            keys = {name: company.renew(company.log_in(browsers[name])).json()["key"] for name in (BOB, *OTHERS)}
            keys[ANA] = laptop.token(url)
            upstream.queue(*(costing("1.25") for _ in keys))
            assert [ask_with(gateway, key).status_code for key in keys.values()] == [200] * 60

            printed = follow("7", home)
            assert [name for name in TEAM_OF if name not in printed] == []
            lines = list(csv.DictReader((home / "statement.csv").read_text().splitlines()))
            assert {line["team"]: line["amount_usd"] for line in lines if line["line"] != "seat"} == {
                **dict.fromkeys(TEAMS, "15.00"),
                "": "75.00",
            }
            seats = company.admin.all("seats")
            assert {seat["name"]: (seat["team"], seat["budget_usd"], seat["rpm"]) for seat in seats} == {
                **{name: (team, "200", 120) for name, team in TEAM_OF.items()},
                BOB: ("payments", "500", 120),
                FAY: (None, "20", None),
            }
            assert [team["budget_usd"] for team in company.admin.all("teams")] == ["2000"] * 5
            assert (company.admin.get("budget")["budget_usd"], len(company.admin.all("people"))) == ("9000", 60)

            finance = company.sign_in(provider.account("finance", email=FAY))
            assert spending_seen_by(finance) == dict.fromkeys(TEAMS, 15)
            assert finance.submit("seats", name="more").status_code == 403
            assert [spending_seen_by(browsers[leads[team]]) for team in TEAMS] == [{team: 15} for team in TEAMS]
            assert "$1.25 of $200.00" in browsers[ANA].says("")
            assert browsers[ANA].get("usage.json").status_code == 403

            follow("8", home)
            wait_until(lambda: company.use(keys[ANA]).startswith("This login has been ended"))
            laptop.age_keys(300)
            assert (browsers[ANA].get("").status_code, laptop.run("token")[0]) == (401, 1)
            assert (company.use(keys[BOB]), spending_seen_by(finance)["payments"]) == (BOB, 15)


def spending_seen_by(browser):
    rows = csv.DictReader(browser.get("usage.csv", params={"by": "team"}).content.decode("utf-8-sig").splitlines())
    return {row["team"]: Decimal(row["cost_usd"]) for row in rows}


def test_sixty_people_get_keys_where_there_is_no_provider(home, upstream):
    with Gateway(home, upstream.url) as gateway:
        tokens = follow("without-a-provider", home).split()
        keys = {file.name: file.read_text().strip() for file in (home / "keys").iterdir()}
        company = Company(gateway, None)
        assert {name: company.use(key) for name, key in keys.items()} == {name: name for name in (*TEAM_OF, FAY)}
        seen = []
        for token in tokens:
            seats = gateway.http.get("/tailrace/admin/seats", headers={"x-api-key": token}).json()["data"]
            may_change = gateway.http.patch(f"/tailrace/admin/seats/{ANA}", json={}, headers={"x-api-key": token})
            seen.append((Counter(seat["team"] for seat in seats), may_change.status_code))
    everyone = dict.fromkeys(TEAMS, 12) | {None: 1}
    assert seen == [(everyone, 200), (everyone, 403), ({"payments": 12}, 200)]
