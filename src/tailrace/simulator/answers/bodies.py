"""The bytes of an answer: as events, as one message, or as a result in a batch."""

from dataclasses import dataclass
from typing import Any

from tailrace.platforms.call import MESSAGES
from tailrace.protocol.errors import StreamError
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.events import MessageDelta, encode_event
from tailrace.protocol.message.replay import as_param
from tailrace.protocol.stream.assembly import assemble
from tailrace.recordings.saved_stream import paragraphs
from tailrace.simulator.answers.continuation import answer_to
from tailrace.simulator.answers.events import answer_events
from tailrace.simulator.cache.entries import Arrival, PromptCache
from tailrace.simulator.faults import faults_from_marker
from tailrace.simulator.received import Received
from tailrace.simulator.reply import Reply
from tailrace.simulator.requests.prompt import Prompt, refusal
from tailrace.simulator.resources.routes import Resources
from tailrace.simulator.response_writer import error_of_type, simulated_error
from tailrace.simulator.rules import checked_prompt


@dataclass(frozen=True)
class Answers:
    resources: Resources
    cache: PromptCache

    def events(self, reply: Reply, prompt: Prompt, received: Received | None = None) -> list[bytes]:
        if reply.body is not None:
            return list(paragraphs(reply.body))
        if reply.replayed:
            return list(paragraphs(reply.replayed.body))
        run = self.resources.containers.run(prompt, reply.file) if reply.file else None
        arrival = Arrival(received.time, received.path.startswith(MESSAGES)) if received else Arrival(self.cache.now())
        events = list(answer_events(reply, prompt, run, self.cache.use(prompt, arrival)))
        if received:
            received.usage = next(event.usage for event in reversed(events) if isinstance(event, MessageDelta))
        return [encode_event(event) for event in events]

    def message(self, reply: Reply, prompt: Prompt, received: Received | None = None) -> dict[str, Any]:
        try:
            message = assemble(self.events(reply, prompt, received))
        except APIError:
            raise
        except StreamError as error:
            raise APIError.new(500, f"The replayed stream holds no whole message: {error}") from error
        return message.to_dict() | {"content": [as_param(block) for block in message.content]}

    def message_in_batch(self, reply: Reply, params: bytes) -> dict[str, Any]:
        prompt = checked_prompt(params)
        if prompt.stream or not prompt.max_tokens:
            raise refusal("A request in a batch cannot have `stream`, or a `max_tokens` of 0")
        self.resources.check_ids(params)
        for fault in faults_from_marker(prompt):
            if fault.kind in ("http", "error"):
                raise simulated_error(fault.value) if fault.kind == "http" else error_of_type(fault.value)
        return self.message(answer_to(reply, prompt).reply, prompt)
