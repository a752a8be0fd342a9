"""What a person's groups give them, and which seat is theirs."""

import secrets

import pytest

from tests.support.gateway.console import text_of
from tests.support.programs import wait_until


def refusal(company, account):
    _, answer = company.try_to_sign_in(account)
    assert (answer.status_code, company.person(account)) == (403, None)
    return text_of(answer)


def place_of(company, account):
    person = company.person(account)
    return person["role"], person["team"], person["leads"]


def new_name():
    return f"{secrets.token_hex(4)}@example.com"


def test_a_first_sign_in_makes_the_seat_in_its_team_with_the_limits_for_new_seats(company, provider):
    company.admin.call("PATCH", "teams/search", {"seat_budget_usd": "40", "seat_rpm": 9})
    company.sign_in(account := provider.account("search", "unrelated"))
    company.sign_in(account)
    seat = company.admin.get(f"seats/{account.name}")
    assert (seat["team"], seat["budget_usd"], seat["rpm"]) == ("search", "40", 9)
    assert [entry["action"] for entry in company.audited(account)] == [
        *("seat.create", "person.create", "person.change", "person.sign_in", "person.sign_in")
    ]
    assert company.person(account)["groups"] == ["search"]


@pytest.mark.parametrize(
    ("groups", "place"),
    [
        (["staff"], ("member", None, [])),
        (["search", "payments"], ("member", "payments", [])),
        (["staff", "finance", "admins"], ("admin", None, [])),
        (["search-leads", "payments-leads"], ("team-lead", "payments", ["payments", "search"])),
        (["finance", "search-leads"], ("viewer", "search", ["search"])),
        (["/Payments", 7, None], ("member", "payments", [])),
        ("payments", ("member", "payments", [])),
    ],
)
def test_groups_give_the_highest_role_and_the_first_team_in_the_settings(company, provider, groups, place):
    (account := provider.account()).claims["groups"] = groups
    company.sign_in(account)
    assert place_of(company, account) == place


def test_a_role_decides_what_the_console_shows_and_changes_are_audited_under_the_name(company, provider):
    member, admin = company.sign_in(provider.account("staff")), company.sign_in(account := provider.account("admins"))
    assert (member.get("seats").status_code, admin.get("seats").status_code) == (403, 200)
    assert admin.submit("seats", name=(name := new_name())).status_code == 200
    assert [company.audited(account)[-1][field] for field in ("action", "subject")] == ["seat.create", name]


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"groups": ["visitors", "*"]}, "none of the groups that the provider named is in sso_groups"),
        ({"groups": None}, "the provider named no group in the claim groups"),
        ({"groups": None, "_claim_names": {"groups": "src1"}}, "because there are too many"),
        ({"groups": ["lost"]}, "sso_groups names the team nowhere, which does not exist"),
    ],
)
def test_someone_whose_groups_give_no_place_gets_no_seat(company, provider, claims, words):
    (account := provider.account()).claims |= claims
    assert words in refusal(company, account)
    assert company.admin.send("GET", f"seats/{account.name}").status_code == 404
    (entry,) = company.audited(account)
    assert (entry["action"], words in entry["changes"]["reason"]["to"]) == ("person.refuse", True)


def test_a_star_lets_in_everyone_and_other_claims_can_give_groups_and_names(company, provider):
    lines = 'sso_groups_claim = "realm_access.roles"\nsso_name_claim = "preferred_username"\nsso_trust_names = "yes"'
    anyone = provider.account(preferred_username=(name := secrets.token_hex(4)))
    engineer = provider.account(preferred_username=new_name(), realm_access={"roles": ["eng"]})
    with company.reloaded(lines, '[sso_groups]\n"*" = { team = "search" }\neng = { team = "Payments" }'):
        company.sign_in(anyone)
        company.sign_in(engineer)
        assert "too like that of another seat" in refusal(
            company, provider.account(preferred_username="console-playground")
        )
    assert (company.person(anyone)["seat"], company.person(anyone)["team"], company.person(engineer)["team"]) == (
        name,
        "search",
        "payments",
    )


def test_an_imported_seat_goes_to_its_verified_owner_and_keeps_its_limits(company, provider):
    seat = company.admin.seat((name := new_name()).upper(), budget_usd="7")
    for verified in (False, None, "false"):
        assert "is a verified email address" in refusal(
            company, provider.account("payments", email=name, email_verified=verified)
        )
    borrowing = provider.account("payments", email=name, email_verified=False)
    borrowing.in_userinfo = {"email": None, "email_verified": True}
    assert "is a verified email address" in refusal(company, borrowing)

    company.sign_in(owner := provider.account("payments", email=name))
    shown = company.admin.get(f"seats/{name}")
    assert (company.person(owner)["seat"], shown["team"], shown["budget_usd"]) == (seat.name, "payments", "7")


@pytest.mark.parametrize("spelling", ["straße", "strasse\u200b", "ｓtrasse"])
def test_a_name_that_only_looks_like_a_seats_does_not_get_it(company, provider, spelling):
    company.admin.seat(f"strasse.{(name := new_name())}")
    words = refusal(company, provider.account("staff", email=f"{spelling}.{name}"))
    assert "too like that of another seat" in words or "has invisible characters" in words


def test_a_person_is_their_subject_and_not_their_address(company, provider):
    first = company.sign_in(account := provider.account("staff"))
    key = company.renew(company.log_in(first)).json()["key"]
    account.claims["email"] = new_name()
    company.sign_in(account)
    person = company.person(account)
    assert (person["name"], person["seat"]) == (account.claims["email"], account.name)

    successor = provider.account("staff", email=account.name)
    assert "belongs to another account; tailrace people remove frees it" in refusal(company, successor)
    company.gateway.run("people", "remove", f" {person['name'].upper()} ")
    company.sign_in(successor)
    assert (company.person(successor)["seat"], company.person(account)) == (account.name, None)
    assert (first.get("login").status_code, company.use(key)) == (
        401,
        "This login has been ended. Run `tailrace login` again.",
    )


def test_deleting_a_seat_signs_its_person_out(company, provider):
    visitor = company.sign_in(account := provider.account("staff"))
    company.admin.call("DELETE", f"seats/{account.name}")
    assert (visitor.get("login").status_code, company.person(account)) == (401, None)
    company.sign_in(account)
    assert company.person(account)["seat"] == account.name


def test_a_change_of_groups_applies_at_the_next_check(company, provider):
    visitor = company.sign_in(account := provider.account("admins", "payments"))
    key = company.renew(company.log_in(visitor)).json()["key"]
    account.claims["groups"] = ["search"]
    assert visitor.get("seats").status_code == 200
    company.check_now(account)
    assert (place_of(company, account), visitor.get("seats").status_code) == (("member", "search", []), 403)
    assert [entry["changes"] for entry in company.audited(account)[-2:]] == [
        {"team": {"from": "payments", "to": "search"}},
        {"role": {"from": "admin", "to": "member"}, "groups": {"from": ["admins", "payments"], "to": ["search"]}},
    ]
    account.claims["groups"] = ["lost"]
    person = company.check_now(account)
    assert (person["team"], person["has_access"], "the team nowhere" in person["problem"]) == ("search", True, True)
    account.claims["groups"] = ["visitors"]
    assert (company.check_now(account)["has_access"], visitor.get("login").status_code) == (False, 401)
    wait_until(lambda: "has been ended" in company.use(key))


def test_the_command_lists_people_and_no_secret(company, provider):
    company.sign_in(account := provider.account("search-leads"))
    (row,) = (line.split() for line in company.gateway.run("people", "list").splitlines() if account.name in line)
    assert row[:5] == [account.name, account.name, "search", "team-lead", "search"]
    (listed,) = (one for one in company.gateway.command("people", "list") if one["name"] == account.name)
    assert (listed.keys(), "refresh_token" in listed) == (company.person(account).keys(), False)


def test_an_admin_signs_a_person_out_and_removes_them_in_the_console_and_the_list_of_keys_shows_it(company, provider):
    visitor = company.sign_in(account := provider.account("payments-leads"))
    visitor.submit("me/keys")
    operator, person = company.sign_in(provider.account("admins")), company.person(account)["id"]

    def key_as_listed():
        (key,) = company.admin.all("keys", seat=account.name)
        heading = company.gateway.run("keys", "list", "--seat", account.name).splitlines()[0]
        return key["paused"], "PAUSED" in heading, bool(key["revoked_at"])

    assert ["Seats Teams People" in one.says("seats") for one in (operator, visitor)] == [True, False]
    assert f"{account.name} active payments team-lead leads payments" in operator.says("people")
    assert key_as_listed() == (False, False, False)
    assert f"{account.name} signed out by an operator paused" in text_of(
        operator.submit("people/sign-out", person=person)
    )
    assert (key_as_listed(), visitor.get("me").status_code) == ((True, True, False), 401)
    assert account.name not in text_of(operator.submit("people/remove", person=person))
    assert key_as_listed() == (False, False, True)
    assert operator.submit("people/remove", person=person).status_code == 404
