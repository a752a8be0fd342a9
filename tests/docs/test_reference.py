"""The manual lists what the code has. Where a page has a list, it also lists nothing that the code lacks."""

import re
from importlib import import_module
from typing import get_args

import pytest

from tailrace import cli, types
from tailrace.client.options import RecoveryOptions
from tailrace.client.transport.transports import TransportOptions
from tailrace.config.upstream import UpstreamSettings
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.tables import metadata
from tests.docs.pages import code_in, first_column, inline, rows, section
from tests.support.gateway.served import routes_and_metrics
from tests.support.outside.node import STATIC, served_client

REFERENCE = "docs/reference.md"
MODULES = [
    "tailrace",
    "tailrace.types",
    "tailrace.simulator",
    "tailrace.simulator.rules",
    "tailrace.testing",
    "tailrace.starlette",
]


def words_in(*links):
    return {word for link in links for code in code_in(section(link)) for word in re.findall(r"\w+", code)}


@pytest.fixture(scope="module")
def served():
    return routes_and_metrics()


def test_every_setting_is_listed():
    listed = {name for name in first_column("docs/reference/settings.md") if not name.startswith("--")}
    assert listed == set(Settings.__struct_fields__)


def test_every_field_of_an_upstream_is_listed():
    listed = words_in("docs/reference/platforms.md#upstream-fields", "docs/reference/platforms.md#credentials")
    assert set(UpstreamSettings.__struct_fields__) - listed == set()


def test_every_option_of_the_clients_and_transports_is_listed():
    shared = RecoveryOptions.__optional_keys__
    assert shared - first_column("docs/reference/python-client.md#recovery-options") == set()
    assert TransportOptions.__optional_keys__ - shared - words_in("docs/guides/add-recovery-to-an-sdk.md") == set()


def commands_of(app, path=()):
    if app.default_command:
        arguments = (one for one in app.assemble_argument_collection() if one.show and not one.children)
        yield " ".join(path), {name for one in arguments for name in one.parameter.name}
    for name in app:
        if not name.startswith("-"):
            yield from commands_of(app[name], (*path, name))


def test_every_command_is_listed_with_its_flags():
    table = rows(f"{REFERENCE}#commands")
    shared = {row[0].content: code_in(row[1:2]) for row in table if row[0].content.isupper()}
    listed = {}
    for row in table:
        groups = {word for text in inline(row[1:], "text") for word in re.findall(r"[A-Z]+", text.content)}
        for command in code_in(row[:1]):
            listed[command] = {*code_in(row[1:]), *(flag for group in groups for flag in shared[group])}
    assert listed == dict(commands_of(cli.app))


def test_every_route_is_listed(served):
    def unnamed(routes):
        return {re.sub(r"\{\w+\}", "{}", route) for route in routes}

    real = {f"{route.method} {route.resource.canonical}" for route in served[0] if route.method != "HEAD"}
    listed = {route for route in first_column(f"{REFERENCE}#routes") if " " in route}
    listed |= {route.replace(" ", " /tailrace/admin/") for route in first_column("docs/reference/admin-api.md#routes")}
    assert unnamed(listed) == unnamed(route for route in real if " /console/" not in route)


def test_every_metric_is_listed(served):
    real = re.findall(r"^# TYPE tailrace_(\w+)", served[1], re.MULTILINE)
    listed = first_column("docs/reference/telemetry.md#metrics")
    assert (len(real) > 10, set(real) - listed) == (True, set())


@pytest.mark.parametrize("module", MODULES)
def test_every_python_name_is_listed(module):
    assert first_column(f"{REFERENCE}#{module.replace('.', '')}") == set(import_module(module).__all__)


def test_every_javascript_export_is_listed():
    sources = served_client() + (STATIC / "tailrace.d.ts").read_text(encoding="utf-8")
    exported = re.findall(r"^export (?:async )?\w+ (\w+)", sources, re.MULTILINE)
    assert len(exported) == len(re.findall(r"^export\b", sources, re.MULTILINE))
    assert first_column(f"{REFERENCE}#javascript") == set(exported)


@pytest.mark.parametrize(("anchor", "family"), [("events", types.Event), ("deltas", types.Delta)])
def test_the_guide_has_every_event_and_delta(anchor, family):
    known = {kind.__struct_config__.tag for kind in get_args(family) if not kind.__name__.startswith("Unknown")}
    assert first_column(f"docs/explanation/the-stream.md#{anchor}") == known


def test_the_manual_says_how_long_each_table_is_kept():
    listed = [name for row in rows("docs/reference/retention.md#what-is-kept") for name in code_in(row[1:2])]
    assert sorted(listed) == sorted(metadata.tables)
