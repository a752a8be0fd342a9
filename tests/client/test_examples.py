"""The programs in `examples/`, run as a user would run them."""

import subprocess
import sys

import pytest

from tailrace.simulator import Reply
from tests import PROJECT
from tests.support.isolation import environment

WORDS = "One two three four five six seven eight nine ten eleven twelve."
CUT = [Reply(text=WORDS, fault="close@8"), Reply(text=WORDS)]
NOTE = ("save_note", {"title": "Mill", "body": 'The "wheel" turns,\nthe 🌊 runs.'})
BROKEN = "One two three four five six\n[the stream ended inside block 0 (text); "
RUNS = [
    ("text.py", CUT, f"{WORDS}\n[end_turn, 22 output tokens, attempts: 2]\n"),
    ("thinking.py", [Reply(thinking="7 × 143", text="No.")], "[thinking]\n7 × 143\n[text]\nNo.\n"),
    ("tools.py", [Reply(tool_calls=[NOTE]), Reply(text="Saved.")], f"{NOTE[1]['body']}\nSaved.\n[saved: Mill]\n"),
    ("keep_or_discard.py", CUT, f"{BROKEN}asking for the rest]\n seven eight nine ten eleven twelve.\n"),
    ("keep_or_discard.py --discard", CUT, f"{BROKEN}starting again]\n{WORDS}\n"),
    ("official_sdk.py", CUT, f"{WORDS}\n[end_turn]\n"),
]


@pytest.fixture
def variables(api, tmp_path):
    return environment(tmp_path, ANTHROPIC_API_KEY="dummy", ANTHROPIC_BASE_URL=api.url)


@pytest.mark.parametrize(("command", "replies", "printed"), RUNS, ids=[run[0] for run in RUNS])
def test_an_example_prints_its_answer(api, variables, command, replies, printed):
    api.queue(*replies)
    done = subprocess.run(
        [sys.executable, *command.split()], cwd=PROJECT / "examples", env=variables, capture_output=True, check=False
    )
    assert (done.returncode, done.stderr.decode(), done.stdout.decode()) == (0, "", printed)


def test_every_example_is_run():
    names = {command.split()[0] for command, _, _ in RUNS}
    assert {path.name for path in (PROJECT / "examples").glob("*.py")} == names
