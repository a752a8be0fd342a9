"""The manual's snippets do what their pages say. A `text` block straight after a program is what that prints."""

import inspect
import json
import re
import shlex
import subprocess
import sys
from itertools import takewhile

import pytest
from cyclopts import CycloptsError

import tailrace
from tailrace import cli
from tailrace.gateway.settings.load import load_settings
from tailrace.simulator import Reply
from tailrace.testing import Gateway
from tests.compatibility.published import test_through_the_gateway as published
from tests.compatibility.published.programs import Program
from tests.docs.pages import PAGES, blocks_in, snippets
from tests.gateway.store.saved import said_by
from tests.protocol.test_library import EXAMPLES
from tests.support.frames import HELLO
from tests.support.isolation import environment

ON_THE_SIMULATOR = [
    "README.md",
    "docs/reference/python-client.md",
    "docs/guides/run-tools.md",
    "docs/guides/add-recovery-to-an-sdk.md",
]
ON_A_GATEWAY, IN_A_BROWSER = "docs/guides/resume-a-stream.md", "docs/guides/stream-to-a-browser.md"
STREAM_FUNCTIONS, CLIENTS = "docs/reference/python-streams.md", "docs/guides/connect-a-client.md"
RUN_ELSEWHERE = {*ON_THE_SIMULATOR, ON_A_GATEWAY, IN_A_BROWSER, STREAM_FUNCTIONS, CLIENTS}
OPERATORS = set("();<>|&")


def programs_in(page):
    return blocks_in(page, "python")


@pytest.mark.parametrize("page", [page for page in PAGES if programs_in(page) and page not in RUN_ELSEWHERE])
def test_a_pages_programs_run_and_print_what_it_shows(page, tailrace_simulator, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", tailrace_simulator.url)
    for variable in ("ANTHROPIC_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.setenv(variable, "dummy")
    (capture,) = (one["body"] for one in said_by("0007")["exchanges"] if "/captures/" in one["request"]["url"])
    (tmp_path / "incident.json").write_text(json.dumps(capture))
    names = {}
    for program, shown in programs_in(page):
        exec(compile(program, page, "exec"), names)
        for name in [name for name in names if name.startswith("test_")]:
            with Gateway() as gateway:
                fixtures = {"tailrace_gateway": gateway, "tailrace_simulator": gateway.simulator}
                test = names.pop(name)
                test(*(fixtures[wanted] for wanted in inspect.signature(test).parameters))
        assert capsys.readouterr().out == (shown or "")


def output_of(page, variables):
    program = "\n".join(program for program, _ in programs_in(page))
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, check=False)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode()


@pytest.mark.parametrize("page", ON_THE_SIMULATOR)
def test_a_pages_programs_print_the_simulators_answer(page, tailrace_simulator, tmp_path):
    variables = environment(tmp_path, ANTHROPIC_API_KEY="dummy", ANTHROPIC_BASE_URL=tailrace_simulator.url)
    assert "simulat" in output_of(page, variables)


def test_a_pages_programs_run_on_a_gateway(gateway, upstream, tmp_path):
    upstream.queue(Reply(body=HELLO))
    variables = environment(tmp_path, ANTHROPIC_API_KEY=gateway.key, ANTHROPIC_BASE_URL=gateway.url)
    assert output_of(ON_A_GATEWAY, variables) == "Hello, \n世界\nHello, 世界\ncomplete\n"


def test_the_programs_that_are_left_to_other_folders_are_all_found_there():
    assert programs_in(STREAM_FUNCTIONS) == EXAMPLES
    on_the_page = {(language, code) for language in ("python", "js") for code, _ in blocks_in(CLIENTS, language)}
    assert on_the_page == set(map(Program.of, published.LIBRARIES))


def commands_in(script):
    """The arguments of each `tailrace` that a shell would start."""
    for line in script.replace("\\\n", " ").splitlines():
        if start := re.search(r"(?:^|\$\(|\| |&& )\s*(?:\w+=\S* +)*(?:\S*/bin/)?tailrace ", line):
            words = shlex.shlex(line[start.end() :], posix=True, punctuation_chars=True)
            words.whitespace_split = True
            yield list(takewhile(lambda word: not (word and set(word) <= OPERATORS), words))


def test_every_command_line_is_one_that_tailrace_takes():
    lines = [(page, words) for page, script in snippets("sh") for words in commands_in(script)]
    refused = []
    for page, words in lines:
        try:
            command, _, _ = cli.app.parse_args(words, exit_on_error=False, print_error=False)
            assert command.__module__.startswith("tailrace.cli."), words
        except CycloptsError as error:
            refused.append(f"{page}: tailrace {shlex.join(words)}: {error}")
    assert refused == []
    assert ("README.md", ["keys", "create", "--seat", "web-app"]) in lines


def test_every_toml_snippet_loads(tmp_path):
    for page, text in snippets("toml"):
        # The price file has a test in tests/billing, and another program's settings are not ours to read.
        if page not in ("docs/reference/prices.md", "docs/guides/connect-a-client.md"):
            (file := tmp_path / page.replace("/", "-")).write_text(text, encoding="utf-8")
            load_settings(file)


def test_every_json_snippet_parses():
    for _, text in snippets("json"):
        json.loads(text)


def test_every_stream_that_is_shown_is_valid():
    streams = snippets("sse")
    assert [(page, tailrace.check_stream([text.encode()])) for page, text in streams] == [
        (page, []) for page, _ in streams
    ]


def test_the_guides_compaction_has_the_context_and_the_bill_that_it_names():
    (stream,) = (text for _, text in snippets("sse") if "compaction_delta" in text)
    usage = tailrace.assemble([stream.encode()]).usage
    assert (usage.input_tokens, usage.billed().input_tokens) == (20_000, 170_000)
