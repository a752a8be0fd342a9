import json

from tests.support.programs import run_tailrace, wait_until


def test_limits_are_set_as_people_type_them_and_taken_off_again(tmp_path):
    def limits():
        (seat,) = json.loads(run_tailrace("seats", "list", "--json", home=tmp_path).stdout)
        return [seat[name] for name in ("name", "budget_usd", "period", "concurrency", "rpm", "models")]

    flags = ["--budget", "$25", "--period", "Week", "--concurrency", "4", "--rpm", "60"]
    made = run_tailrace("seats", "set", "Ana", *flags, "--models", "claude-haiku-5-5,claude-s*", "opus", home=tmp_path)
    assert made.stderr.splitlines() == [
        f"A new seat, Ana, was made in {tmp_path / '.local/share/tailrace'}.",
        "Seat Ana has a budget of $25.00 a week, at most 4 at once, at most 60 a minute, "
        "only claude-haiku-5-5 and claude-s* and opus.",
        "It has no keys, so make one, or if its name is mistyped, use `tailrace seats delete`.",
        "opus matches no known model; did you mean claude-opus-*?",
    ]
    assert limits() == ["Ana", "25", "week", 4, 60, ["claude-haiku-5-5", "claude-s*", "opus"]]
    run_tailrace("seats", "set", " ANA", "--budget", "None", "--rpm", "none", "--models", "all", home=tmp_path)
    assert limits() == ["Ana", None, "week", 4, None, None]


def test_an_unknown_seat_cannot_be_suspended(tmp_path):
    run_tailrace("seats", "create", "bob", home=tmp_path)
    missing = run_tailrace("seats", "suspend", "ana", home=tmp_path)
    assert (missing.returncode, "there is no seat named 'ana'" in missing.stderr) == (1, True)


def test_a_running_gateway_follows_the_commands_within_2_seconds(admin, gateway):
    seat = admin.seat()
    assert seat.ask().status == 200
    for words, status in [(["suspend"], 403), (["resume"], 200), (["set", "--budget", "0"], 402)]:
        gateway.run("seats", words[0], seat.name, *words[1:])
        wait_until(lambda status=status: seat.ask().status == status, seconds=2)


def test_a_keys_name_and_last_day_pass_to_its_replacement(tmp_path):
    flags = ["--seat", "ana", "--name", "=laptop", "--expires", "2999-01-31"]
    old = run_tailrace("keys", "create", *flags, home=tmp_path).stdout
    assert "The old key works until" in run_tailrace("keys", "rotate", old, "--overlap", "2 days", home=tmp_path).stderr
    old, new = json.loads(run_tailrace("keys", "list", "--json", home=tmp_path).stdout)
    assert (new["name"], new["expires_at"]) == ("=laptop", "2999-02-01T00:00:00Z")
    assert (old["revoked_at"], old["replaced_by"], old["expires_at"] < "2999") == (None, new["id"], True)


def test_an_admin_token_is_revoked_and_the_trail_is_shown_as_a_table_and_as_csv(tmp_path):
    token = run_tailrace("admin", "token", "--name", "=ci", home=tmp_path).stdout
    token_id = run_tailrace("admin", "revoke", token, home=tmp_path).stderr.removesuffix(" is revoked.\n")
    table, sheet = (run_tailrace("admin", "audit", "--format", form, home=tmp_path).stdout for form in ("table", "csv"))
    assert [line.split("  ")[3:5] for line in table.splitlines()[1:]] == [
        ["token.revoke", token_id],
        ["token.create", token_id],
    ]
    assert sheet.splitlines()[2].endswith(
        f"token.create,{token_id},id: none -> {token_id}; name: none -> =ci; role: none -> admin"
    )
