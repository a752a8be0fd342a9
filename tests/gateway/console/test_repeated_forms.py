"""A form acts once, whichever nodes its copies reach, and its key is never stored."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.support.gateway.admin import Admin
from tests.support.gateway.cluster import nodes
from tests.support.gateway.console import Visitor, text_of


def hidden_fields(page):
    return dict(re.findall(r'type="hidden" name="(page_id|shown)" value="([^"]*)"', page.text))


def keys_in(page):
    return re.findall(r'id="new-key[-\d]*">(\w+)<', page.text)


@pytest.mark.parametrize("database", ["SQLite", "PostgreSQL"])
def test_copies_that_race_on_two_nodes_all_show_the_one_key_that_was_made(request, tmp_path, upstream, database):
    settings = {"database_url": request.getfixturevalue("postgresql").new_database()} if database != "SQLite" else {}
    with nodes(tmp_path, upstream.url, **settings) as both, Visitor(both[0].url) as console:
        admin = Admin(both[0])
        seat = admin.seat()
        console.sign_in(admin.headers["authorization"].split()[1])
        here = console.page_of(seat)
        for count, (form, fields) in enumerate((("keys", {}), ("rotate-key", {"key": seat.key_id})), 2):
            sent = hidden_fields(console.get(here)) | fields
            addresses = [f"{node.url}/console/{here}/{form}" for node in both * 3]
            with ThreadPoolExecutor(len(addresses)) as threads:
                pages = list(threads.map(lambda address, sent=sent: console.submit(address, **sent), addresses))
            ((key,),) = {tuple(keys_in(page)) for page in pages}
            assert both[1].http.get("/tailrace/v1/usage", headers={"x-api-key": key}).status_code == 200
            assert len(admin.all("keys", seat=seat.name)) == count


def test_a_key_comes_back_only_to_its_own_page_and_sign_in(console, admin, gateway, token):
    here = console.page_of(admin.seat())
    made = console.submit(f"{here}/keys", **hidden_fields(console.get(here)))
    (key,), fields = keys_in(made), hidden_fields(made)
    assert keys_in(console.submit(f"{here}/limits", **fields)) == [key]
    assert keys_in(console.submit(f"{here}/limits", **hidden_fields(console.get(here)))) == []
    with Visitor(gateway.url) as other:
        other.sign_in(token)
        assert keys_in(other.submit(f"{here}/limits", **fields)) == []
    stored = gateway.stored_bytes()
    assert (key[-4:].encode() in stored, key.encode() in stored, fields["shown"].encode() in stored) == (
        True,
        False,
        False,
    )


def test_a_page_that_is_filled_in_anew_and_a_script_are_not_taken_for_repeats(console, admin):
    here = console.page_of(seat := admin.seat())
    page = hidden_fields(console.get(here))
    for fields in (page | {"name": "a"}, page | {"name": "b"}, page | {"name": "a"}, {"name": "c"}, {"name": "c"}):
        console.submit(f"{here}/keys", **fields)
    assert [key["name"] for key in admin.all("keys", seat=seat.name)] == [None, "a", "b", "c", "c"]


def test_no_form_is_taken_at_an_address_with_the_seats_id_alone(console, admin):
    bare = console.page_of(seat := admin.seat()).partition("-")[0]
    assert (seat.name in console.says(bare), console.submit(f"{bare}/keys").status_code) == (True, 404)


def test_a_stale_sign_out_that_cannot_be_told_from_a_forged_one_says_what_to_do(console, gateway):
    for origin in ("http://elsewhere.example", "null"):
        refused = console.post("sign-out", data={"csrf": "stale"}, headers={"origin": origin})
        assert (refused.status_code, "You are still signed in" in text_of(refused)) == (403, True)
    origin = f"http://{urlsplit(gateway.url).netloc}"
    assert console.post("sign-out", data={"csrf": "stale"}, headers={"origin": origin}).status_code == 401


def test_signing_in_again_ends_the_sign_in_whose_cookie_is_overwritten(visitor, gateway, token):
    older_tab = re.search(r'name="csrf" value="(\w+)"', visitor.get("").text)[1]
    visitor.sign_in(token)
    first = {"cookie": visitor.session_cookie}
    assert visitor.post("sign-in", data={"csrf": older_tab, "token": token}).status_code == 200
    assert gateway.http.get("/console/seats", headers=first).status_code == 401
