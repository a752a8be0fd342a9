"""Checks the settings for single sign-on, and reads the files that they name. It does not call the provider."""

from importlib import import_module

from tailrace.credentials.key_file import secret_in_file
from tailrace.credentials.keys import checked_secret
from tailrace.credentials.network import Network, read_authorities
from tailrace.gateway.server.upstreams import check_proxy_for
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.settings.sign_on import ProviderAccess
from tailrace.problems import BadInput

_NEEDED = {
    "sso_issuer": "the provider's address",
    "sso_client_id": "the id that the provider gave this application",
    "public_url": "the address to which the provider sends people back",
    "sso_groups": 'the table of who may sign in, with a line such as staff = "member"',
}


def provider_access(settings: Settings) -> ProviderAccess | None:
    if not (settings.sso_issuer or settings.sso_client_id or settings.sso_groups):
        return None
    for name, meaning in _NEEDED.items():
        if not getattr(settings, name):
            raise BadInput(f"single sign-on needs {name}: {meaning}")
    try:
        import_module("tailrace.gateway.sign_on.provider")
    except ImportError as error:
        raise BadInput("sso_issuer needs the sso extra: pip install 'tailrace[sso]'") from error
    check_proxy_for(str(settings.sso_issuer), "sso_issuer", settings.sso_proxy)
    try:
        authorities = read_authorities(settings.sso_ca_file, "sso_") if settings.sso_ca_file else ""
        return ProviderAccess(
            _client_secret(settings), settings.sso_proxy, Network(authorities=authorities).new_tls_context()
        )
    except ValueError as error:
        raise BadInput(str(error)) from error


def _client_secret(settings: Settings) -> str:
    if settings.sso_client_secret and settings.sso_client_secret_file:
        raise ValueError("sso_client_secret and sso_client_secret_file are both set; keep one")
    if settings.sso_client_secret_file:
        return secret_in_file(settings.sso_client_secret_file, "sso_client_secret_file")
    if not settings.sso_client_secret:
        raise ValueError(
            "single sign-on needs the client secret, in sso_client_secret_file or TAILRACE_SSO_CLIENT_SECRET"
        )
    return checked_secret(settings.sso_client_secret, "sso_client_secret")
