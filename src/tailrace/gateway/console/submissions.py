"""Acting on a form once, however often it arrives and at whichever node.

A form's result is stored in the transaction that acts on it, and a repeat gets that result. A key that the form made is
not stored. It is derived from a stored salt and a ticket that only the operator's page has, so the page can show it.
"""

import dataclasses
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.keys import Key, key_with_digest
from tailrace.gateway.accounts.secret import KEY_PREFIX, derived_secret, digest_of, new_secret
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.tokens import SESSION_LIFETIME
from tailrace.gateway.console.access import OPERATOR
from tailrace.gateway.console.context import CSRF, FORM, USER_ERRORS, ConsoleContext, in_words, link, see_other
from tailrace.gateway.http.responses import status_of
from tailrace.gateway.store.paging import Row
from tailrace.gateway.store.tables import console_forms

_PAGE_ID = re.compile(r"[0-9a-f]{48}")
_MAX_SHOWN = 100


class Result(msgspec.Struct, frozen=True):
    page: str
    """The path of the page to show next."""
    notice: str | None = None
    warnings: list[str] = []


FormAction = Callable[[AdminTransaction, dict[str, str]], Result]


class ShownKey(NamedTuple):
    key: Key
    secret: str


class Submission:
    def __init__(self, request: web.Request) -> None:
        self.fields = dict(request[FORM])
        page_id, shown = self.fields.pop("page_id", ""), self.fields.pop("shown", "").split()
        # A script need not send a page's id. Each of its requests is then a new form.
        page_id = page_id if _PAGE_ID.fullmatch(page_id) else new_secret("")
        # The fields count too, since Back can bring up a page that was sent, to be filled in anew.
        self._ticket = digest_of(json.dumps([page_id, request.path, self.fields]))
        self._tickets = [self._ticket, *shown[:_MAX_SHOWN]]
        self._session = request[OPERATOR].name, request[CSRF]

    def act_once(self, transaction: AdminTransaction, action: Callable[[AdminTransaction], Result]) -> Result:
        connection, seed, now = transaction.connection, self._seed(self._ticket), datetime.now(UTC)
        connection.execute(console_forms.delete().where(console_forms.c.expires_at <= now))
        if row := _row_of(connection, seed):
            return msgspec.convert(row.result, Result)
        salt = new_secret("")
        result = action(dataclasses.replace(transaction, make_secret=partial(derived_secret, seed, salt)))
        result = msgspec.structs.replace(result, warnings=transaction.warnings)
        stored = {"digest": digest_of(seed), "salt": salt, "result": msgspec.to_builtins(result)}
        connection.execute(console_forms.insert().values(**stored, expires_at=now + SESSION_LIFETIME))
        return result

    def new_keys(self, connection: sa.Connection) -> dict[str, ShownKey]:
        """Return the working keys that this form made or its page was showing, by ticket and newest first."""
        return {ticket: shown for ticket, shown in self._keys(connection) if shown.key.works}

    def _keys(self, connection: sa.Connection) -> Iterator[tuple[str, ShownKey]]:
        for ticket in self._tickets:
            if row := _row_of(connection, seed := self._seed(ticket)):
                secret = derived_secret(seed, row.salt, KEY_PREFIX)
                if key := key_with_digest(connection, digest_of(secret)):
                    yield ticket, ShownKey(key, secret)

    def _seed(self, ticket: str) -> str:
        """A ticket is of no use to another sign-in."""
        return json.dumps([*self._session, ticket])


@dataclasses.dataclass(frozen=True)
class PageWithForms:
    """A page to which its forms lead back, and which may have a new key to show."""

    context: ConsoleContext
    show: Callable[..., Awaitable[web.Response]]
    notices: Mapping[str, str]

    async def submit(
        self, request: web.Request, name: str, action: FormAction, labels: Mapping[str, str]
    ) -> web.Response:
        submission, store = Submission(request), self.context.store
        act = partial(submission.act_once, action=lambda transaction: action(transaction, dict(submission.fields)))
        try:
            result = await self.context.run_action(request, act)
        except USER_ERRORS as problem:
            refusal = {"problem": in_words(problem, labels), "typed": {name: submission.fields}}
            return await self.show(
                request, status_of(problem), new_keys=await store.read(submission.new_keys), **refusal
            )
        # A redirect could carry neither of these.
        if (new_keys := await store.read(submission.new_keys)) or result.warnings:
            notice = self.notices.get(result.notice or "")
            return await self.show(request, notice=notice, warnings=result.warnings, new_keys=new_keys)
        return see_other(link(request, result.page, done=result.notice))


def _row_of(connection: sa.Connection, seed: str) -> Row | None:
    current = console_forms.c.digest == digest_of(seed), console_forms.c.expires_at > datetime.now(UTC)
    return connection.execute(sa.select(console_forms).where(*current)).first()
