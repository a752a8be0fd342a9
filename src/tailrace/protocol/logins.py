"""What `tailrace login` and a gateway say to each other."""

from typing import Annotated

import msgspec

LOGIN_PATH = "/tailrace/v1/login"
LOGIN_KEY_PATH = "/tailrace/v1/login/key"

_Secret = Annotated[str, msgspec.Meta(pattern=r"\A\w{1,200}\Z")]


class StartedLogin(msgspec.Struct, frozen=True):
    secret: _Secret
    """It gets keys once a person has confirmed the code."""
    code: str
    confirm_at: str
    expires_in: float


class LoginKey(msgspec.Struct, frozen=True):
    key: _Secret
    expires_in: float
    seat: str
