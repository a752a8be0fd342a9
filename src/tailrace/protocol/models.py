"""What a model's name says about it."""

import re

_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)", re.ASCII | re.IGNORECASE)
_LAST_WITH_PREFILL = (4, 5)


def takes_prefill(model: str) -> bool | None:
    """Whether the model continues a final assistant message. None if the name does not say."""
    if version := _VERSION.search(model):
        return (int(version[1]), int(version[2] or 0)) <= _LAST_WITH_PREFILL
    return False if "claude-mythos" in model.lower() else None
