"""Encrypting what the gateway must read again: refresh tokens, and the cookie of a sign-in that is under way."""

import hmac
from base64 import urlsafe_b64encode

from cryptography.fernet import Fernet, InvalidToken, MultiFernet


class Seal:
    """The first secret encrypts, and any of them decrypts. What is sealed for one purpose opens for no other."""

    def __init__(self, secrets: list[str], purpose: str) -> None:
        keys = (hmac.digest(secret.encode(), f"tailrace {purpose}".encode(), "sha256") for secret in secrets)
        self._fernet = MultiFernet([Fernet(urlsafe_b64encode(key)) for key in keys])

    def close(self, text: str) -> str:
        # A cookie with "=" in it would be put in quotes.
        return self._fernet.encrypt(text.encode()).decode().rstrip("=")

    def open(self, sealed: str, most_seconds: int | None = None) -> str | None:
        try:
            return self._fernet.decrypt(sealed + "=" * (-len(sealed) % 4), most_seconds).decode()
        except (InvalidToken, ValueError):
            return None
