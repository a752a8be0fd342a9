"""The certificate with which the gateway serves HTTPS."""

import ssl
from pathlib import Path

from tailrace.gateway.settings.schema import Settings
from tailrace.problems import BadInput


def load_certificate(settings: Settings) -> ssl.SSLContext | None:
    """Read `tls_cert` and `tls_key`. Returns None if the gateway is to serve plain HTTP. Raises BadInput."""
    if not settings.tls_cert:
        if settings.tls_key:
            raise BadInput("tls_key is set without tls_cert; set both to serve HTTPS")
        return None
    cert, key = settings.tls_cert, settings.tls_key or settings.tls_cert
    # OpenSSL's errors do not say which file they are about.
    if b"CERTIFICATE-----" not in _contents("tls_cert", cert):
        raise BadInput(f"tls_cert: {cert} holds no certificate in PEM format")
    if b"PRIVATE KEY-----" not in _contents("tls_key", key):
        raise BadInput(f"tls_key: {key} holds no private key in PEM format; set tls_key to the file that does")

    def refuse_to_prompt() -> str:
        raise BadInput(f"tls_key: {key} has a passphrase; `openssl pkey -in {key.name}` prints the key without it")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(cert, key, refuse_to_prompt)
    except OSError as error:
        reason = getattr(error, "reason", None) or "a file is damaged"
        if reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise BadInput(f"tls_key: {key} is not the key of the first certificate in {cert}") from error
        raise BadInput(f"tls_cert: {cert} and its key cannot be used: {reason.lower().replace('_', ' ')}") from error
    return context


def _contents(setting: str, file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise BadInput(f"{setting}: {file}: {error.strerror}") from error
