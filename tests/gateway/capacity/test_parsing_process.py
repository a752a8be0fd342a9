"""What the child process is given, and what happens when it cannot do its work."""

import asyncio
import os
import sys

import psutil
import pytest

from tailrace.gateway.capacity import parsing_process
from tailrace.gateway.capacity.parsing_process import LARGE_BODY, ParsingProcess


def results_of(*calls):
    async def run():
        async with ParsingProcess() as parser:
            return [await parser.call(1, LARGE_BODY + 1, *call) for call in calls]

    return asyncio.run(run())


def test_it_gets_none_of_the_gateways_secrets(monkeypatch):
    names = "TAILRACE_DATABASE_URL", "A_KEY_THAT_AN_UPSTREAM_NAMES"
    for name in names:
        monkeypatch.setenv(name, "dummy")
    assert results_of((os.getppid,), *((os.getenv, name) for name in names)) == [os.getpid(), None, None]


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", None), ("executable", "/no/python")])
def test_without_an_interpreter_to_start_the_gateway_does_the_work(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert results_of((os.getpid,)) == [os.getpid()]


@pytest.mark.skipif(sys.platform == "win32", reason="starts a shell script")
def test_an_interpreter_that_prints_as_it_starts_costs_no_request(monkeypatch, tmp_path, caplog):
    (wrapper := tmp_path / "python").write_text(f'#!/bin/sh\necho Instrumented\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(wrapper))
    assert results_of((os.getpid,)) == [os.getpid()]
    assert "the process that parses large bodies has failed" in caplog.text


def test_one_that_is_stuck_does_not_hold_up_a_shutdown():
    async def run():
        async with asyncio.timeout(20), ParsingProcess() as parser:
            child = psutil.Process(await parser.call(1, LARGE_BODY + 1, os.getpid))
            child.suspend()
            children.append(child)
            waiting = asyncio.create_task(parser.call(1, LARGE_BODY + 1, os.getpid))
            await asyncio.sleep(0)
        await waiting

    children = []
    try:
        asyncio.run(run())
    finally:
        left = [child.kill() for child in children if child.is_running()]
    assert left == []


def test_one_that_is_stuck_is_killed_and_costs_no_request(monkeypatch):
    async def run():
        async with asyncio.timeout(10), ParsingProcess() as parser:
            child = psutil.Process(await parser.call(1, LARGE_BODY + 1, os.getpid))
            child.suspend()
            with monkeypatch.context() as patch:
                patch.setattr(parsing_process, "_SECONDS_FOR_CALL", 0.05)
                assert await parser.call(1, LARGE_BODY + 1, os.getpid) == os.getpid()
            assert (child.is_running(), await parser.call(2, LARGE_BODY + 1, os.getppid)) == (False, os.getpid())

    asyncio.run(run())
