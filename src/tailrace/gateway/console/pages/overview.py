"""The overview page: who is using the tokens, what is running, and how the upstreams are doing."""

import math
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.keys import count_active_keys
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.admin.model_names import settings_warnings
from tailrace.gateway.console import formats
from tailrace.gateway.console.access import OPERATOR, SCOPE, needs, needs_no_permission
from tailrace.gateway.console.charts import stacked
from tailrace.gateway.console.context import OWN_PAGE, ConsoleContext, link, see_other
from tailrace.gateway.console.health import upstream_status
from tailrace.gateway.console.retirements import retirement_warnings
from tailrace.gateway.ledger.reading.lookup import latest_records_by_upstream, running_records
from tailrace.gateway.ledger.reading.reports import usage_and_losses
from tailrace.gateway.ledger.reading.selection import DAY, Selection, midnight_before
from tailrace.gateway.ledger.reading.series import HOUR, Series, latest_first_token_times, series_by_seat_and_model
from tailrace.gateway.ledger.reading.sums import covered_by_reports
from tailrace.gateway.store.scope import Scope
from tailrace.problems import BadValue

_PERIODS = {"24h": (24, HOUR), "7d": (7, DAY), "30d": (30, DAY), "90d": (90, DAY)}
_REQUESTS_TIMED = 2000
_REQUESTS_FOR_HEALTH = 200
_RUNNING_SHOWN = 8


class Overview:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [web.get("", self._home), web.get("/", self._home), web.get("/now", self._now)]

    @needs_no_permission
    async def _home(self, request: web.Request) -> web.Response:
        if request[OPERATOR].may(Permission.READ_REPORTS):
            return await self._page(request)
        return see_other(link(request, OWN_PAGE))

    @needs(Permission.READ_REPORTS)
    async def _page(self, request: web.Request) -> web.Response:
        if (period := request.query.get("period", "30d")) not in _PERIODS:
            raise BadValue("period", f"expected one of {', '.join(_PERIODS)}")
        past = await self._context.store.report(
            lambda connection: _usage_history(connection, request[SCOPE], *_PERIODS[period])
        )
        now = await self._current_activity(request)
        past["warnings"] = await self._context.store.report(partial(self._warnings, request))
        return await self._context.render(request, "overview", period=period, periods=_PERIODS, **past, **now)

    def _warnings(self, request: web.Request, connection: sa.Connection) -> list[str]:
        settings, known_models = self._context.settings, self._context.seat_rules.models
        warnings = [*retirement_warnings(connection, settings, request[SCOPE])]
        if request[OPERATOR].may(Permission.READ_GATEWAY):
            warnings += settings_warnings(connection, settings, known_models)
        return warnings

    @needs(Permission.READ_REPORTS)
    async def _now(self, request: web.Request) -> web.Response:
        return await self._context.render(request, "now", **await self._current_activity(request))

    async def _current_activity(self, request: web.Request) -> dict[str, Any]:
        context, state = self._context, await self._context.upstream_state()
        known_models = context.seat_rules.models
        upstreams = [
            (own.shown_name, own.platform, state.rests.get(own.shown_name, 0))
            for own in context.settings.upstreams_in_order
            # An upstream's state is judged from every team's records, and quotes the latest that broke.
            if request[OPERATOR].may(Permission.READ_GATEWAY)
        ]

        def read(connection: sa.Connection) -> dict[str, Any]:
            names, since = [name for name, *_ in upstreams], datetime.now(UTC) - HOUR
            latest = latest_records_by_upstream(connection, names, since, _REQUESTS_FOR_HEALTH)
            running, count = running_records(connection, _RUNNING_SHOWN, request[SCOPE])
            statuses = [upstream_status(*upstream, latest[upstream[0]], known_models) for upstream in upstreams]
            return {"running": running, "running_count": count, "upstreams": statuses}

        return await context.store.report(read) | {"rate_limits": state.rate_limits}


def _usage_history(connection: sa.Connection, scope: Scope, count: int, step: timedelta) -> dict[str, Any]:
    """The period is an age, as `since` is everywhere else, so its first day or hour is only partly in it."""
    now = datetime.now(UTC).replace(microsecond=0)
    since, latest = now - count * step, midnight_before(now) if step == DAY else now.replace(minute=0, second=0)
    starts = [latest - back * step for back in reversed(range(count + 1))]
    labels = [f"{start:%b} {start.day}" if step == DAY else f"{start:%H:%M}" for start in starts]
    selection = Selection(since=since, scope=scope)
    period = covered_by_reports(connection, selection)
    totals, lost = usage_and_losses(connection, period)
    by_seat, by_model = series_by_seat_and_model(connection, selection, starts, step)
    waits = latest_first_token_times(connection, selection, _REQUESTS_TIMED)
    return {
        "since": f"{since:%Y-%m-%dT%H:%M:%S}",
        "began_at": period.since,
        "totals": totals,
        "lost": lost,
        "waits": {share: waits[math.ceil(len(waits) * share / 100) - 1] if waits else None for share in (50, 95)},
        "timed": len(waits),
        "has_keys": count_active_keys(connection, scope=scope) > 0,
        "breakdowns": {"seat": _breakdown(labels, by_seat), "model": _breakdown(labels, by_model)},
    }


def _breakdown(labels: list[str], series: list[Series]) -> dict[str, Any]:
    names = ["All others" if one.name is None else one.name or "No model" for one in series]
    named = list(zip(names, series, strict=True))
    return {
        "rows": named,
        "charts": {
            "Spend": stacked(labels, [(name, one.dollars) for name, one in named], formats.dollars),
            "Tokens": stacked(labels, [(name, one.tokens) for name, one in named], formats.compact),
        },
    }
