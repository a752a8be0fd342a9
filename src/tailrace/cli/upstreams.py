"""`tailrace upstreams`."""

import asyncio
from pathlib import Path

from cyclopts import App
from msgspec.structs import asdict

from tailrace.cli.tables import print_rows
from tailrace.problems import BadInput, Problem
from tailrace.server.check import Finding, check
from tailrace.server.upstreams import upstream_from
from tailrace.settings.load import load_settings, settings_file
from tailrace.settings.schema import Settings
from tailrace.text import advice_on, one_line

upstreams = App(name="upstreams", help="Check the gateway's upstreams.")

_MAX_PROBLEM = 1000


@upstreams.command(name="check")
def check_(
    *names: str, model: str | None = None, upstream: str | None = None, config: Path | None = None, json: bool = False
) -> None:
    """Try each upstream with its cheapest call. Where it has no free one, that asks for one token.

    Parameters
    ----------
    names
        Only these upstreams.
    model
        The model to try; by default the upstream's first own one, or else Haiku 4.5.
    upstream
        A base URL to try in place of the settings' upstreams.
    config
        The settings file; tailrace.toml by default, if there is one.
    json
        Print the findings as JSON.
    """
    settings = load_settings(config, upstream=upstream)
    known = {one.shown_name.casefold(): number for number, one in enumerate(settings.upstreams_in_order)}
    for name in names:
        if name.casefold() not in known:
            raise BadInput(f"there is no upstream named {name!r}; {advice_on(name, known, 'upstreams')}")
    numbers = [known[name.casefold()] for name in names] or range(len(settings.upstreams_in_order))

    async def check_all() -> list[Finding]:
        return await asyncio.gather(*(_finding(settings, number, settings_file(config), model) for number in numbers))

    findings = asyncio.run(check_all())
    if json:
        print_rows(map(asdict, findings), Finding.__struct_fields__, "json")
    for finding in () if json else findings:
        timed = f": {finding.call}, {finding.ms:,} ms" if finding.call else ""
        print(one_line(f"{'ok    ' if finding.ok else 'FAILED'} {finding.name} ({finding.platform}){timed}"))
        if not finding.ok:
            print(f"       {one_line(finding.problem or '', _MAX_PROBLEM)}\n       Fix: {one_line(finding.fix or '')}")
    if failed := sum(not finding.ok for finding in findings):
        raise Problem(f"{failed} of {len(findings)} upstreams failed the check")


async def _finding(settings: Settings, number: int, file: Path | None, model: str | None) -> Finding:
    try:
        access = upstream_from(settings, number, file)
    except BadInput as error:
        own = settings.upstreams_in_order[number]
        return Finding(own.shown_name, own.platform, False, problem=str(error), fix="nothing was sent; mend that first")
    return await check(access, model)
