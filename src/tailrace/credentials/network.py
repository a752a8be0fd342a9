"""The way to one upstream, and to the service that issues its credentials: the proxy, and whom TLS trusts."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tailrace.config.proxies import ProxyURL, proxy_for
from tailrace.config.upstream import UpstreamSettings


@dataclass(frozen=True)
class Network:
    proxy: ProxyURL | None = None
    """The proxy for the upstream itself."""
    own_proxy: ProxyURL | None = None
    """The upstream's `proxy` field, which overrules the variables."""
    authorities: str | bytes = field(default="", repr=False)
    """What `ca_file` held, as PEM text or DER bytes."""

    @classmethod
    def of(cls, settings: UpstreamSettings, base_url: str, where: str) -> Self:
        """Raises ValueError. `where` is the prefix of a field's name."""
        authorities = read_authorities(settings.ca_file, where) if settings.ca_file else ""
        return cls(proxy_for(base_url, settings.proxy), settings.proxy, authorities)

    def proxy_for_credentials(self, url: str) -> ProxyURL | None:
        """Only a machine's own metadata service gives credentials over plain HTTP, and no proxy can reach that."""
        return proxy_for(url, self.own_proxy) if url.lower().startswith("https:") else None

    def new_tls_context(self) -> ssl.SSLContext:
        """It trusts `ca_file` as well as the system's authorities."""
        context = ssl.create_default_context()
        if self.authorities:
            context.load_verify_locations(cadata=self.authorities)
            # Companies often hand out the authority that signs, and not its root.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    def tls_context_for_credentials(self, clouds_bundle: str | None = None) -> ssl.SSLContext:
        """It also trusts the bundle that the cloud's library would have used."""
        context = self.new_tls_context()
        if bundle := clouds_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
            context.load_verify_locations(*((None, bundle) if Path(bundle).is_dir() else (bundle,)))
        return context


def read_authorities(file: Path, where: str) -> str | bytes:
    try:
        data = file.read_bytes()
        # `ssl` takes PEM only as ASCII, and a bundle's comments need not be.
        authorities = data.decode("ascii", "ignore") if b"-----BEGIN" in data else data
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=authorities)
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{where}ca_file: {file} holds no whole certificate in PEM or DER format") from None
    except OSError as error:
        raise ValueError(f"{where}ca_file: {file}: {error.strerror}") from None
    return authorities
