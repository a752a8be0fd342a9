"""The flag that sets each field of an operator's action."""

_OTHER_NAMES = {"expires_at": "expires", "forbidden_recovery": "forbid-recovery"}


def flag_of(field: str) -> str:
    return "--" + _OTHER_NAMES.get(field, field.removesuffix("_usd").replace("_", "-"))
