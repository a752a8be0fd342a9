"""Reads the body that creates a batch. Each of its requests passes the rules that a single request would."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.gateway.accounts.limits.refusals import Refusal, refusal_of_models
from tailrace.gateway.accounts.seats import Seat
from tailrace.gateway.batches.estimate import RequestSize
from tailrace.gateway.http.json_values import check_values
from tailrace.gateway.objects.ids import Reference, named_in
from tailrace.gateway.settings.models import ModelAliases
from tailrace.platforms.call import MESSAGES, Call
from tailrace.platforms.selection import able_among
from tailrace.platforms.upstream import Upstream
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.attribution import end_user_in
from tailrace.protocol.request.body import RequestBody, top_level_of
from tailrace.protocol.request.named_models import advisor_models, fallback_models
from tailrace.protocol.request.void_thinking import without_void_thinking
from tailrace.protocol.wire.raw_json import object_of, places_of_items, places_of_members, with_member
from tailrace.protocol.wire.sse import BOM

_MOST_VALUES = 5_000_000
_MOST_REQUESTS = 100_000
_MOST_MODELS = 100


class _Request(NamedTuple):
    number: int
    entry: bytes
    sent: RequestBody
    body: RequestBody
    """Without void thinking, and with its aliases resolved."""


class Layout(NamedTuple):
    places: list[tuple[int, int]]
    """Where each request begins and ends in the body, after any byte order mark."""
    other_fields: bytes
    """The rest of the body, as an object."""


def layout_of(data: bytes) -> Layout:
    """This parses the whole body in one step. It raises what the caller gets."""
    check_values(data, _MOST_VALUES)
    members = top_level_of(data := data.removeprefix(BOM))
    start, _ = places_of_members(data, members).get("requests", (0, 0))
    array = memoryview(members.pop("requests", b""))
    places = places_of_items(array) if bytes(array[:1]) == b"[" else []
    if not 0 < len(places) <= _MOST_REQUESTS:
        raise APIError.new(400, f"requests: Input should be a list of 1 to {_MOST_REQUESTS:,} requests")
    return Layout([(start + first, start + last) for first, last in places], object_of(members))


class BatchBody:
    """Its methods take a while over a large batch, so call them off the event loop. They raise what the caller gets."""

    def __init__(self, data: bytes, layout: Layout, call: Call, seat: Seat, aliases: ModelAliases) -> None:
        self._data, self._call = data.removeprefix(BOM), replace(call, path=MESSAGES)
        self._seat, self._aliases = seat, aliases
        self._places, self._other_fields = layout
        self.requested_models: set[str] = set()
        self.end_users: set[str | None] = set()
        self.models: dict[str, None] = {}
        """Every model that may be used, with the first request's own first."""
        self.sizes: Counter[RequestSize] = Counter()
        self.named: set[Reference] = set()
        self.unable: dict[str, APIError] = {}
        """For each upstream that cannot take one of the requests, the reason."""
        self._is_changed = False

    def __len__(self) -> int:
        return len(self._places)

    def check(self, upstreams: Collection[Upstream]) -> None:
        """Check each request, and note what it asks for."""
        for number, _, sent, body in self._requests():
            models = (body.model, *fallback_models(body), *advisor_models(body))
            with _about_request(number):
                if refusal := refusal_of_models(self._seat, models, sent.model):
                    raise refusal
                self.named |= named_in(body)
            self.requested_models.add(sent.model)
            self.end_users.add(end_user_in(sent))
            self.models |= dict.fromkeys(models)
            if len(self.models) > _MOST_MODELS:
                raise APIError.new(400, f"requests: A batch may name at most {_MOST_MODELS} different models")
            self.sizes.update(RequestSize.of(body, models))
            self._is_changed |= body is not sent
            for upstream in upstreams:
                if upstream.name not in self.unable:
                    self._check_upstream(upstream, number, body)

    def for_upstream(self, upstream: Upstream) -> list[bytes]:
        """Return the body to send, in parts. It is the caller's own, byte for byte, unless a request has to change."""
        if not (self._is_changed or upstream.models or upstream.drop_betas):
            return [self._data]
        parts = [b'{"requests":[']
        for number, entry, _, body in self._requests():
            params = upstream.prepare(self._call, body).body or b""
            parts += b"," * bool(number), with_member(entry, "params", lambda _: params)  # noqa: B023
        others = self._other_fields[1:]
        return [*parts, b"]" if others == b"}" else b"],", others]

    def _requests(self) -> Iterator[_Request]:
        """Each is parsed when its turn comes, since all of them together would take several times the body's memory."""
        for number, (start, end) in enumerate(self._places):
            entry = self._data[start:end]
            with _about_request(number):
                if not (params := top_level_of(entry).get("params")):
                    raise APIError.new(400, "params: Field required")
                sent = RequestBody(bytes(params))
                body = self._aliases.apply(self._seat.name, without_void_thinking(sent))
            yield _Request(number, entry, sent, body)

    def _check_upstream(self, upstream: Upstream, number: int, body: RequestBody) -> None:
        try:
            able_among([upstream], self._call, body, stateful=False)
        except APIError as error:
            self.unable[upstream.name] = _placed(error, number)


@contextmanager
def _about_request(number: int) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise _placed(error, number) from None
    except Refusal as refusal:
        raise Refusal(_placed(refusal.error, number), refusal.headers) from None


def _placed(error: APIError, number: int) -> APIError:
    placed = APIError.new(error.status, f"requests.{number}: {error.message}")
    return placed.with_code(error.code) if error.code else placed
