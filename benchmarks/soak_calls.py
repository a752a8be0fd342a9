"""The soak's calls: what each one asks for, how its reader behaves, and what it must then have been given."""

import asyncio
import json
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

import tailrace
from tests.support.gateway.process import MODES, QUESTION, VERSION
from tests.support.gateway.resumable import path_of

IDLE_TIMEOUT, CALLER_TIMEOUT = 5, 6
# Only the first takes a prefill.
MODELS = ["claude-haiku-4-5", "claude-sonnet-5"]
LENGTHS = [1, 5, 20, 40, 80]
FAULTS = [
    *["[cut]"] * 4,
    "[cut] [continuation:repeat]",
    "[cut] [continuation:restart]",
    *(f"[fault:{kind}@{{at}}]" for kind in ("reset", "close", "error", "stall=0.7", "stall")),
    *(f"[fault:{kind}]" for kind in ("http=529", "http=400", "hangup", "wait=0.7", "gzip", "chunks=61")),
]
READERS = {"whole": 600, "leaves": 150, "reconnects": 150, "cancels": 80, "slow": 10, "stuck": 10}
NEED_RESUMABLE, NEED_BULK = ("reconnects", "cancels"), ("slow", "stuck")
MUST_COMPLETE = ("whole", "timed", "reconnects", "slow")


@dataclass
class Call:
    reader: str
    seat: str
    shape: tuple[str, bool]
    """The marker that chooses the answer, and whether it has thinking."""
    fault: str
    stream: bool
    resumable: bool
    chance: random.Random = field(repr=False)
    number: int
    id: str | None = None
    ending: str = "left"
    error: str = ""
    seconds_to_first_event: float | None = None


def plan(seed, number):
    chance = random.Random(f"{seed} {number}")
    (reader,) = chance.choices(list(READERS), list(READERS.values()))
    stream = reader in NEED_RESUMABLE + NEED_BULK or chance.random() < 0.8
    resumable = reader in NEED_RESUMABLE or (stream and chance.random() < 0.25)
    if reader in NEED_BULK:
        return Call(reader, "bulk", ("", False), "", stream, resumable, chance, number)
    marker = "[tool:look_up]" if chance.random() < 0.1 else f"[words:{chance.choice(LENGTHS)}]"
    fault = chance.choice(FAULTS).format(at=f"{chance.randrange(24) / 2:g}") if chance.random() < 0.5 else ""
    seat = chance.choice(["native", "native", "bedrock"])
    return Call(reader, seat, (marker, chance.random() < 0.15), fault, stream, resumable, chance, number)


def timed(seed, number):
    """A short stream with no fault. Every other one is resumable."""
    chance = random.Random(f"{seed} {number}")
    return Call("timed", "native", ("[words:1]", False), "", True, number % 2 == 1, chance, number)


def question(shape, more=""):
    marker, thinks = shape
    thinking = {"thinking": {"type": "adaptive"}} if thinks else {}
    return QUESTION | thinking | {"messages": [{"role": "user", "content": f"Hi {marker} {more}"}]}


def gist(message):
    """Its text, and its finished tool calls without their random ids."""
    blocks = message["content"]
    calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    return "".join(block["text"] for block in blocks if block["type"] == "text"), calls


class Caller:
    """Makes one call. A wrong answer raises an AssertionError."""

    def __init__(self, session, call, key, right_answer):
        self._session, self._call, self._right = session, call, right_answer
        self._headers, self._chance = {"x-api-key": key, **VERSION}, call.chance

    async def run(self):
        call, chance = self._call, self._chance
        body = question(call.shape, f"{call.number} {call.fault}")
        body |= {"model": chance.choice(MODELS), "stream": call.stream}
        mode = "auto" if call.reader == "timed" else chance.choice(MODES)
        options = {"tailrace-recovery": mode, "tailrace-resumable": str(call.resumable).lower()}
        self._began = time.monotonic()
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(chance.uniform(0, 0.15) if call.reader == "leaves" else None),
                self._session.post("/v1/messages", json=body, headers=self._headers | options) as response,
            ):
                call.id = response.headers["tailrace-request-id"]
                if (received := await getattr(self, f"_{call.reader}")(response)) is not None:
                    call.ending = self._judge(response.status, received)
        if not call.fault and call.reader in MUST_COMPLETE:
            assert call.ending == "complete", f"a call with no fault ended as {call.ending}"
        assert call.reader != "stuck" or call.ending != "failed", "a stuck reader's call failed"

    async def _whole(self, response):
        return await response.read()

    _leaves = _whole

    async def _timed(self, response):
        first = await response.content.readany()
        self._call.seconds_to_first_event = time.monotonic() - self._began
        return first + await response.read()

    async def _slow(self, response):
        pieces = []
        async for piece in response.content.iter_chunked(64 * 1024):
            pieces.append(piece)
            await asyncio.sleep(0.02)
        return b"".join(pieces)

    async def _stuck(self, response):
        await asyncio.sleep(2 * CALLER_TIMEOUT)
        with suppress(aiohttp.ClientPayloadError, aiohttp.ClientConnectionError):
            return await response.read()
        self._call.ending = "dropped"
        return None

    async def _cancels(self, response):
        await asyncio.sleep(self._chance.uniform(0, 0.15))
        async with self._session.post(f"{path_of(self._call.id)}/cancel", headers=self._headers) as cancelled:
            assert cancelled.status == 200, f"a cancel got {cancelled.status}"
        return await response.read()

    async def _reconnects(self, response):
        """Drops up to three connections, each at any byte, and keeps the events that came whole."""
        frames = []
        for last in (False, False, False, True):
            async with response:
                assert response.status in (200, 204), f"a reconnection got {response.status}"
                received = await response.content.read(-1 if last else self._chance.randint(1, 1500))
                response.close()
            frames += [frame for frame in tailrace.SSEDecoder().feed(received) if frame.event != "ping"]
            if not last:
                position = {"last-event-id": frames[-1].id} if frames else {}
                response = await self._session.get(path_of(self._call.id), headers=self._headers | position)
        assert [int(frame.id) for frame in frames] == [*range(1, len(frames) + 1)], "an event is missing or repeated"
        return b"".join(frame.raw for frame in frames)

    def _judge(self, status, received):
        if status != 200:
            assert json.loads(received)["type"] == "error", "a failure is not in the envelope"
            self._call.error = received.decode()
            return "failed"
        if self._call.stream:
            assert not (problems := tailrace.check_stream([received])), problems
        try:
            message = tailrace.assemble([received]).to_dict() if self._call.stream else json.loads(received)
        except tailrace.APIError as error:
            self._call.error = str(error)
            text = gist(error.partial.to_dict())[0] if error.partial else ""
            assert self._right[0].startswith(text), f"a failed answer began wrongly: {text[:600]!r}"
            return "cancelled" if error.type == "cancelled" else "failed"
        assert gist(message) == self._right, f"a whole answer is wrong: {str(gist(message))[:600]}"
        return "complete"
