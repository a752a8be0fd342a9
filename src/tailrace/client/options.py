"""The options that the clients and the transports share."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import iscoroutinefunction
from os import PathLike
from typing import Any, Literal, TypedDict, Unpack

import httpx2

from tailrace.billing.metering.attempt import Attempt
from tailrace.config.values import read_repeatable_tools
from tailrace.protocol.gateway_headers import TAGS
from tailrace.protocol.request.attribution import Attribution, attribution_in, read_end_user, read_tags
from tailrace.recovery.policy import Mode, Policy
from tailrace.recovery.shared.threads import Threads
from tailrace.user_input import closest_name

ModeName = Literal["auto", "off", "safe", "continue", "atomic"]


class RecoveryOptions(TypedDict, total=False):
    recovery: ModeName | None
    max_retries: int
    retry_delay: float
    max_retry_wait: float
    max_hold: float
    progress_timeout: float
    server_timeout: float
    continue_prompt: str
    prefill_models: Sequence[str]
    void_thinking: bool
    repeatable_tools: Sequence[str]
    resumable: bool | None
    resume_timeout: float
    silence_timeout: float
    on_attempt: Callable[[Attempt], object] | None


class UpstreamOptions(TypedDict, total=False):
    """The options of one upstream, beside `api_key` and `base_url`. All but `credentials` are gateway settings too."""

    platform: str
    name: str
    region: str
    geo: str
    project: str
    workspace_id: str
    resource: str
    credentials: object
    api_key_env: str
    api_key_file: str | PathLike[str]
    profile: str
    access_key_env: str
    secret_key_env: str
    session_token_env: str
    credentials_file: str | PathLike[str]
    models: Mapping[str, str]
    only_models: Sequence[str]
    lacks: Sequence[str]
    drop_betas: Mapping[str, Sequence[str]] | Sequence[str]
    headers: Mapping[str, str]
    proxy: str
    ca_file: str | PathLike[str]
    regional_prices: bool
    price_multiplier: float | str


class ClientOptions(RecoveryOptions, UpstreamOptions, total=False):
    upstreams: Sequence[Mapping[str, Any]]
    rewind: bool
    end_user: str | int
    tags: Mapping[str, str | int]


class Options:
    """The checked options of a client or a transport. A bad one raises a TypeError or ValueError that names it."""

    clock: Callable[[], float] = staticmethod(time.monotonic)

    def __init__(self, **given: Unpack[RecoveryOptions]) -> None:
        if unknown := given.keys() - RecoveryOptions.__optional_keys__:
            raise TypeError(f"there is no option named {min(unknown)!r}{_hint_for(min(unknown))}")
        mode, models = given.get("recovery"), given.get("prefill_models", ())
        self.mode = None if mode is None else read_mode(mode)
        """None if the caller left it to the default, or to a gateway."""
        self.on_attempt = given.get("on_attempt")
        if self.on_attempt is not None and (not callable(self.on_attempt) or iscoroutinefunction(self.on_attempt)):
            raise TypeError("on_attempt must be a plain function; it is not awaited")
        self.resumable = read_flag("resumable", given.get("resumable"))
        self.resume_timeout = _amount("resume_timeout", given.get("resume_timeout", 60))
        self.silence_timeout = _above_zero("silence_timeout", given.get("silence_timeout", 45))
        self.retry_delay = _amount("retry_delay", given.get("retry_delay", Policy.retry_delay))
        self.threads = Threads()
        """Shared by the calls that have these options, so that a later turn knows of its thread's server tools."""
        self._policy = Policy(
            max_attempts=int(min(_amount("max_retries", given.get("max_retries", Policy.max_attempts - 1)), 1000)) + 1,
            retry_delay=self.retry_delay,
            # These differ from the gateway's defaults, since here no other client is waiting that might give up.
            max_retry_wait=_amount("max_retry_wait", given.get("max_retry_wait", 60)),
            max_hold=_amount("max_hold", given.get("max_hold", math.inf)),
            progress_timeout=_amount("progress_timeout", given.get("progress_timeout", Policy.progress_timeout)),
            server_timeout=_above_zero("server_timeout", given.get("server_timeout", Policy.server_timeout)),
            continue_prompt=given.get("continue_prompt", Policy.continue_prompt),
            prefill_models=(models,) if isinstance(models, str) else tuple(models),
            void_thinking=read_flag("void_thinking", given.get("void_thinking")) is not False,
            repeatable_tools=_repeatable_tools(given.get("repeatable_tools")),
        )

    @property
    def longest_silence(self) -> float:
        return max(self._policy.progress_timeout, self._policy.server_timeout)

    def policy(self, mode: Mode | None, *, rewind: bool) -> Policy:
        return replace(self._policy, mode=mode or Policy.mode, rewind=rewind)


def read_mode(name: object) -> Mode:
    try:
        return Mode.read(name)
    except ValueError as error:
        raise ValueError(f"the recovery mode is {name!r}; {error}") from None


def read_flag(name: str, value: object) -> bool | None:
    if not isinstance(value, bool | None):
        raise ValueError(f"{name} is {value!r}; expected True or False")
    return value


def _repeatable_tools(given: object) -> tuple[str, ...]:
    try:
        return Policy.repeatable_tools if given is None else read_repeatable_tools(given)
    except ValueError as error:
        raise ValueError(f"repeatable_tools: {error}") from None


def _hint_for(name: str) -> str:
    similar = closest_name(name, ClientOptions.__optional_keys__)
    return f"; did you mean {similar}?" if similar and similar != name else ""


def _amount(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise ValueError(f"{name} is {value!r}; expected a number, 0 or more")
    return value


def _above_zero(name: str, value: float) -> float:
    if not _amount(name, value):
        raise ValueError(f"{name} is 0; expected more")
    return value


def attribute(headers: httpx2.Headers, end_user: object, tags: object) -> None:
    """Put an end user and tags in the headers. The tags are added to those that are there."""
    if end_user is None and tags is None:
        return
    try:
        named = Attribution(None if end_user is None else read_end_user(end_user), read_tags(tags or {}))
    except ValueError as error:
        raise ValueError(f"end_user or tags: {error}") from None
    headers.update(named.over(attribution_in((), headers.get_list(TAGS))).headers())
