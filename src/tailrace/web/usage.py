"""A usage report as the routes give it."""

from typing import Any

import sqlalchemy as sa

from tailrace.ledger.reports import Grouping, covered_by_reports, usage_by, usage_in_all
from tailrace.ledger.selection import Selection
from tailrace.store.paging import Page
from tailrace.web.queries import page_of


def usage_report(connection: sa.Connection, selection: Selection, by: Grouping | None, page: Page) -> dict[str, Any]:
    covered = covered_by_reports(connection, selection)
    summary = {"since": covered.since, "until": covered.until, "totals": usage_in_all(connection, covered)}
    return summary | (page_of(usage_by(connection, covered, by, page)) if by else {})
