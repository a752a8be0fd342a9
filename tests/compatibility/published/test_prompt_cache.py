"""Claude Code keeps its cache warm, so no request of its own or of its subagents is a miss."""

import pytest

from tailrace.simulator import Reply
from tests.compatibility.published.conversations import conversation_with
from tests.compatibility.published.programs import CLAUDE_CODE
from tests.compatibility.published.seat import COMPLETE, READ_A_FILE
from tests.gateway.cache.support import cached, read, why

pytestmark = pytest.mark.clients


def subagent(task):
    asked = {"description": "Look", "prompt": task, "subagent_type": "general-purpose", "run_in_background": False}
    reading = Reply(thinking="Let me see.", text="Reading.", tool_calls=READ_A_FILE)
    return [Reply(text="Asking.", tool_calls=[("Agent", asked)]), reading, Reply(text="The wheel turns.")]


def test_claude_code_and_its_subagents_have_no_miss(seat, runner, tmp_path):
    (tmp_path / "note.txt").write_text("The wheel turns.")
    replies = [*subagent("Read note.txt"), *subagent("Read it again"), Reply(text="Done."), Reply(text="Goodbye.")]
    seen, records = seat.ask(conversation_with(CLAUDE_CODE), *replies)
    assert (seen.stdout, records) == ("Done.\nGoodbye.\n", [COMPLETE] * 8)
    assert [why(record) for record in seat.records] == [None] * 8
    assert runner.bodies[0]["system"][-1] != runner.bodies[1]["system"][-1]
    for earlier, later in [(0, 3), (3, 6), (6, 7), (1, 2), (4, 5)]:
        assert read(seat.records[later]) == cached(seat.records[earlier]) > 1000


def test_claude_code_is_told_what_a_change_of_model_cost(seat):
    program = conversation_with(CLAUDE_CODE).edited("--continue", "--continue --model claude-opus-5")
    seat.ask(program, Reply(text="Done."), Reply(text="Goodbye."))
    assert [why(record) for record in seat.records] == [None, ("model_changed", "model")]
