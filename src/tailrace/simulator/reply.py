"""The response that a test tells the simulator to send."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Literal, cast, get_args

from tailrace.protocol.wire.strict_json import dumps
from tailrace.recordings.recording import Recording, recording_in
from tailrace.recordings.saved_stream import SavedResponse, read_saved_response
from tailrace.simulator.faults import BEFORE_HEADERS, InjectedFault, parse_faults

Continuation = Literal[
    "exact", "repeat", "restart", "rephrase", "as_asked", "preamble", "apology", "quoted", "only_repeat", "refuse"
]


def read_continuation(text: str) -> Continuation:
    if text.lower() not in get_args(Continuation):
        raise ValueError(f"{text!r} is not a continuation; choose one of {', '.join(get_args(Continuation))}")
    return cast(Continuation, text.lower())


@dataclass(frozen=True, kw_only=True)
class Reply:
    """One response. Without text, thinking or tool calls, the request decides what is in it."""

    text: str | None = None
    thinking: str | None = None
    note: str | None = None
    """The text of a second thinking block, which directly follows the first and has its own signature."""
    search: str | None = None
    """The query of a web search, which the simulator runs as a server tool before the text."""
    search_results: Sequence[tuple[str, str]] | None = None
    """The title and URL of each page that the search finds. The default is one made-up page."""
    search_error: str | None = None
    """The error code with which the search fails, such as `unavailable`."""
    file: str | None = None
    """The name of a file, which code in a container writes before the text."""
    cited: bool = False
    """Whether the text cites the first page that a search finds."""
    tool_calls: Sequence[tuple[str, Mapping[str, Any]]] = ()
    """Each is a tool's name and its input."""
    use_tools: bool = False
    """Whether the default answer calls the tools that the question names, or else searches if it may."""
    replay: str | PathLike[str] | None = None
    """A captured stream to send in place of an answer."""
    body: bytes | None = None
    """Bytes to send exactly as they are, in place of an answer."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    fault: str = ""
    pace: float = 0
    """Events per second. At 0 nothing waits."""
    continuation: Continuation = "as_asked"
    """How the text continues when the request holds its beginning, followed by a user turn."""
    speed: float = 1
    """The speed at which a gateway's capture is replayed, where 1 is real time. At 0 nothing waits."""

    def __post_init__(self) -> None:
        if not self.pace >= 0:
            raise ValueError("pace is a number of events per second, or 0 for no waiting")
        if not self.speed >= 0:
            raise ValueError("speed is a factor such as 1 or 10, or 0 for no waiting")
        if self.search_results is not None and self.search_error is not None:
            raise ValueError("give search_results or search_error, and not both")
        for page in self.search_results or ():
            if not (isinstance(page, tuple | list) and [type(part) for part in page] == [str, str]):
                raise ValueError(f"each of search_results must be a (title, url) pair, and {page!r} is not")
        if sum((self.has_answer, self.replay is not None, self.body is not None)) > 1:
            raise ValueError("give one of these: an answer (text, thinking, tool_calls), replay or body")
        object.__setattr__(self, "continuation", read_continuation(str(self.continuation)))
        if not 200 <= self.status <= 599:
            raise ValueError("status is an HTTP status from 200 to 599")
        try:
            dumps([dict(tool_input) for _, tool_input in self.tool_calls])
        except (TypeError, ValueError) as error:
            raise ValueError(f"a tool's input must be JSON, in a (name, input) pair: {error}") from error
        # Read now, so that a mistake is raised where it was made and not in the server's thread.
        _ = self.faults, self.replayed
        if self.recording and any(fault.kind not in BEFORE_HEADERS for fault in self.faults):
            raise ValueError(f"a gateway's capture has its own fault, and takes only {', '.join(BEFORE_HEADERS)}")

    @property
    def scripted(self) -> bool:
        return self.text is not None or self.thinking is not None or bool(self.tool_calls)

    @property
    def has_answer(self) -> bool:
        """True if any part of the answer is given."""
        parts = self.note, self.search, self.search_results, self.search_error, self.file
        return self.scripted or self.cited or self.use_tools or any(part is not None for part in parts)

    @property
    def is_verbatim(self) -> bool:
        """True if the response does not depend on the request."""
        return self.body is not None or self.replay is not None or self.status != 200

    @property
    def sent_status(self) -> int:
        """A replayed response that was saved with its headers keeps its own status."""
        return (self.replayed and self.replayed.status) or self.status

    @cached_property
    def faults(self) -> list[InjectedFault]:
        return parse_faults(self.fault)

    @cached_property
    def recording(self) -> Recording | None:
        return recording_in(self._replay_bytes)

    @cached_property
    def replayed(self) -> SavedResponse | None:
        if self.replay is None:
            return None
        if self.recording:
            return SavedResponse(self.recording.body, self.recording.status)
        response = read_saved_response(self._replay_bytes)
        if not (response.body or response.status):
            raise ValueError(f"{self.replay} is empty")
        return response

    @cached_property
    def _replay_bytes(self) -> bytes:
        return b"" if self.replay is None else Path(self.replay).read_bytes()
