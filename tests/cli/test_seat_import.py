"""`tailrace seats import`, with files as spreadsheets save them."""

import json
import os
from functools import partial
from typing import NamedTuple

import pytest

from tailrace import cli
from tests.docs.pages import blocks_in

CLEAN = 'seat,team,budget,rpm,models\nAna,platform,1250.5,1500,"claude-haiku-*,claude-sonnet-*"\nZoë,,,,\n'
FROM_CLEAN = {
    "Ana": {"team": "platform", "budget_usd": "1250.5", "rpm": 1500, "models": ["claude-haiku-*", "claude-sonnet-*"]},
    "Zoë": {},
}
MODELS = "claude-haiku-* claude-sonnet-*"
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "header": CLEAN.replace("seat,team,budget,rpm,models", ' Name ,TEAM,"Budget (USD)", RPM,Models'),
    "blank rows": "\n,,,,\n" + CLEAN.replace("\nZ", "\n\n , ,,,\nZ") + ",,,,\n",
    "trailing columns": CLEAN.replace("\n", ",,\n"),
    "short rows": CLEAN.replace("Zoë,,,,\n", "Zoe\u0308"),
    "title": "Seats for 2027,,,,\n\n" + CLEAN,
    "header again": CLEAN.replace("\nZ", "\nseat,team,budget,rpm,models\nZ"),
    "formatted": CLEAN.replace("1250.5,1500", '"$1,250.50 ","1,500"').replace("platform", " Platform\u00a0"),
    "pandas": CLEAN.replace("1500", "1500.0"),
    "lines in a cell": CLEAN.replace("*,c", "*\nc"),
    "semicolons": f"sep=;\nseat;team;budget;rpm;models\nAna;platform;$1,250.50;1500;{MODELS.replace(' ', ',')}\nZoë\n",
    "german": f"seat;team;budget;rpm;models\nAna;platform;1.250,50 $;1500,00;{MODELS}\nZoë;;;;\n",
    "french": f"seat;team;budget;rpm;models\nAna;platform;1\u202f250,5;1\u00a0500;{MODELS}\nZoë;;;;\n",
    "tabs": f"rpm\tseat\tteam\tbudget\tmodels\n1500\tAna\tplatform\t1'250.50\t{MODELS.replace(' ', '; ')}\n\tZoë\n",
}
REFUSED = [
    (b"seat;budget\nana;1,000", "row 2: budget is '1,000': 1,000 could mean 1000 or 1;"),
    (b"seat;rpm\nana;1.500", "row 2: rpm is '1.500': 1.500 could mean 1500 or 1.5;"),
    (b"seat\tbudget\nana\t$2,250", "2,250 could mean 2250 or 2.25;"),
    (b"seat,budget\nana,2.500", "2.500 could mean 2500 or 2.5;"),
    (b'seat,budget\nana,"1,25,0"', "row 2: budget is '1,25,0': expected an amount"),
    ("seat,budget\nana,25 €".encode(), "expected an amount in US dollars"),
    (b"seat,budget\nana,$1,000.00", "row 2: it has a cell under no heading; put quotes around"),
    (b"seat,budget,rpm\nana,1,500,", "row 2: it has a cell under no heading"),
    (b'seat,models\nana,"claude-*\nbob,', "row 2: its quotes do not pair up"),
    (b"seat,budget\nana,5\nTotal,5", "row 3: Total does not look like a seat"),
    (b"seat,budget\n#N/A,5", "row 2: #N/A does not look like a seat"),
    (b"ana,5\nseat,budget\nbob,5", "row 1: it is above the header in row 2"),
    (b"seat,budget,Budget USD\nana,5,6", "row 1: 'budget' and 'Budget USD' are the same column"),
    (b"seat\na\x1b[2Jb", "row 2: a seat's name has 1 to 100 characters"),
    ("seat\nana\nZoë".encode("cp1252"), 'line 3 of the file is not UTF-8 text; save the sheet as "CSV UTF-8"'),
    (CLEAN.encode("utf-16"), "is not UTF-8 text"),
    (b"ana,platform,5", "the file has no header with a column named seat"),
    (b"", "the file has no header"),
    (b"seat\n" + b"a\n" * 5001, "more than 5,000 seats"),
    (b"seat\n" + b"\n" * 2_000_000, "larger than 2 MB"),
    (b"seat,rpm\n" + b"".join(b"s%d,x\n" % n for n in range(300)), "the file has 200 or more problems"),
]


class Ran(NamedTuple):
    code: int
    printed: str
    said: list[str]


def run_in(folder, capsys, *words):
    # In this process, since a new one for each case would take ten times as long.
    with pytest.raises(SystemExit) as ended:
        cli.main([*map(str, words), "--data-dir", str(folder), "--config", os.devnull])
    printed, said = capsys.readouterr()
    return Ran(ended.value.code or 0, printed, said.splitlines())


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory):
    return tmp_path_factory.mktemp("unchanging")


@pytest.fixture
def dry_run(unchanging, capsys):
    if not (unchanging / "tailrace.db").exists():
        run_in(unchanging, capsys, "teams", "set", "platform")

    def of(content):
        (file := unchanging / "seats.csv").write_bytes(content)
        return run_in(unchanging, capsys, "seats", "import", file, "--dry-run", "--json")

    return of


@pytest.fixture
def run(tmp_path, capsys):
    run_in(tmp_path, capsys, "teams", "set", "platform", "--seat-budget", "200", "--seat-rpm", "60")
    return partial(run_in, tmp_path, capsys)


@pytest.fixture
def imported(run, tmp_path):
    def of(text, *flags):
        (file := tmp_path / "seats.csv").write_text(text, encoding="utf-8")
        return run("seats", "import", file, *flags)

    return of


def listed(run, *fields):
    return [[seat[name] for name in fields] for seat in json.loads(run("seats", "list", "--json").printed)]


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_sheet_is_read_alike_however_it_was_saved(dry_run, form):
    rows = json.loads(dry_run(SAME_AS_CLEAN[form].encode()).printed)
    assert {row["seat"]: {name: to["to"] for name, to in row["changes"].items()} for row in rows} == FROM_CLEAN


@pytest.mark.parametrize(("content", "says"), REFUSED, ids=range(len(REFUSED)))
def test_a_file_that_is_wrong_or_ambiguous_is_refused_with_the_cause(dry_run, content, says):
    code, printed, said = dry_run(content)
    assert (code, printed, "\x1b" in "".join(said)) == (2, "", False)
    assert says in "\n".join(said)


def test_every_problem_is_named_at_once_and_nothing_is_changed(run, imported):
    run("keys", "create", "--seat", "old")
    run("seats", "delete", "old", "--revoke-keys")
    trail = run("admin", "audit").printed
    text = 'seat,team,budget,modles\ngood,platform,5,"a\nb"\nana,platfrom,lots,\n\nANA,,,\n,,5,\nold (deleted),,,\n'
    assert imported(text) == (
        2,
        "",
        [
            "row 1: 'modles' is not a column; did you mean models?",
            "row 3: team is 'platfrom': there is no team named 'platfrom'; did you mean platform?",
            "row 3: budget is 'lots': expected an amount in US dollars, such as 25, 0.50 or '$1,000'",
            "row 5: seat ANA is also in row 3; keep one",
            "row 6: the seat's name is missing",
            "row 7: seat old (deleted) is kept only for its records, and cannot be changed",
            "tailrace: the file has 6 problems; nothing was changed",
        ],
    )
    assert (listed(run, "name"), run("admin", "audit").printed) == ([], trail)


def test_a_dry_run_shows_what_the_import_then_does(run, imported, tmp_path):
    for name in ("ana", "bob", "cy", "left-out"):
        run("seats", "set", name, "--budget", "25", "--rpm", "5")
    text = "seat,team,budget,rpm,suspended\nANA,platform,50,none,\nbob,,,,TRUE\ncy,,25,5,no\n"
    text += "dee,platform,,,\neve,platform,none,1,\n"
    before, dry = run("seats", "list").printed, imported(text, "--dry-run")
    assert dry.printed.splitlines() == [
        "ROW  SEAT  ACTION  CHANGES",
        "  2  ana   change  team: none -> platform; budget: $25.00 -> $50.00; rpm: 5 -> none",
        "  3  bob   change  suspended: no -> yes",
        "  5  dee   create  team: platform; budget: $200.00; rpm: 60",
        "  6  eve   create  team: platform; rpm: 1",
    ]
    assert dry.said == [
        "row 3: a blank cell keeps what the seat has. To take that off, write none, or all for a list.",
        f"Seats in {tmp_path}: 2 new, 2 changed and 1 unchanged.",
        "This was a dry run, so nothing was saved.",
    ]
    assert run("seats", "list").printed == before
    assert imported(text) == (0, dry.printed, dry.said[:2])
    assert listed(run, "name", "team", "budget_usd", "rpm", "suspended") == [
        ["ana", "platform", "50", None, False],
        ["bob", None, "25", 5, True],
        ["cy", None, "25", 5, False],
        ["dee", "platform", "200", 60, False],
        ["eve", "platform", None, 1, False],
        ["left-out", None, "25", 5, False],
    ]
    trail = json.loads(run("admin", "audit", "--json", "--limit", "4").printed)
    assert [(entry["action"], entry["subject"]) for entry in reversed(trail)] == [
        *(("seat.change", name) for name in ("ana", "bob")),
        *(("seat.create", name) for name in ("dee", "eve")),
    ]
    assert imported(text).said[-1].endswith("0 new, 0 changed and 5 unchanged.")


def test_the_guides_file_gives_the_guides_table(run, imported):
    ((text, _),), ((table, _),) = (blocks_in("docs/guides/manage-teams.md", kind) for kind in ("csv", "text"))
    run("teams", "set", "platform", "--seat-rpm", "120")
    run("seats", "set", "web-app", "--budget", "25")
    assert imported(text).printed == table


def test_a_list_that_would_stop_a_seat_is_imported_with_a_warning(run, imported):
    run("teams", "set", "platform", "--models", "claude-haiku-*")
    done = imported("seat,team,models,upstreams\na,,claude-* sonet,\nb,,claude-* sonet,\nc,platform,claude-opus-*,eu\n")
    assert (done.code, done.said[:3]) == (
        0,
        [
            "rows 2, 3: sonet matches no known model; did you mean claude-sonnet-*?",
            "No known model is in both the team's list of models and that of the seat c.",
            "The upstreams' names were not checked, since these settings list none; --config names the gateway's.",
        ],
    )


def test_what_seats_list_writes_comes_back_unchanged_and_fills_another_database(run, imported, tmp_path, capsys):
    every_limit = [
        *("--budget", "1.125", "--period", "week", "--budget-rule", "loose", "--concurrency", "2", "--rpm", "1000"),
        *("--models", "claude-haiku-*,claude-opus-*", "--end-user-budget", "0", "--end-user-rpm", "3"),
    ]
    run("teams", "set", "+sales")
    run("seats", "set", "=SUM(A1)", *every_limit, "--team", "+sales", "--upstreams", "us,eu")
    run("seats", "set", "'=SUM(A1)", "--upstreams", "our cloud")
    run("seats", "set", 'Lee, "Ana"; 世界', "--upstreams", "our cloud,eu")
    run("seats", "create", "'quoted")
    run("seats", "suspend", "'quoted")
    sheet = run("seats", "list", "--format", "csv").printed
    assert "\n'=SUM(A1)," in sheet
    assert imported(sheet) == (0, "", [f"Seats in {tmp_path}: 0 new, 0 changed and 4 unchanged."])

    other = partial(run_in, tmp_path / "other", capsys)
    other("teams", "set", "+sales")
    assert other("seats", "import", tmp_path / "seats.csv").code == 0
    fields = [name for name in sheet.partition("\n")[0].split(",") if name != "created_at"]
    assert listed(other, *fields) == listed(run, *fields)
