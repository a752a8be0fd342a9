"""The settings of single sign-on, and the way to the provider."""

import sys

import pytest
import trustme

from tailrace.gateway.server.sign_on import provider_access
from tailrace.gateway.settings.load import load_settings
from tailrace.gateway.settings.sign_on import GroupRule
from tailrace.problems import BadInput
from tests.support.gateway.console import Visitor, text_of
from tests.support.gateway.provider import running_provider
from tests.support.gateway.sign_on import running_company
from tests.support.outside.forward_proxy import PASSWORD, Tinyproxy
from tests.support.sockets import refusing_port

USUAL = {
    "public_url": '"https://claude.example.com"',
    "sso_issuer": '"https://id.example.com"',
    "sso_client_id": '"tailrace"',
    "sso_client_secret": '"dummy"',
    "sso_groups": '{ staff = "member" }',
}


@pytest.fixture
def read(tmp_path):
    def read(**changes):
        lines = (f"{name} = {value}" for name, value in (USUAL | changes).items() if value)
        (tmp_path / "tailrace.toml").write_text("\n".join(lines), encoding="utf-8")
        provider_access(settings := load_settings(tmp_path / "tailrace.toml"))
        return settings

    return read


def test_values_are_read_as_people_write_them(read):
    settings = read(
        sso_issuer='" https://id.example.com/v1/.well-known/openid-configuration "',
        sso_client_id="170823",
        sso_groups='{ " /Eng/Leads" = { role = "Team Lead", team = " Payments " }, "example.com" = {}, Ops = "ADMIN" }',
    )
    assert (settings.sso_issuer, settings.sso_client_id) == ("https://id.example.com/v1", "170823")
    assert settings.sso_groups == {
        "eng/leads": GroupRule("team-lead", "Payments"),
        "example.com": GroupRule(),
        "ops": GroupRule("admin"),
    }


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        *(({name: None}, f"single sign-on needs {name}") for name in USUAL if name != "sso_client_secret"),
        ({"sso_client_secret": None}, "needs the client secret"),
        ({"sso_client_secret_file": '"secret"'}, "are both set; keep one"),
        ({"sso_client_secret": None, "sso_client_secret_file": '"secret"'}, "sso_client_secret_file: .*No such file"),
        ({"sso_issuer": '"http://id.example.com"'}, "sso_issuer: expected a URL that starts with https://"),
        ({"sso_groups": '{ ops = "admn" }'}, "sso_groups: ops: admn is not a role; did you mean admin?"),
        ({"sso_groups": '{ ops = "team-lead" }'}, "a team lead needs a team"),
        ({"sso_groups": '{ example.com = "member" }'}, "put a name that has a dot in quotes"),
        ({"sso_groups": "{ ops = {}, OPS = {} }"}, "comes twice"),
        ({"sso_groups": '{ "eng-*" = {} }'}, "cannot be a pattern"),
        ({"sso_groups": '["ops"]'}, "expected a table"),
        ({"sso_groups": '{ ops = {}, sso_name_claim = "upn" }'}, "belongs above the first line in brackets"),
        ({"sso_parameters": '{ state = "x" }'}, "the gateway sets state itself"),
        ({"sso_storage_key": '"short"'}, "sso_storage_key: .*32"),
        ({"sso_ca_file": '"tailrace.toml"'}, "sso_ca_file: .* holds no whole certificate"),
        ({"sso_proxy": '"socks5://127.0.0.1:1"'}, "cannot use SOCKS"),
    ],
)
def test_a_mistake_is_named(read, changes, words):
    with pytest.raises(BadInput, match=words):
        read(**changes)


def test_a_missing_extra_is_named_and_the_demo_needs_none(read, monkeypatch):
    settings = read()
    monkeypatch.delitem(sys.modules, "tailrace.gateway.sign_on.provider")
    monkeypatch.setitem(sys.modules, "authlib.common.errors", None)
    with pytest.raises(BadInput, match=r"needs the sso extra: pip install 'tailrace\[sso\]'"):
        read()
    assert provider_access(settings.for_demo()) is None


def test_without_sign_on_the_console_shows_none(gateway):
    visitor = Visitor(gateway.url)
    assert "sign-on" not in visitor.get("").text
    assert [visitor.get(path).status_code for path in ("sign-on", "callback?state=1&code=1")] == [404, 404]


def test_behind_https_the_cookies_are_secure_whatever_the_proxy_forwards(company, provider):
    public = "https://127.0.0.1/ai"
    with company.reloaded(public_url=public):
        assert f'href="{public}/console/sign-on' in Visitor(company.gateway.url).get("").text
        begun = company.gateway.http.get("/console/sign-on")
        callback = provider.authorize(begun.headers["location"], provider.account("staff"))
        cookie = begun.headers["set-cookie"]
        finished = company.gateway.http.get(callback.removeprefix(public), headers={"cookie": cookie.partition(";")[0]})
    assert (cookie.startswith("__Host-"), finished.status_code) == (True, 303)
    for one in (cookie, *finished.headers.get_list("set-cookie")):
        assert {"Secure", "HttpOnly", "SameSite=Lax"} <= {*one.split("; ")}


def test_the_provider_is_reached_through_the_proxy_and_with_a_private_authority(tmp_path, upstream):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "authority.pem")
    trusting = 'sso_ca_file = "authority.pem"'
    with (
        running_provider(authority) as provider,
        Tinyproxy(tmp_path) as proxy,
        running_company(tmp_path, upstream.url, provider, variables={"HTTPS_PROXY": proxy.url}) as company,
        refusing_port() as port,
    ):
        assert "CERTIFICATE_VERIFY_FAILED" in text_of(Visitor(company.gateway.url).get("sign-on"))
        with company.reloaded(trusting):
            company.sign_in(provider.account("staff"))
        assert proxy.requests_for(provider.url) == ["CONNECT"] * 4
        with company.reloaded(f'{trusting}\nsso_proxy = "none"'):
            company.sign_in(provider.account("staff"))
        with company.reloaded(f'{trusting}\nsso_proxy = "http://robot:{PASSWORD}@127.0.0.1:{port}"'):
            said = text_of(Visitor(company.gateway.url).get("sign-on"))
        assert (len(proxy.requests_for(provider.url)), "cannot be reached" in said, PASSWORD in said) == (
            4,
            True,
            False,
        )
