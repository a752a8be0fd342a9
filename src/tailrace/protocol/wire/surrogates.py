"""Rejoining surrogate pairs. A relay that counts in UTF-16 can split one character between two deltas.

Each delta then holds a lone surrogate. That is valid JSON, but msgspec refuses it and UTF-8 cannot encode it, so the
JSON readers in this package fall back for it and this module joins the text afterwards.
"""


def join_fragments(fragments: list[str]) -> str:
    """Join text, pairing up surrogates. One that stays unpaired becomes U+FFFD."""
    text = "".join(fragments)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class WholeCharacters:
    """Returns fragments with whole characters only, keeping a high surrogate back until the next fragment has come."""

    def __init__(self) -> None:
        self._high_surrogate = ""

    @property
    def is_waiting(self) -> bool:
        return bool(self._high_surrogate)

    def add(self, fragment: str) -> str:
        text, self._high_surrogate = self._high_surrogate + fragment, ""
        if text.isascii():
            return text
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._high_surrogate = text[:-1], text[-1]
        return join_fragments([text])

    def flush(self) -> str:
        unpaired, self._high_surrogate = self._high_surrogate, ""
        return join_fragments([unpaired])
