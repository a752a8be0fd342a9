"""Roles hold on every node of a cluster."""

from tests.gateway.roles.support import Holder
from tests.support.gateway.admin import Admin
from tests.support.gateway.cluster import nodes


def test_a_lead_keeps_to_their_team_on_another_node_until_the_token_is_revoked(tmp_path, upstream, postgresql, valkey):
    with nodes(tmp_path, upstream.url, database_url=postgresql.new_database(), redis_url=valkey.url) as (one, other):
        admin = Admin(one)
        for team in ("ours", "zebra"):
            admin.call("POST", "teams", {"name": team})
        lead = Holder(other, admin.call("POST", "tokens", {"name": "Åsa", "team": "ours", "expires_at": "1d"}))
        ours, theirs = lead.seat("Örjan"), admin.seat("zebra-seat", team="zebra")
        own, hidden = (seat.ask().record["id"] for seat in (ours, theirs))

        assert [record["id"] for record in lead.all("requests", key=ours.key_id)] == [own]
        assert [row["seat"] for row in lead.all("usage")] == ["Örjan"]
        assert lead.send("GET", f"requests/{hidden}").status_code == 404
        found = lead.get("audit.json", actor="åSA", subject="örjan", since="1h")
        assert [entry["action"] for entry in found] == ["key.create", "seat.create"]
        for page in ("", "?period=24h", "seats", "teams", "usage", "requests", "audit"):
            response = lead.console.get(page)
            assert (response.status_code, "zebra" in response.text) == (200, False), page

        admin.call("POST", f"tokens/{lead.id}/revoke")
        assert [lead.send("GET", "seats").status_code, lead.console.get("").status_code] == [401, 401]
