"""Whose a stream is: the user that a key's request names, or that a token was made for."""

import pytest

import tailrace
from tailrace.simulator import Reply
from tests.support.gateway.process import QUESTION
from tests.support.gateway.resumable import finished, path_of, refusal, started
from tests.support.programs import wait_until


def as_user(name):
    return {"tailrace-end-user": name}


def status_of_read(gateway, stream_id, headers):
    return gateway.http.get(path_of(stream_id), headers=gateway.headers | headers).status_code


def id_of(gateway, headers=None, **fields):
    return finished(gateway, headers, **fields).headers["tailrace-request-id"]


@pytest.fixture
def client(gateway):
    with tailrace.Client(base_url=gateway.url, api_key=gateway.key, resumable=True) as made:
        yield made


def holding(client, **terms):
    return {"x-api-key": client.create_token(**terms).token}


def start_token(client, **terms):
    return holding(client, scope="start", models=[QUESTION["model"]], max_tokens=4096, **terms)


def test_another_users_stream_cannot_be_told_from_none(gateway, upstream):
    upstream.queue(Reply(fault="stall@3"))
    with started(gateway, as_user("ann")) as live:
        bob = gateway.headers | as_user("bob")
        missing = refusal(gateway.http.get(path_of("trq_0"), headers=bob))
        assert refusal(gateway.http.get(path_of(live.id), headers=bob)) == missing
        assert refusal(gateway.http.post(f"{path_of(live.id)}/cancel", headers=bob)) == missing
        for_any_user = {"scope": "read", "stream": live.id}
        assert refusal(gateway.http.post("/tailrace/v1/tokens", headers=bob, json=for_any_user)) == missing
        upstream.release()
        assert (missing[0], live.finish().record["outcome"]) == (404, "complete")
    readers = [as_user("ann"), as_user("%20%61nn"), {}, as_user("Ann"), as_user("an"), as_user(""), as_user("a%00")]
    assert [status_of_read(gateway, live.id, headers) for headers in readers] == [200, 200, 200, 404, 404, 400, 400]


def test_neither_a_body_nor_a_tokens_holder_names_an_owner(gateway, client):
    named_in_the_body = id_of(gateway, metadata={"user_id": "ann"})
    named_by_a_page = id_of(gateway, start_token(client) | as_user("ann"))
    bobs = id_of(gateway, start_token(client, user="bob") | as_user("ann"))
    for stream_id in (named_in_the_body, named_by_a_page, bobs):
        assert status_of_read(gateway, stream_id, as_user("ann")) == 404
    assert status_of_read(gateway, bobs, as_user("bob")) == 200


def test_users_who_are_billed_as_one_end_user_stay_apart(gateway, client):
    anns = id_of(gateway, start_token(client, user="ann", end_user="acme"))
    readers = [holding(client, scope="read", user=user, end_user="acme") for user in ("ann", "bob")]
    assert [status_of_read(gateway, anns, headers) for headers in [*readers, as_user("acme")]] == [200, 404, 404]


def test_a_token_reaches_all_of_its_users_streams_and_no_other(gateway, client, admin):
    earlier, token = id_of(gateway, as_user("ann")), holding(client, scope=["read", "cancel"], user="ann")
    later = id_of(gateway, start_token(client, user="ann"))
    in_another_seat = id_of(gateway, as_user("ann") | {"x-api-key": admin.seat().key})
    streams = [earlier, later, id_of(gateway, as_user("bob")), id_of(gateway), in_another_seat]
    for headers in (token, token | as_user("bob")):
        assert [status_of_read(gateway, one, headers) for one in streams] == [200, 200, 404, 404, 404]
    cancels = [gateway.http.post(f"{path_of(one)}/cancel", headers=token).status_code for one in streams]
    assert (cancels, gateway.ask(headers=token).status) == ([200, 200, 404, 404, 404], 403)

    for_one = holding(client, scope="read", stream=earlier, user="ann")
    assert [status_of_read(gateway, one, for_one) for one in (earlier, later)] == [200, 404]
    with pytest.raises(tailrace.NotFoundError):
        client.create_token(scope="read", stream=earlier, user="bob")
    for terms in ({}, {"user": None}, {"user": ""}):
        with pytest.raises(tailrace.BadRequestError):
            client.create_token(scope="read", **terms)


def test_a_key_that_fixes_an_end_user_reaches_only_that_end_users_streams(gateway, admin):
    acme = {"x-api-key": admin.call("POST", "keys", {"seat": "web-app", "end_user": "acme"})["key"]}
    streams = [id_of(gateway, headers) for headers in (acme, acme | as_user("ann"), as_user("ann"), {})]
    with tailrace.Client(base_url=gateway.url, api_key=acme["x-api-key"]) as client:
        token = holding(client, scope="read", user="ann")
        with pytest.raises(tailrace.NotFoundError):
            client.create_token(scope="read", stream=streams[2])
    for headers, expected in (
        (acme, [200, 200, 404, 404]),
        (acme | as_user("acme"), [200, 200, 404, 404]),
        (acme | as_user("ann"), [404, 200, 404, 404]),
        (token, [404, 200, 404, 404]),
        (acme | as_user("bob"), [404, 404, 404, 404]),
    ):
        assert [status_of_read(gateway, one, headers) for one in streams] == expected


def test_each_user_has_idempotency_keys_of_their_own(gateway, upstream, admin):
    seat = admin.seat()
    same = {"idempotency-key": "1", "x-api-key": seat.key}
    ann, bob, nobody = (id_of(gateway, same | headers) for headers in (as_user("ann"), as_user("bob"), {}))
    assert (id_of(gateway, same | as_user("ann")), len({ann, bob, nobody}), len(upstream.received)) == (ann, 3, 3)

    # A seat that refuses every request looks for a repeat without reading a large body.
    large = {"system": "x" * 2_000_000}
    first = id_of(gateway, again := same | as_user("cy"), **large)
    seat.change(suspended=True)
    wait_until(lambda: finished(gateway, same | as_user("dee")).status == 403)
    assert (id_of(gateway, again, **large), finished(gateway, same | as_user("eve"), **large).status) == (first, 403)
