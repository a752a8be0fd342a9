import os
from pathlib import Path

import pytest

from tailrace.credentials.access import key_variable
from tailrace.gateway.settings.load import load_settings
from tailrace.problems import BadInput
from tests.support.programs import run_tailrace


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path("tailrace.toml")


def test_the_defaults(file):
    settings = load_settings()
    assert (settings.host, settings.port, settings.max_body_size) == ("127.0.0.1", 8787, 128 * 2**20)
    assert (settings.ping_interval, settings.idle_timeout, settings.progress_timeout) == (15, 120, 600)
    (upstream,) = settings.upstreams_in_order
    assert (upstream.base_url, key_variable(upstream)) == ("https://api.anthropic.com", "ANTHROPIC_API_KEY")


def test_a_flag_beats_a_variable_which_beats_the_file(file, monkeypatch):
    file.write_text("port = 1\nidle_timeout = 1\nping_interval = 1\n")
    monkeypatch.setenv("TAILRACE_PORT", "2")
    monkeypatch.setenv("TAILRACE_IDLE_TIMEOUT", "2.5")
    settings = load_settings(port=3, host=None)
    assert (settings.port, settings.idle_timeout, settings.ping_interval) == (3, 2.5, 1)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("idle_timeout = '2m'", 120),
        ("idle_timeout = ' 500 ms '", 0.5),
        ("port = '8080'", 8080),
        ("max_connections = '20,000'", 20_000),
        ("retries_per_minute = '1 200'", 1200),
        ("max_seat_share = '80 %'", 0.8),
        ("max_seat_share = '.5'", 0.5),
        ("recovery = ' Atomic'", "atomic"),
        ("prefill_models = 'smol*, qwen*'", ("smol*", "qwen*")),
        ("allowed_origins = 'HTTPS://Chat.example:443/, *'", ("https://chat.example", "*")),
        ("allowed_origins = ['https://bücher.example:8443']", ("https://xn--bcher-kva.example:8443",)),
        ("allowed_origins = ['capacitor://localhost']", ("capacitor://localhost",)),
        ("stream_retention = '1d'", 86400),
        ("log_format = ' JSON'", "json"),
        ("refuse_unknown_seats = 'On'", True),
        ("void_thinking = ' Off'", False),
        ("decline_threads = 'yes'", True),
        ("repeatable_tools = 'Web-Search, advisor'", ("web_search", "advisor")),
        ("repeatable_tools = ['web_fetch_20250910', 'web_fetch']", ("web_fetch",)),
        ("repeatable_tools = 'none'", ()),
        ("repeatable_tools = []", ()),
        ("repeatable_tools = 'all'", ("web_search", "web_fetch", "tool_search", "advisor", "code_execution")),
        ("max_stored_size = '20GB'", 20 * 2**30),
        ("max_body_size = '1.5 MB'", 1_572_864),
        ("upstream = 'HTTP://LocalHost:9000/api/v1/messages/'", "http://localhost:9000/api"),
    ],
)
@pytest.mark.parametrize("saved_as", ["{}\n", "\ufeff{}\r\n"], ids=["plain", "by Notepad"])
def test_values_are_read_as_people_write_them(file, line, value, saved_as):
    file.write_bytes(saved_as.format(line).encode())
    assert getattr(load_settings(), line.split()[0]) == value


def test_a_relative_data_folder_is_beside_its_file(file, monkeypatch):
    Path("etc").mkdir()
    Path("etc/t.toml").write_text("data_dir = 'data'")
    monkeypatch.setenv("TAILRACE_CONFIG", "etc/t.toml")
    assert load_settings().data_dir == Path("etc/data")


@pytest.mark.parametrize(
    ("written", "says"),
    [
        (b"ping_intervall = 5", "ping_intervall is not a setting; did you mean ping_interval?"),
        (b"ping_interval = 0", "ping_interval: expected a time above 0"),
        (b"ping_interval = nan", "ping_interval: expected a time above 0"),
        (b"ping_interval = true", "ping_interval: expected a time above 0"),
        (b"ping_interval = '1,5'", "ping_interval: expected a time above 0"),
        (b"max_body_size = 128", "max_body_size: expected a size from 1KB to 2GB"),
        (b"allowed_origins = ['localhost:3000']", "allowed_origins[0]: expected an origin"),
        (b"allowed_origins = ['https://*.example.com']", "allowed_origins[0]: expected an origin"),
        (b"allowed_origins = ['https://example.com/chat']", "allowed_origins[0]: expected an origin"),
        (b"port = 70000", "port: expected `int` <= 65535"),
        (b"upstream = 'localhost:9000'", "upstream: expected a URL that starts with http:// or https://"),
        (b"upstream = 'http://me:secret@localhost'", "upstream: expected a URL with no user name"),
        (
            b"[[upstreams]]\nplatform = 'openai'",
            "upstreams[0].platform: expected one of anthropic, aws, bedrock-invoke",
        ),
        (b"[upstreams]\nname = 'a'", "write [[upstreams]], with two brackets"),
        (b"[[upstreams]]\napi_key_env = 'sk-ant-dummy'", "upstreams[0].api_key_env: expected the name of the environ"),
        (b"data_dir = '~nobodyx/a'", "data_dir: there is no home folder for ~nobodyx"),
        (b"recovery = 'always'", "recovery: expected auto, off, safe, continue or atomic"),
        (b"continue_prompt = ' '", "continue_prompt: expected some words"),
        (b"max_connections = 20.000", "max_connections: expected a whole number such as 20000, with no point"),
        (b"retries_per_minute = '100.000'", "retries_per_minute: expected a whole number such as 20000, with no point"),
        (b"max_seat_share = 80", "max_seat_share: expected `float` <= 1"),
        (b"max_attempts = 0", "max_attempts: expected `int` >= 1"),
        (b"[[upstreams]]\nport = 1", "upstreams[0].port belongs above the first [[upstreams]] line"),
        (b"[[upstreams]]\n[[upstreams]]", "upstreams[1].name: 'anthropic' is taken"),
        (b"log_format = 'xml'", "log_format: expected text or json"),
        (b"refuse_unknown_seats = 'maybe'", "refuse_unknown_seats: expected on or off"),
        (b"void_thinking = 'maybe'", "void_thinking: expected on or off"),
        (b"repeatable_tools = 'websearch'", "repeatable_tools: websearch is not a server tool that can be repeated"),
        (b"repeatable_tools = ['mcp']", "repeatable_tools: mcp is not a server tool that can be repeated; the tools"),
        # These depend on the wording of msgspec's errors.
        (b"region = 'us-east-1'", "region belongs under an [[upstreams]] line"),
        (b"[[upstreams]]\nregoin = 'a'", "upstreams[0].regoin is not a setting; did you mean region?"),
        (b"[[upstreams]]\nlacks = ['telepathy']", "upstreams[0].lacks[0]: expected one of web_search,"),
        (b"[[upstreams]]\nmodels = ['a']", "upstreams[0].models: expected a table such as"),
        (b"upstream = 'http://localhost'\n[[upstreams]]", "upstream and [[upstreams]] are both set; keep one"),
        (b"port = \n", "not valid TOML: Invalid value (at line 1, column 8)"),
        ("port = 1".encode("utf-16"), "this is not UTF-8 text; save it as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_field(file, written, says):
    file.write_bytes(written)
    with pytest.raises(BadInput) as raised:
        load_settings()
    assert str(raised.value).startswith(f"tailrace.toml: {says}")


@pytest.mark.parametrize(("value", "has_hint"), [(r'"C:\Users"', True), (r'"C:\data"', True), ("C:", False)])
def test_only_a_windows_path_in_double_quotes_gets_the_hint_about_backslashes(file, value, has_hint):
    file.write_text(f"data_dir = {value}\n")
    with pytest.raises(BadInput, match="not valid TOML") as raised:
        load_settings()
    assert str(raised.value).endswith("put a path with backslashes in single quotes") is has_hint


@pytest.mark.parametrize(
    ("arguments", "variables", "says"),
    [
        (["--config", "gone.toml"], {}, f"gone.toml: {os.strerror(2)}"),
        ([], {"TAILRACE_IDLE_TIMEOUT": "soon"}, "TAILRACE_IDLE_TIMEOUT: idle_timeout: expected a time"),
        (["--config", "~nobodyx/a"], {}, "~nobodyx/a: there is no home folder"),
        (["--port", "99999"], {}, "--port: port: expected `int` <= 65535"),
    ],
)
def test_a_command_names_the_source_of_a_bad_setting_in_one_line(tmp_path, arguments, variables, says):
    done = run_tailrace("serve", "--demo", *arguments, home=tmp_path, **variables)
    assert (done.returncode, done.stderr.count("\n"), done.stderr.startswith(f"tailrace: {says}")) == (2, 1, True)
