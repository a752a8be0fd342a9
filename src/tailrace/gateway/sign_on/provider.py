"""Calling an OpenID Connect provider. Authlib makes the requests and checks the claims, and joserfc the signatures."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any, NamedTuple

import httpx2
import msgspec
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import BadSignatureError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from tailrace.config.proxies import proxy_for
from tailrace.config.values import is_private_way
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.settings.sign_on import DISCOVERY_PATH, ProviderAccess
from tailrace.gateway.sign_on.identity import Claims, GrantRefused, Identity, ProviderFailed, says_enough
from tailrace.text import one_line

_SECONDS_FOR_CALL = 10
_SECONDS_CACHED = 300
_CLOCK_SKEW = 120
_USUAL_SCOPES = ("email", "profile", "offline_access")
# Neither "none" nor an algorithm with a shared secret is among these, whatever the provider offers.
_ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519"]


class _Discovery(msgspec.Struct, frozen=True):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = _USUAL_SCOPES
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Tokens(msgspec.Struct, frozen=True):
    access_token: str
    id_token: str | None = None
    refresh_token: str | None = None

    def __repr__(self) -> str:
        return "Tokens(…)"


class _Cached(NamedTuple):
    document: Any = None
    until: float = -math.inf


class Provider:
    """Its methods raise ProviderFailed, whose message holds no secret."""

    def __init__(self, settings: Settings, access: ProviderAccess, callback: str) -> None:
        self._settings, self._access, self._callback = settings, access, callback
        self._cache: dict[str, _Cached] = {}

    async def authorization_url(self, state: str, nonce: str, verifier: str) -> str:
        discovery = await self._discover()
        offered = (scope for scope in (*_USUAL_SCOPES, "groups") if scope in discovery.scopes_supported)
        scopes = " ".join(dict.fromkeys(["openid", *(self._settings.sso_scopes or offered)]))
        async with self._calling(discovery.authorization_endpoint) as client:
            return client.create_authorization_url(
                discovery.authorization_endpoint,
                state,
                verifier,
                nonce=nonce,
                scope=scopes,
                **self._settings.sso_parameters,
            )[0]

    async def redeem(self, code: str, verifier: str) -> Tokens:
        return await self._grant(grant_type="authorization_code", code=code, code_verifier=verifier)

    async def refresh(self, refresh_token: str) -> Tokens:
        return await self._grant(grant_type="refresh_token", refresh_token=refresh_token)

    async def identify(self, tokens: Tokens, *, nonce: str | None = None, subject: str | None = None) -> Identity:
        """Give the `nonce` of a sign-in, or else the `subject` whose refresh token got the tokens."""
        if not (tokens.id_token or subject):
            raise ProviderFailed("the provider sent no ID token")
        claims = await self._checked_claims(tokens.id_token, tokens.access_token, nonce) if tokens.id_token else {}
        userinfo = {} if says_enough(claims, self._settings) else await self._userinfo(tokens.access_token)
        if not (claims or userinfo):
            raise ProviderFailed("the provider sent no ID token, and has no userinfo")
        subject = subject or claims["sub"]
        if any(answer.get("sub") != subject for answer in (claims, userinfo) if answer):
            raise ProviderFailed("the provider answered about another person")
        return Identity.of(self._settings, claims, userinfo)

    async def _grant(self, **fields: Any) -> Tokens:
        """Raises GrantRefused only for the one error that is about the person, and not about the gateway."""
        discovery = await self._discover()
        methods = discovery.token_endpoint_auth_methods_supported
        method = "client_secret_basic" if "client_secret_basic" in methods else "client_secret_post"
        async with self._calling(discovery.token_endpoint, token_endpoint_auth_method=method) as client:
            try:
                return msgspec.convert(dict(await client.fetch_token(discovery.token_endpoint, **fields)), Tokens)
            except AuthlibBaseError as error:
                # Its description is left out, since some providers quote the token there.
                if error.error == "invalid_grant":
                    raise GrantRefused("the provider answered invalid_grant") from None
                advice = "; check sso_client_id and the client secret" * ("client" in str(error.error))
                raise ProviderFailed(f"the provider answered {one_line(str(error.error), 60)}{advice}") from None

    async def _checked_claims(self, id_token: str, access_token: str, nonce: str | None) -> Claims:
        discovery = await self._discover()
        options: Any = {"iss": {"essential": True, "value": discovery.issuer}, "sub": {"essential": True}}
        expected = {"nonce": nonce, "client_id": self._settings.sso_client_id, "access_token": access_token}
        try:
            try:
                token = await self._decoded(id_token, discovery.jwks_uri)
            except (InvalidKeyIdError, BadSignatureError):
                # The provider may have a new key. Only the provider hands us tokens, so no stranger can cause this.
                self._cache.pop(discovery.jwks_uri, None)
                token = await self._decoded(id_token, discovery.jwks_uri)
            CodeIDToken(token.claims, token.header, options, expected).validate(leeway=_CLOCK_SKEW)
        except JoseError as error:
            raise ProviderFailed(f"the provider's ID token is not valid: {one_line(str(error), 200)}") from None
        except (ValueError, TypeError, KeyError):
            raise ProviderFailed("the provider's ID token or its signing keys cannot be read") from None
        return token.claims

    async def _decoded(self, id_token: str, jwks_uri: str) -> jwt.Token:
        keys = KeySet.import_key_set(await self._document(jwks_uri))
        return jwt.decode(id_token, keys, registry=JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False))

    async def _userinfo(self, access_token: str) -> Claims:
        url = (await self._discover()).userinfo_endpoint
        return await self._get(url, authorization=f"Bearer {access_token}") if url else {}

    async def _discover(self) -> _Discovery:
        issuer = self._settings.sso_issuer
        try:
            found = msgspec.convert(await self._document(f"{issuer}{DISCOVERY_PATH}"), _Discovery)
        except msgspec.ValidationError as error:
            raise ProviderFailed(f"{issuer}{DISCOVERY_PATH} does not describe a provider: {error}") from None
        if found.issuer.rstrip("/") != issuer:
            raise ProviderFailed(f"sso_issuer is {issuer}, but the provider calls itself {one_line(found.issuer, 200)}")
        return found

    async def _document(self, url: str) -> Any:
        if self._cache.get(url, _Cached()).until < monotonic():
            self._cache[url] = _Cached(await self._get(url), monotonic() + _SECONDS_CACHED)
        return self._cache[url].document

    async def _get(self, url: str, **headers: str) -> dict[str, Any]:
        async with self._calling(url) as client:
            response = await client.request("GET", url, withhold_token=True, headers=headers)
            return msgspec.json.decode(response.raise_for_status().content, type=dict[str, Any])

    @asynccontextmanager
    async def _calling(self, url: str, **options: Any) -> AsyncIterator[AsyncOAuth2Client]:
        """A client remembers the last token that it got, so each call has its own."""
        shown, tls = one_line(url, 200), self._access.tls
        try:
            if not is_private_way(url):
                raise ProviderFailed(f"the provider names {shown}, which is not HTTPS")
            proxy = proxy_for(url, self._access.proxy)
            client = AsyncOAuth2Client(
                self._settings.sso_client_id,
                self._access.client_secret,
                redirect_uri=self._callback,
                code_challenge_method="S256",
                transport=httpx2.AsyncHTTPTransport(verify=tls, proxy=proxy.for_httpx2(tls) if proxy else None),
                trust_env=False,
                timeout=None,
                **options,
            )
            async with asyncio.timeout(_SECONDS_FOR_CALL), client:
                yield client
        except TimeoutError:
            raise ProviderFailed(f"{shown} did not answer within {_SECONDS_FOR_CALL} s") from None
        except httpx2.HTTPStatusError as error:
            raise ProviderFailed(f"{shown} answered with HTTP {error.response.status_code}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            # Only the first two kinds can never quote a header.
            is_plain = isinstance(error, httpx2.ConnectError | httpx2.ProxyError)
            reason = one_line(str(error), 200) if is_plain else type(error).__name__
            raise ProviderFailed(f"{shown} cannot be reached: {reason}") from None
        except (ValueError, TypeError):
            raise ProviderFailed(f"{shown} did not answer with the JSON that OpenID Connect asks for") from None
