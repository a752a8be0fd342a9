"""The tests that are written in JavaScript, and the type declarations."""

import re
import shutil

import pytest

from tests.support.outside.node import SCRIPTS, STATIC, run_node, served_client

COMPILER = SCRIPTS.parent / "compatibility" / "node_modules" / "typescript" / "bin" / "tsc"


def assert_the_javascript_tests_pass(home, **variables):
    report = run_node(home, "--no-warnings", "--test-reporter=tap", "client.test.mjs", **variables)
    counts = dict(re.findall(r"^# (tests|pass) (\d+)$", report, re.MULTILINE))
    assert counts["tests"] == counts["pass"] != "0"


def test_the_client_against_a_scripted_server(tmp_path):
    assert_the_javascript_tests_pass(tmp_path)


def test_the_modules_also_work_without_being_joined(tmp_path):
    modules = shutil.copytree(STATIC, tmp_path / "modules")
    (modules / "package.json").write_text('{"type": "module"}')
    assert_the_javascript_tests_pass(tmp_path, TAILRACE_JS=(modules / "tailrace.js").as_uri())


def test_the_served_file_exports_only_the_public_names(tmp_path):
    program = "import(process.env.TAILRACE_JS).then((module) => console.log(Object.keys(module).join(' ')))"
    assert run_node(tmp_path, "--eval", program).split() == [
        "APIConnectionError",
        "APIError",
        "BackendClient",
        "Client",
        "IncompleteStream",
        "ProtocolError",
        "SSEDecoder",
        "StreamError",
        "assemble",
    ]


def test_the_declarations_fit_their_use_and_the_module(tmp_path):
    if not COMPILER.exists():
        pytest.skip("TypeScript is not installed: run `npm install` in tests/compatibility")
    for source in (STATIC / "tailrace.d.ts", SCRIPTS / "usage.ts"):
        shutil.copy(source, tmp_path)
    # Under its own name, the declarations would hide the module.
    (tmp_path / "module.js").write_text(served_client(), encoding="utf-8")
    flags = ["--strict", "--noEmit", "--allowJs", "--target", "es2022", "--module", "preserve", "--skipDefaultLibCheck"]
    assert run_node(tmp_path, COMPILER, *flags, tmp_path / "usage.ts") == ""
