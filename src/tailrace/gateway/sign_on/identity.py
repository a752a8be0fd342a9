"""Who the provider says that someone is, read from its claims, and the ways in which it can fail to say."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec

from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.settings.sign_on import EVERYONE, group_key
from tailrace.problems import Problem

Claims = Mapping[str, Any]


class ProviderFailed(Problem):
    """The provider gave no answer that can be used. That says nothing about the person."""


class GrantRefused(Problem):
    """The provider does not accept a code or a refresh token."""


class Identity(msgspec.Struct, frozen=True):
    subject: str
    name: str | None
    name_is_trusted: bool
    groups: frozenset[str]
    groups_left_out: bool
    """Entra ID sends only a pointer for someone who is in more than 200 groups."""

    @classmethod
    def of(cls, settings: Settings, id_token: Claims, userinfo: Claims) -> Self:
        """The ID token's claims come first."""
        # An address and the word that it is verified must come from the same answer.
        naming = [claims for claims in (id_token, userinfo) if _name_in(claims, settings)]
        trusted = [claims for claims in naming if _vouches_for_name(claims, settings)]
        name = next((_name_in(claims, settings) for claims in trusted or naming), None)
        found = (_claim(claims, settings.sso_groups_claim) for claims in (id_token, userinfo))
        groups: object = next((value for value in found if value is not None), [])
        names = [group_key(one) for one in (groups if isinstance(groups, list) else [groups]) if isinstance(one, str)]
        left_out = _claim(id_token, f"_claim_names.{settings.sso_groups_claim}") is not None
        return cls((id_token or userinfo)["sub"], name, bool(trusted), frozenset(names), left_out)


def says_enough(id_token: Claims, settings: Settings) -> bool:
    """Whether userinfo could add nothing that is needed."""
    has_groups = _claim(id_token, settings.sso_groups_claim) is not None or {*settings.sso_groups} == {EVERYONE}
    return has_groups and bool(_name_in(id_token, settings)) and _vouches_for_name(id_token, settings)


def _name_in(claims: Claims, settings: Settings) -> str | None:
    return name.strip() if isinstance(name := _claim(claims, settings.sso_name_claim), str) else None


def _vouches_for_name(claims: Claims, settings: Settings) -> bool:
    # Amazon Cognito sends the word as text.
    is_verified = settings.sso_name_claim == "email" and str(claims.get("email_verified")).lower() == "true"
    return is_verified or settings.sso_trust_names


def _claim(claims: Claims, name: str) -> Any:
    """A dot leads into an object, unless the claim's own name has it."""
    outer, _, inner = name.partition(".")
    if name not in claims and inner and isinstance(claims.get(outer), dict):
        return _claim(claims[outer], inner)
    return claims.get(name)
