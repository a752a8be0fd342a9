"""What a key's requests get by default, and what they may not ask for."""

from enum import StrEnum

import msgspec

from tailrace.protocol.message.api_error import APIError
from tailrace.recovery.policy import Mode


class Resumable(StrEnum):
    """When a key's streams are resumable."""

    ON_REQUEST = "on-request"
    BY_DEFAULT = "by-default"
    ALWAYS = "always"
    NEVER = "never"


class KeyRules(msgspec.Struct, frozen=True):
    """A key's defaults and restrictions. Making one whose rules contradict each other raises ValueError."""

    recovery: Mode | None = None
    forbidden_recovery: tuple[Mode, ...] = ()
    resumable: Resumable = Resumable.ON_REQUEST
    void_thinking: bool | None = None
    """None leaves this to the gateway's setting, as it does for `decline_threads`."""
    user_turn: bool | None = None
    """Whether text may be continued by a user turn. None allows it unless `continue` is forbidden."""
    decline_threads: bool | None = None

    def __post_init__(self) -> None:
        if self.recovery in self.forbidden_recovery:
            raise ValueError(f"{self.recovery} cannot be both the key's recovery mode and forbidden to it")
        if set(self.forbidden_recovery) == set(Mode):
            raise ValueError("a key must be allowed at least one recovery mode")

    @property
    def allows_user_turn(self) -> bool:
        return Mode.CONTINUE not in self.forbidden_recovery if self.user_turn is None else self.user_turn

    @property
    def forbids_auto_implicitly(self) -> bool:
        """Whether the key was set up to force another mode, perhaps before `auto` existed.

        That is so if it forbids `safe`, whose every step `auto` takes too, or leaves only one mode besides `auto`.
        """
        others = {*Mode} - {Mode.AUTO, *self.forbidden_recovery}
        forces_another = len(others) == 1 or (len(others) > 1 and Mode.SAFE not in others)
        return forces_another and Mode.AUTO not in (self.recovery, *self.forbidden_recovery)

    def allows(self, mode: Mode) -> bool:
        if not self.forbidden_recovery:
            return True
        return mode not in self.forbidden_recovery and not (mode is Mode.AUTO and self.forbids_auto_implicitly)

    def mode(self, asked_for: Mode | None, gateway_default: Mode) -> Mode:
        if asked_for and not self.allows(asked_for):
            raise APIError.new(403, f"This key may not use tailrace-recovery: {asked_for}.")
        preferred = asked_for or self.recovery or gateway_default
        return preferred if self.allows(preferred) else next(filter(self.allows, (Mode.SAFE, *Mode)))

    def is_resumable(self, asked_for: bool | None) -> bool:
        default = self.resumable in (Resumable.BY_DEFAULT, Resumable.ALWAYS)
        if asked_for is (not default) and self.resumable in (Resumable.ALWAYS, Resumable.NEVER):
            raise APIError.new(403, f"This key may not use tailrace-resumable: {str(asked_for).lower()}.")
        return default if asked_for is None else asked_for
