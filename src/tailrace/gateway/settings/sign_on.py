"""The values of the settings for single sign-on, and what a node reads from the files that they name."""

import ssl
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from tailrace.config.proxies import ProxyURL
from tailrace.config.values import BaseURL, is_private_way
from tailrace.text import one_line
from tailrace.user_input import advice_on, folded

DISCOVERY_PATH = "/.well-known/openid-configuration"
EVERYONE = "*"
ROLES = ("admin", "viewer", "team-lead", "member")
"""A person who is given several has the first."""

_OUR_PARAMETERS = {
    *("client_id", "code_challenge", "code_challenge_method", "code_verifier", "nonce", "redirect_uri"),
    *("response_mode", "response_type", "scope", "state", "uri", "url"),
}


class IssuerURL(str):
    """A provider's address, with no final slash."""

    @classmethod
    def read(cls, value: Any) -> Self:
        text = str(value).strip().rstrip("/").removesuffix(DISCOVERY_PATH)
        BaseURL.read(text)
        if not is_private_way(text):
            raise ValueError("expected a URL that starts with https://")
        return cls(text.rstrip("/"))


class GroupRule(msgspec.Struct, frozen=True):
    """What the members of one of the provider's groups get."""

    role: str = "member"
    team: str | None = None


@dataclass(frozen=True)
class ProviderAccess:
    client_secret: str = field(repr=False)
    proxy: ProxyURL | None
    """The `sso_proxy` setting, which overrules the variables."""
    tls: ssl.SSLContext


def group_key(name: str) -> str:
    """The form in which groups are compared. Keycloak puts a slash before a group's name."""
    return name.strip().removeprefix("/").lower()


def read_groups(written: Any) -> dict[str, GroupRule]:
    if not isinstance(written, dict):
        raise ValueError('expected a table in the settings file, with a line such as payments = { team = "payments" }')
    rules: dict[str, GroupRule] = {}
    for name, value in written.items():
        try:
            if (key := group_key(name)) in rules or not key:
                raise ValueError("it is empty or comes twice, and letter case does not matter")
            if EVERYONE in key != EVERYONE:
                raise ValueError(f'a name cannot be a pattern; "{EVERYONE}" alone stands for everyone')
            rules[key] = _rule_in({"role": value} if isinstance(value, str) else value)
        except ValueError as error:
            raise ValueError(f"{one_line(name, 200)}: {error}") from None
    return rules


def read_parameters(written: Any) -> dict[str, str]:
    if not isinstance(written, dict) or not all(isinstance(value, str | int) for value in written.values()):
        raise ValueError('expected a table in the settings file, such as { prompt = "consent" }')
    if ours := sorted(written.keys() & _OUR_PARAMETERS):
        raise ValueError(f"the gateway sets {ours[0]} itself{'; use sso_scopes' * (ours[0] == 'scope')}")
    return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in written.items()}


def _rule_in(written: Any) -> GroupRule:
    if not isinstance(written, dict):
        raise ValueError('expected a role, or a table such as { role = "team-lead", team = "payments" }')
    for name, value in written.items():
        if name not in GroupRule.__struct_fields__:
            raise ValueError(f"{one_line(name, 100)} is neither role nor team; put a name that has a dot in quotes")
        if not (isinstance(value, str) and value.strip()):
            raise ValueError(f"expected the name of one {name}")
    role = "-".join(folded(written.get("role", "member")).replace("_", " ").split())
    if role not in ROLES:
        raise ValueError(f"{one_line(role, 100)} is not a role; {advice_on(role[:100], ROLES, 'roles')}")
    if role == "team-lead" and "team" not in written:
        raise ValueError('a team lead needs a team, as in { role = "team-lead", team = "payments" }')
    return GroupRule(role, written.get("team", "").strip() or None)
