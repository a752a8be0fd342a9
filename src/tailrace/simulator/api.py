"""The simulator's HTTP handler, which decides what to send for each request."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from aiohttp import web

from tailrace.platforms.aws_framing import CONTENT_TYPE as BINARY
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.document import read_message
from tailrace.protocol.stream.assembly import assemble
from tailrace.protocol.wire.strict_json import dumps, loads
from tailrace.simulator.answers.bodies import Answers
from tailrace.simulator.answers.continuation import answer_to
from tailrace.simulator.answers.queue import Choice, ReplyQueue
from tailrace.simulator.bedrock import http_error, sse_to_binary
from tailrace.simulator.cache.entries import PromptCache
from tailrace.simulator.cuts import Cuts, reset_in_middle
from tailrace.simulator.faults import InjectedFault, faults_from_marker
from tailrace.simulator.ids import new_id
from tailrace.simulator.playback import play_back, recording_for
from tailrace.simulator.received import Received
from tailrace.simulator.reply import Reply
from tailrace.simulator.requests.platforms import is_invoke, parse_request
from tailrace.simulator.requests.prompt import Prompt
from tailrace.simulator.requests.threads import Threads, ThreadTurn, without_history
from tailrace.simulator.resources.download import Download
from tailrace.simulator.resources.routes import Resources
from tailrace.simulator.response_writer import ResponseWriter, error_of_type, reset, simulated_error
from tailrace.simulator.stalls import Stalls

_MODEL = {
    "type": "model",
    "id": "claude-simulated",
    "display_name": "Tailrace simulator (not a model)",
    "created_at": "2026-01-01T00:00:00Z",
    "lifecycle": "active",
}


class SimulatedAPI:
    """Answers with the queued replies in order, and with `default` when there are none."""

    def __init__(self, default: Reply, on_request: Callable[[Received], None] = lambda received: None) -> None:
        self.replies = ReplyQueue(default)
        self.stalls = Stalls()
        self.resources = Resources()
        self.cache = PromptCache()
        self._answers = Answers(self.resources, self.cache)
        self._cuts = Cuts()
        self._threads = Threads()
        self._on_request = on_request
        self._replying: dict[str, asyncio.Task[None]] = {}

    def cut(self, request_id: str) -> bool:
        """Reset the connection of the reply with that `request-id`. Return False if it had already ended."""
        return request_id in self._replying and self._replying[request_id].cancel()

    def app(self) -> web.Application:
        app = web.Application(client_max_size=2**31)
        app.router.add_route("*", "/{path:.*}", self._handle)
        app.on_shutdown.append(self._cancel_replies)
        return app

    async def _cancel_replies(self, _: web.Application) -> None:
        for task in self._replying.values():
            task.cancel()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        headers = {name.lower(): ", ".join(request.headers.getall(name)) for name in request.headers}
        received = Received(request.method, request.raw_path, headers, await request.read(), id=new_id("req"))
        received.time = self.cache.now()
        self._on_request(received)
        response = web.StreamResponse(headers={"request-id": received.id, "content-type": "application/json"})
        turn, choice = ThreadTurn(self._threads), self.replies.choose(received)
        replying = asyncio.create_task(self._respond(request, response, received, turn, choice))
        self._replying[received.id] = replying
        try:
            await replying
        except (asyncio.CancelledError, ConnectionError):
            # Our own reset cancels this handler too, but only once the reply has ended.
            received.disconnected = replying.cancelled() or replying.exception() is not None
            if received.disconnected:
                self.replies.note_broken(choice, received)
            await reset(request)
        finally:
            turn.ended()
            del self._replying[received.id]
            received.finished.set()
        return response

    async def _respond(
        self, request: web.Request, response: web.StreamResponse, received: Received, turn: ThreadTurn, choice: Choice
    ) -> None:
        reply = choice.reply
        response.set_status(reply.sent_status)
        faults, pace, on_bedrock = reply.faults, 0.0, is_invoke(received)
        is_sse = reply.body is None or reply.body.startswith((b"event:", b"data:"))
        encode = sse_to_binary if on_bedrock and is_sse else bytes
        try:
            parsed = parse_request(received, without_history if reply.is_verbatim else turn.with_history)
            prompt, path = parsed
            if prompt and prompt.max_tokens is not None:
                faults = faults + faults_from_marker(prompt)
                self.resources.check_ids(received.body)
            streaming = prompt is not None and prompt.stream and response.status == 200
            if response.status >= 300 or any(fault.ends_response for fault in faults):
                self.replies.note_broken(choice, received)
            if not await self._before_headers(request, faults, streaming):
                return
            if recording_for(reply, prompt):
                await play_back(request, response, received, reply, self.stalls)
                return
            cut = None
            if prompt and prompt.max_tokens is not None and response.status < 300:
                reply, continues = answer_to(reply, prompt)
                cut = self._cuts.place_to_cut(prompt, faults, continues=continues)
            if prompt and streaming:
                parts, pace = self._answers.events(reply, prompt, received), reply.pace
                response.headers["content-type"] = BINARY if on_bedrock else "text/event-stream; charset=utf-8"
            elif parsed.is_for_resource and reply.body is None and response.status < 300:
                parts, faults = self._resource(response, received, path, reply)
            else:
                parts, encode = [_json_body(self._answers, path, reply, prompt, received)], bytes
                faults = [_for_json_body(fault) for fault in faults]
            if turn.has_thread:
                turn.answered(assemble(parts) if streaming else read_message(loads(parts[0])))
            if any(fault.kind == "error" for fault in faults):
                turn.failed()
            if cut:
                self.replies.note_broken(choice, received)
                faults = [*faults, reset_in_middle(parts, cut)]
        except APIError as error:
            turn.failed()
            if choice.conversation:
                self.replies.note_broken(choice, received)
            status, headers, body = http_error(error) if on_bedrock else (error.status, {}, error.body)
            response.set_status(status)
            response.headers.update(headers)
            parts, faults, encode = [body], [], bytes
        if on_bedrock:
            response.headers["x-amzn-requestid"] = response.headers.pop("request-id")
        response.headers.update(reply.headers)
        await ResponseWriter(request, response, received, self.stalls, encode).send(parts, faults, pace)

    def _resource(
        self, response: web.StreamResponse, received: Received, path: str, reply: Reply
    ) -> tuple[list[bytes], list[InjectedFault]]:
        found = self.resources.respond(received, path, partial(self._answers.message_in_batch, reply))
        if not isinstance(found, Download):
            return [dumps(found)], [_for_json_body(fault) for fault in reply.faults]
        response.headers["content-type"] = found.content_type
        return found.parts, reply.faults

    async def _before_headers(self, request: web.Request, faults: list[InjectedFault], streaming: bool) -> bool:
        """Apply the faults that come before the headers. Return False if one of them ended the connection."""
        for fault in faults:
            if fault.kind == "wait":
                await self.stalls.wait(fault.value)
            elif fault.kind == "http":
                raise simulated_error(fault.value)
            elif fault.kind == "error" and not streaming:
                raise error_of_type(fault.value)
            elif fault.kind == "hangup":
                await reset(request)
                return False
        return True


def _json_body(answers: Answers, path: str, reply: Reply, prompt: Prompt | None, received: Received) -> bytes:
    if reply.body is not None:
        return reply.body
    if reply.sent_status >= 300:
        if is_invoke(received) and not reply.replayed:
            raise simulated_error(reply.status)
        return reply.replayed.body if reply.replayed else simulated_error(reply.status).body
    if prompt is None:
        page = {"data": [_MODEL], "has_more": False, "first_id": _MODEL["id"], "last_id": _MODEL["id"]}
        return dumps(page if path == "/v1/models" else _MODEL | {"id": path.rpartition("/")[2]})
    if prompt.max_tokens is None:
        return dumps({"inputTokens" if is_invoke(received) else "input_tokens": prompt.input_tokens})
    return dumps(answers.message(reply, prompt, received))


def _for_json_body(fault: InjectedFault) -> InjectedFault:
    """A JSON body has no events, so a fault moves to its middle, and `pings` becomes a stall."""
    if fault.kind == "pings":
        return InjectedFault("stall", None, 0.5)
    return replace(fault, position=0.5) if fault.in_stream else fault
